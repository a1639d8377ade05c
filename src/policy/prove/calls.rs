//! Calls of the bundle's functions and of builtins. A builtin with no encoding is an uninterpreted function
//! of its arguments.

use std::rc::Rc;

use regorus::Value;
use regorus::unstable::{Expr, Ref};

use super::evaluator::{Encoded, Evaluator, Scope, approximation};
use super::patterns;
use super::references::StatePart;
use super::terms::{Approximation, Sort, Term, all};
use super::values::{Kind, Symbolic};
use crate::contract::pattern;
use crate::policy::Semantics;
use crate::policy::builtins::{Builtin, glob};

/// Functions of strings that cannot fail, and whose result is a string that is not encoded.
pub(super) const TEXT_TO_TEXT: [(&str, usize); 8] = [
    ("lower", 1),
    ("upper", 1),
    ("trim_space", 1),
    ("trim", 2),
    ("trim_left", 2),
    ("trim_right", 2),
    ("trim_prefix", 2),
    ("trim_suffix", 2),
];

const TYPE_TESTS: [(&str, Kind); 7] = [
    ("is_null", Kind::Null),
    ("is_boolean", Kind::Bool),
    ("is_number", Kind::Number),
    ("is_string", Kind::String),
    ("is_array", Kind::Array),
    ("is_set", Kind::Set),
    ("is_object", Kind::Object),
];

/// What a builtin gives, and whether it accepts its arguments. It faults if it does not.
type Applied = (Symbolic, Term);

impl<'a> Evaluator<'a> {
    pub(super) fn call(
        &mut self,
        expr: &'a Expr,
        callee: &'a Expr,
        params: &'a [Ref<Expr>],
        scope: &Scope<'a>,
    ) -> Encoded<Symbolic> {
        let arguments = params.iter().map(|param| self.expr(param, scope)).collect::<Encoded<Vec<_>>>()?;
        let are_defined = all(arguments.iter().map(Symbolic::is_defined));
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.where_defined().clone()).collect();
        let name = callee.span().text();
        if name == "print" {
            return Ok(Symbolic::Known(true.into()));
        } else if are_defined.is_false() {
            return Ok(Symbolic::UNDEFINED);
        }
        let (value, faults) =
            self.catching(|this| match this.prover.loaded.program.function(scope.file, callee) {
                Some(_) if arguments.is_empty() => Err(approximation(expr.span())),
                Some(path) => this.definition(&path, &arguments),
                None => {
                    let state = params
                        .first()
                        .and_then(|first| this.state_part(first, scope))
                        .filter(|_| name == "object.get");
                    match (state, arguments.as_slice()) {
                        (Some(StatePart::Whole), _) => return Err(approximation(expr.span())),
                        (Some(StatePart::Collection), [_, key, _]) => {
                            this.may_fault(
                                key.is_any(&[Kind::String, Kind::Number]).not(),
                                expr.span(),
                                &[key],
                            );
                        }
                        _ => {}
                    }
                    Ok(this.builtin(expr, name, &arguments))
                }
            });
        self.fault(are_defined.and(&faults));
        Ok(value?.only_if(&are_defined))
    }

    fn builtin(&mut self, expr: &Expr, name: &str, arguments: &[Symbolic]) -> Symbolic {
        if let Some(value) = constant(name, arguments) {
            return Symbolic::Known(value);
        }
        let approximation = approximation(expr.span());
        if let Some((value, is_accepted)) = encoded(name, arguments, &approximation) {
            self.fault(is_accepted.not());
            return value;
        }
        let identities = || arguments.iter().map(Symbolic::identity).collect();
        self.fault(Term::free(
            Sort::Bool,
            &format!("{name} fails"),
            identities(),
            Some(Rc::new(Approximation { is_choice: true, ..Approximation::clone(&approximation) })),
        ));
        let sort = match name {
            "sprintf" | "concat" | "replace" | "json.marshal" => Sort::String,
            "sum" | "product" | "indexof" => Sort::Real,
            "regex.match" | "glob.match" => Sort::Bool,
            _ => Sort::Json,
        };
        Term::free(sort, name, identities(), Some(approximation)).into()
    }
}

/// The real builtin's result, if the arguments do not depend on the input and it has one.
fn constant(name: &str, arguments: &[Symbolic]) -> Option<Value> {
    let known: Vec<_> = arguments.iter().map(|argument| argument.known().cloned()).collect::<Option<_>>()?;
    Builtin::named(name, Semantics::LATEST)?.call(&known).ok().filter(|value| *value != Value::Undefined)
}

