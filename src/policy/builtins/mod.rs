//! The builtins that policies can call. These are regorus's builtins, with some refused, some replaced, and
//! limits on their arguments.

mod bounds;
pub(super) mod glob;
mod like_opa;
mod regexes;

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use bounds::{BOUNDED, Bound};
pub(super) use regexes::{compile_regex, reads_otherwise_in_rust};
use regorus::unstable::{BUILTINS, Expr, Ref, Source, Span};
use regorus::{Engine, Value};

use super::keys::object_get;
use super::messages::kind;
use super::{Diagnostic, Semantics, arithmetic, memory};

/// The builtins that are refused because their results cannot be replayed, each with advice on what to do
/// instead.
pub(super) const UNREPEATABLE: [(&str, &str); 7] = [
    ("time.now_ns", "use `time.parse_rfc3339_ns(input.now)`"),
    ("rand.intn", "decide from the input"),
    ("uuid.rfc4122", "decide from the input"),
    ("http.send", "declare a look-up for the tool, or put what you need in a data file"),
    ("net.lookup_ip_addr", "decide from the name"),
    ("opa.runtime", "put settings in a data file"),
    ("test.sleep", "leave it out"),
];
pub(super) const LOCAL_ZONE: &str = "the zone `Local` differs between machines, so a verdict could not be replayed; name one, like `Europe/Paris`";

type Replacement = fn(&[Value], Semantics) -> Result<Value>;
type Function = fn(&[Value]) -> Result<Value>;

/// The builtins that have an implementation of our own. For example, regorus's `object.get` misses a
/// remembered key that was a number.
const REPLACED: [(&str, Replacement); 8] = [
    ("glob.match", glob::matches),
    ("object.get", |args, _| object_get(args)),
    ("regex.match", |args, semantics| {
        Ok(regexes::regex(args, 0, semantics)?.is_match(string(args, 1)?).into())
    }),
    ("regex.is_valid", |args, semantics| Ok(regexes::regex(args, 0, semantics).is_ok().into())),
    ("regex.split", regexes::split),
    ("regex.find_n", regexes::find_n),
    ("regex.find_all_string_submatch_n", regexes::submatches),
    ("regex.replace", regexes::replace),
];

/// The builtins that are reimplemented to match OPA, each with its number of arguments. A bundle with older
/// semantics gets regorus's version, if there is one.
const LIKE_OPA: [(&str, u8, Function); 10] = [
    ("count", 1, like_opa::count),
    ("lower", 1, like_opa::lower),
    ("upper", 1, like_opa::upper),
    ("net.cidr_contains", 2, like_opa::cidr_contains),
    ("net.cidr_intersects", 2, like_opa::cidr_intersects),
    ("json.match_schema", 2, like_opa::match_schema),
    ("crypto.md5", 1, like_opa::hash::<md5::Md5>),
    ("crypto.sha1", 1, like_opa::hash::<sha1::Sha1>),
    ("crypto.sha256", 1, like_opa::hash::<sha2::Sha256>),
    ("crypto.hmac.sha256", 2, like_opa::hmac_sha256),
];

/// The interpreter handles these itself.
const NOT_FUNCTIONS: [&str; 2] = ["walk", "trace"];

/// One builtin, under one version of the semantics.
#[derive(Clone, Copy)]
pub(super) struct Builtin {
    pub name: &'static str,
    bound: Option<Bound>,
    replacement: Option<Replacement>,
    like_opa: Option<Function>,
    semantics: Semantics,
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let added = LIKE_OPA.iter().map(|(name, ..)| *name).filter(|name| !BUILTINS.contains_key(name));
    BUILTINS.keys().copied().chain(added)
}

pub(super) fn arity(name: &str) -> Option<u8> {
    let added = || LIKE_OPA.iter().find(|(known, ..)| *known == name).map(|(_, arity, _)| *arity);
    BUILTINS.get(name).map(|(_, arity)| *arity).or_else(added)
}

pub(super) fn install(engine: &mut Engine, semantics: Semantics) -> Result<()> {
    arithmetic::install(engine)?;
    let all = names()
        .filter(|name| !NOT_FUNCTIONS.contains(name))
        .filter_map(|name| Builtin::named(name, semantics));
    for builtin in all.filter(Builtin::is_changed) {
        let function = move |args: Vec<Value>| {
            let result = builtin.call(&args)?;
            if builtin.is_strict() {
                memory::hold_text(&result)?;
            }
            Ok(result)
        };
        engine.add_extension(builtin.name.into(), arity(builtin.name).unwrap_or(0), Box::new(function))?;
    }
    Ok(())
}

