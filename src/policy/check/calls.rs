//! Calls of the bundle's own functions, and of builtins.

use std::rc::Rc;

use regorus::unstable::{Expr, Ref};

use super::expressions::made_of;
use super::notes::{Absence, Gap, Inferred, Note, Use};
use super::types::{Kinds, Literal, Names, Origin, Type};
use super::walk::Walk;
use crate::contract::text::{counted, did_you_mean};
use crate::policy::Diagnostic;
use crate::policy::builtins::{self, UNREPEATABLE, glob};
use crate::policy::program::parameters;
use crate::policy::syntax::{Node, constant_path, string_literal};

const NUMBERS: [&str; 9] =
    ["abs", "ceil", "count", "floor", "indexof", "round", "sum", "time.parse_rfc3339_ns", "to_number"];
const STRINGS: [&str; 8] =
    ["concat", "lower", "replace", "sprintf", "substring", "trim", "trim_space", "upper"];

pub(super) fn is_builtin(name: &str) -> bool {
    builtins::arity(name).is_some()
}

pub(super) fn is_type_test(name: &str) -> bool {
    name.starts_with("is_") && is_builtin(name)
}

impl Walk<'_> {
    pub(super) fn call(&mut self, site: &Expr, callee: &Expr, params: &[Ref<Expr>]) -> Inferred {
        let name = constant_path(callee).unwrap_or_default().join(".");
        let own = self.frame.file.and_then(|file| self.context.program.function(file, callee));
        let arity = match &own {
            Some(path) => {
                self.context.program.rules(path).iter().find_map(|at| parameters(&at.rule)).map(<[_]>::len)
            }
            None if name == "print" => Some(params.len()),
            None if UNREPEATABLE.iter().any(|(refused, _)| *refused == name) => None,
            None => builtins::arity(&name).map(usize::from),
        };
        // An extra last argument receives the result. That can only be intended if it has a variable to bind.
        let (inputs, output) = match params.split_last() {
            Some((last, inputs)) if Some(inputs.len()) == arity && (self.binds(last) || name == "walk") => {
                (inputs, Some(last))
            }
            _ => (params, None),
        };
        let arguments = self.arguments(&name, inputs);
        let known = match (arity, own) {
            (None, _) => return self.unknown_function(&name, callee),
            (Some(arity), _) if arity != inputs.len() => {
                self.error(
                    site.span(),
                    format!("`{name}` takes {}, not {}", counted(arity, "argument"), inputs.len()),
                );
                return Type::any(Origin::Ours).into();
            }
            (_, Some(path)) => {
                // If an argument is undefined, the function is not called at all, whatever it would do with
                // that argument.
                arguments.iter().for_each(|argument| self.consume(argument, Use::Match));
                let mut result = self.refer(&path, Some(&arguments), site);
                result.gaps.retain(|_| output.is_none());
                result.gaps.extend(arguments.into_iter().flat_map(|argument| argument.gaps));
                result
            }
            (_, None) => {
                let mut result = self.builtin(&name, inputs, arguments);
                if self.is_strict() && ["max", "min"].contains(&name.as_str()) {
                    let of_nothing = Gap::new(site, Absence::Optional(Origin::Ours));
                    result.gaps.push(Gap { only_in_restrictions: true, ..of_nothing });
                }
                result
            }
        };
        let Some(output) = output else { return known };
        self.gathered.binding_calls.insert(Node::of(site));
        if name != "walk" {
            self.require_fit(output);
        }
        self.dismiss(&known.gaps);
        self.bind(output, known, false);
        Type::of(Kinds::BOOLEAN).into()
    }

    fn unknown_function(&mut self, name: &str, callee: &Expr) -> Inferred {
        let message = match UNREPEATABLE.iter().find(|(refused, _)| *refused == name) {
            Some((_, instead)) => format!(
                "`{name}` can answer differently each time, so a verdict could not be replayed; {instead}"
            ),
            None => {
                let program = self.context.program;
                let (prefix, _) = name.rsplit_once('.').unwrap_or_default();
                let mut parts = prefix.split('.').filter(|part| !part.is_empty()).map(String::from);
                let package = self.frame.file.and_then(|file| match parts.next() {
                    Some(root) => {
                        Some(program.resolve(file, &root)?.into_iter().skip(1).chain(parts).collect())
                    }
                    None => Some(file.package.clone()),
                });
                let package = package.unwrap_or_default();
                let own: Vec<_> = program
                    .children(&package)
                    .into_iter()
                    .map(|child| format!("{prefix}.{child}").trim_start_matches('.').to_owned())
                    .collect();
                let known = own
                    .iter()
                    .map(String::as_str)
                    .filter(|other| *other != name)
                    .chain(builtins::names().map(|name| -> &str { name }));
                format!("there is no function `{name}`{}", did_you_mean(name, known))
            }
        };
        self.error(callee.span(), message);
        Type::any(Origin::Ours).into()
    }

    fn builtin(&mut self, name: &str, params: &[Ref<Expr>], mut arguments: Vec<Inferred>) -> Inferred {
        self.check_literal_arguments(name, params, &arguments);
        if is_type_test(name) || name == "print" {
            arguments.iter().for_each(|argument| self.dismiss(&argument.gaps));
            let gaps = self.gaps_of_test(arguments.iter().filter(|_| name != "print"));
            return Inferred { gaps, ..Type::of(Kinds::BOOLEAN).into() };
        }
        if let ("sum" | "product", [numbers], [written]) = (name, arguments.as_slice(), params)
            && numbers.ty.kinds == Kinds::SET
        {
            self.warn(
                written.span(),
                "this is a set, so equal numbers count once; use an array, as in `[x | …]`",
            );
        }
        if name == "sprintf" {
            arguments = arguments.iter().map(|argument| self.put_in_reason(argument)).collect();
        }
        self.require_arguments(name, &arguments);
        if let ("object.get", [object, _, default], [_, key, _]) = (name, arguments.as_slice(), params) {
            self.consume(object, Use::Match);
            let found = self.gettable(object, key);
            // An `enum` keeps its choices, and gains the default.
            let is_choice = self.is_strict() && found.names == Names::Choice && found.origin != Origin::Ours;
            let ty = found.or(&default.ty);
            let (literals, names) =
                if is_choice { (ty.literals.clone(), Names::Choice) } else { (None, Names::Nothing) };
            return made_of(Type { literals, names, ..ty }, arguments);
        }
        if let Some(known) = self.tool_test(name, params, &arguments) {
            return known;
        }
        // If an argument of `sprintf` is undefined, the whole message is undefined, and the denial would be
        // lost.
        let usage = if name == "sprintf" { Use::Strict } else { Use::Match };
        arguments.iter().for_each(|argument| self.consume(argument, usage));
        let ty = match (name, arguments.as_slice()) {
            ("object.keys", [object]) => Type::holding(Kinds::SET, object.ty.key()),
            ("array.concat", [front, back]) => Type::clone(&front.ty).or(&back.ty),
            ("array.slice" | "array.reverse" | "sort", [list, ..]) => {
                Type::holding(Kinds::ARRAY, Type::clone(&list.ty.element()))
            }
            ("json.unmarshal" | "yaml.unmarshal", _) => Type::any(Origin::Outside),
            _ if NUMBERS.contains(&name) => Type::of(Kinds::NUMBER),
            _ if STRINGS.contains(&name) => Type::of(Kinds::STRING),
            _ => Type::any(Origin::Ours),
        };
        made_of(ty, arguments)
    }

    /// Evaluates `startswith(input.tool.name, "mcp__")` and similar tests, which select tools just as `==`
    /// does.
    fn tool_test(&mut self, name: &str, params: &[Ref<Expr>], arguments: &[Inferred]) -> Option<Inferred> {
        let ([first, second], [before, after]) = (arguments, params) else { return None };
        let (tool, pattern, written) =
            if name == "regex.match" { (second, first, before) } else { (first, second, after) };
        let text = tool.ty.constant().filter(|_| tool.ty.names == Names::Tool)?.as_str()?;
        let part = pattern
            .ty
            .constant()
            .filter(|_| pattern.gaps.is_empty() && pattern.ty.names == Names::Nothing)?
            .as_str()?;
        let holds = match name {
            "startswith" => text.starts_with(part),
            "endswith" => text.ends_with(part),
            "contains" => text.contains(part),
            "regex.match" => {
                builtins::compile_regex(part, self.context.bundle.semantics).ok()?.is_match(text)
            }
            _ => return None,
        };
        // A rule may be there for tools that are yet to be added, so this is no error.
        let matches_none = || Diagnostic::at(written.span(), "no tool's name matches this").into_warning();
        self.gathered
            .tool_patterns
            .entry(Node::of(written))
            .or_insert_with(|| Some(matches_none()))
            .take_if(|_| holds);
        Some(Inferred { names_tool: true, ..Type::literal(holds.into(), None).into() })
    }

    /// What `object.get` may find under `key`, which is a name or a path of names.
    fn gettable(&mut self, object: &Inferred, key: &Expr) -> Type {
        let path: Vec<&Expr> = if let Expr::Array { items, .. } = key {
            items.iter().map(AsRef::as_ref).collect()
        } else {
            vec![key]
        };
        let mut ty = Rc::clone(&object.ty);
        for part in path {
            let written_here =
                ty.origin == Origin::Ours && ty.fields.values().any(|field| field.ty.literals.is_some());
            ty = match string_literal(part) {
                Some(name) if !written_here || ty.fields.contains_key(name) => {
                    self.frame.notes.push(Note::Tested(name.into()));
                    self.member(&Inferred { ty, ..Inferred::default() }, name, part.span(), part).ty
                }
                _ => ty.element(),
            };
        }
        Type::clone(&ty)
    }

    /// Reports the invalid patterns and time zones that would otherwise fail only when a call reached them.
    fn check_literal_arguments(&mut self, name: &str, params: &[Ref<Expr>], arguments: &[Inferred]) {
        for (position, (param, argument)) in params.iter().zip(arguments).enumerate() {
            let zoned = name.starts_with("time.") && argument.ty.kinds == Kinds::ARRAY;
            let ty = if zoned { argument.ty.element() } else { Rc::clone(&argument.ty) };
            let zone =
                if let (true, Expr::Array { items, .. }) = (zoned, &**param) { items.get(1) } else { None };
            let written = zone.and_then(|zone| {
                Some(Literal { value: string_literal(zone)?.into(), span: Some(zone.span().clone()) })
            });
            for Literal { value, span } in ty.literals.iter().flatten().chain(&written) {
                let Some(text) = value.as_str().filter(|_| ty.names == Names::Nothing) else { continue };
                let problem = match (name, position) {
                    (
                        "regex.match" | "regex.find_n" | "regex.split" | "regex.find_all_string_submatch_n",
                        0,
                    )
                    | ("regex.replace", 1) => {
                        if self.is_strict() && builtins::reads_otherwise_in_rust(text) {
                            let message = "this is read as in OPA, where `\\<` is no word boundary and a class has no \
                                `&&`, `--` or inner `[…]`; put a `\\` before each such character that is meant as itself";
                            self.warn(span.as_ref().unwrap_or(param.span()), message);
                        }
                        builtins::compile_regex(text, self.context.bundle.semantics).err()
                    }
                    ("glob.match", 0) => {
                        if let Some(difference) =
                            glob::difference_from_opa(text, params.get(1).map(AsRef::as_ref))
                        {
                            self.warn(span.as_ref().unwrap_or(param.span()), difference);
                        }
                        glob::problem(text, self.context.bundle.semantics)
                    }
                    _ if zoned && text == "Local" => Some(builtins::LOCAL_ZONE.into()),
                    _ => None,
                };
                if let Some(problem) = problem {
                    self.error(span.as_ref().unwrap_or(param.span()), problem);
                }
            }
        }
    }
}