fn encoded(name: &str, arguments: &[Symbolic], approximation: &Rc<Approximation>) -> Option<Applied> {
    let are_all = |kind| all(arguments.iter().map(|argument| argument.is(kind)));
    let of_strings = |value: Term| Some((value.into(), are_all(Kind::String)));
    let of_numbers = |value: Term| Some((value.into(), are_all(Kind::Number)));
    let floor = |number: &Term| number.to("to_int", Sort::Int).to("to_real", Sort::Real);
    let negated = |number: &Term| number.to("-", Sort::Real);
    let is_negative = |number: &Symbolic| number.number().test("<", &Term::real("0"));
    match (name, arguments) {
        (_, [value]) if let Some((_, kind)) = TYPE_TESTS.iter().find(|(test, _)| *test == name) => {
            Some((value.is(*kind).into(), true.into()))
        }
        _ if TEXT_TO_TEXT.contains(&(name, arguments.len())) => of_strings(Term::free(
            Sort::String,
            name,
            arguments.iter().map(Symbolic::text).collect(),
            Some(approximation.clone()),
        )),
        ("startswith", [text, start]) => of_strings(start.text().test("str.prefixof", &text.text())),
        ("endswith", [text, end]) => of_strings(end.text().test("str.suffixof", &text.text())),
        ("contains", [text, part]) => of_strings(text.text().test("str.contains", &part.text())),
        ("regex.match", [pattern, text]) => {
            let language = |pattern: &str| patterns::search(pattern::compile_re2(pattern).ok()?.as_str());
            of_strings(matches(pattern, text, &language)?)
        }
        ("glob.match", [pattern, delimiters, text]) => {
            let delimiters = glob::delimiters(delimiters.known()?).ok()?;
            let is_match = matches(pattern, text, &|pattern| {
                patterns::search(&glob::to_regex(pattern, &delimiters).ok()?)
            })?;
            Some((is_match.into(), pattern.shares_kind(text, &[Kind::String])))
        }
        ("count", [value]) => {
            let is_text = value.is(Kind::String);
            let count = is_text.ite(&value.text().to("str.len", Sort::Int), &value.size(approximation));
            Some((count.into(), is_text.or(&value.is_any(&Kind::COLLECTIONS))))
        }
        ("abs", [number]) => {
            of_numbers(is_negative(number).ite(&negated(&number.number()), &number.number()))
        }
        ("floor", [number]) => of_numbers(floor(&number.number())),
        ("ceil", [number]) => of_numbers(negated(&floor(&negated(&number.number())))),
        ("round", [number]) => {
            let half_up = |number: &Term| floor(&Term::apply("+", Sort::Real, &[number, &Term::real("0.5")]));
            of_numbers(
                is_negative(number)
                    .ite(&negated(&half_up(&negated(&number.number()))), &half_up(&number.number())),
            )
        }
        ("object.get", [object, key, default]) => {
            let keys =
                key.elements().or_else(|| key.is(Kind::Array).is_false().then(|| vec![key.clone()]))?;
            let found = keys.iter().fold(object.clone(), |value, key| value.get_by_text(key, approximation));
            Some((Symbolic::either(&found.is_defined(), found, default.clone()), object.is(Kind::Object)))
        }
        ("array.concat", [one, other]) => {
            let members = [one.members(approximation), other.members(approximation)].concat();
            Some((Symbolic::Collection(Kind::Array, members.into()), are_all(Kind::Array)))
        }
        ("concat", [separator, parts]) => {
            let parts = parts.elements()?;
            let join = |text: Term, part: Term| {
                Term::apply("str.++", Sort::String, &[&text, &separator.text(), &part])
            };
            let are_strings = all(parts.iter().chain([separator]).map(|part| part.is(Kind::String)));
            Some((parts.iter().map(Symbolic::text).reduce(join)?.into(), are_strings))
        }
        ("sprintf", [format, values]) => {
            Some((formatted(format.known_text()?, &values.elements()?, approximation)?.into(), true.into()))
        }
        _ => None,
    }
}

/// Whether `text` is in the language of `pattern`, which must be one of some constants.
fn matches(pattern: &Symbolic, text: &Symbolic, language: &dyn Fn(&str) -> Option<Term>) -> Option<Term> {
    match pattern {
        Symbolic::Either(condition, then, otherwise) => {
            Some(condition.ite(&matches(then, text, language)?, &matches(otherwise, text, language)?))
        }
        Symbolic::Known(Value::Undefined) => Some(false.into()),
        _ => Some(text.text().test("str.in_re", &language(pattern.known_text()?)?)),
    }
}

/// Encodes `sprintf` with a format that cannot fail: `%v` of anything, and `%s` of a string. The encoding
/// says only that the result is a string.
fn formatted(format: &str, values: &[Symbolic], approximation: &Rc<Approximation>) -> Option<Term> {
    let verbs: Vec<_> = format.split('%').skip(1).map(|rest| rest.chars().next()).collect();
    let fits = |(verb, value): (&Option<char>, &Symbolic)| match verb {
        Some('v') => true,
        Some('s') => value.is(Kind::String).or(&value.is(Kind::Undefined)).truth() == Some(true),
        _ => false,
    };
    let identities = [Term::text(format)].into_iter().chain(values.iter().map(Symbolic::identity));
    (verbs.len() == values.len() && verbs.iter().zip(values).all(fits))
        .then(|| Term::free(Sort::String, "format", identities.collect(), Some(approximation.clone())))
}