impl Builtin {
    pub(super) fn named(wanted: &str, semantics: Semantics) -> Option<Self> {
        let like_opa = LIKE_OPA.iter().find(|(name, ..)| *name == wanted);
        let like_opa = like_opa.filter(|_| semantics >= Semantics::UNDEFINED_IS_A_FAULT);
        Some(Self {
            name: like_opa.map(|(name, ..)| *name).or_else(|| Some(BUILTINS.get_key_value(wanted)?.0))?,
            bound: BOUNDED.iter().find(|(name, _)| *name == wanted).map(|(_, bound)| *bound),
            replacement: REPLACED
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, replacement)| *replacement),
            like_opa: like_opa.map(|(.., function)| *function),
            semantics,
        })
    }

    fn is_strict(&self) -> bool {
        self.semantics >= Semantics::UNDEFINED_IS_A_FAULT
    }

    fn is_exact_total(&self) -> bool {
        matches!(self.name, "sum" | "product") && self.semantics >= Semantics::EXACT_DECIMALS
    }

    fn is_changed(&self) -> bool {
        self.is_strict() || self.is_exact_total() || self.bound.is_some() || self.replacement.is_some()
    }

    /// Whether its work does not grow with what is inside its arguments.
    pub(super) fn is_shallow(&self) -> bool {
        matches!(self.name, "count" | "object.get" | "object.keys" | "type_name")
            || self.name.starts_with("is_")
    }

    pub(super) fn call(&self, args: &[Value]) -> Result<Value> {
        let named = |error| anyhow!("`{}`: {error}", self.name);
        if self.is_strict() && !self.is_shallow() {
            args.iter().try_for_each(memory::check_size).map_err(named)?;
        }
        self.bound.iter().try_for_each(|bound| bound(args)).map_err(named)?;
        let result = match (self.like_opa, self.replacement) {
            (Some(function), _) => function(args).map_err(named)?,
            (_, Some(replacement)) => replacement(args, self.semantics).map_err(named)?,
            _ => original(self.name, args)?,
        };
        // `max` and `min` of an empty collection may be undefined. The checker decides whether that is a
        // fault.
        let may_be_undefined = !self.is_strict() || matches!(self.name, "max" | "min");
        ensure!(
            may_be_undefined || result != Value::Undefined,
            "`{}` has no value for these arguments",
            self.name
        );
        Ok(if self.is_exact_total() {
            arithmetic::total(self.name, elements(args, 0)).unwrap_or(result)
        } else {
            result
        })
    }
}

/// Calls regorus's builtin. It needs expressions to point its errors at, so it is given a dummy one.
fn original(name: &str, args: &[Value]) -> Result<Value> {
    static NOWHERE: LazyLock<Option<Ref<Expr>>> = LazyLock::new(|| {
        let source = Source::from_contents("builtin".into(), "null".into()).ok()?;
        Some(Ref::new(Expr::Null {
            span: Span { source, line: 1, col: 1, start: 0, end: 4 },
            value: Value::Null,
            eidx: 0,
        }))
    });
    let ((function, _), nowhere) =
        BUILTINS.get(name).zip(NOWHERE.as_ref()).ok_or_else(|| anyhow!("there is no function `{name}`"))?;
    function(nowhere.span(), &vec![nowhere.clone(); args.len()], args, true)
        .map_err(|error| anyhow!(Diagnostic::from_engine("", &error).message))
}

fn string(args: &[Value], position: usize) -> Result<&str> {
    match args.get(position).unwrap_or(&Value::Null) {
        Value::String(text) => Ok(text),
        other => bail!("expected a string, not {}", kind(other)),
    }
}

pub(super) fn elements(args: &[Value], position: usize) -> Vec<&Value> {
    match args.get(position) {
        Some(Value::Array(items)) => items.iter().collect(),
        Some(Value::Set(items)) => items.iter().collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
#[test]
fn the_manual_lists_each_builtin() {
    let page = include_str!("../../../docs/opa.md");
    let unlisted: Vec<_> =
        names().filter(|name| !name.starts_with("__") && !page.contains(&format!("`{name}`"))).collect();
    assert_eq!(unlisted, [""; 0]);
}
