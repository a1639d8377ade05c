//! Generated restrictions, against a reference evaluator of the manual's rule about undefined values.
//!
//! The reference shares no code with the checker. It evaluates a rule's syntax tree lazily, as if each
//! variable were written out where it is used.

use std::cell::Cell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::*;

/// An expression whose value is a string.
#[derive(Debug, Clone)]
enum Text {
    Argument(&'static str),
    Lower(Box<Text>),
    Joined(Box<Text>, Box<Text>),
    /// The part after an `@`, by an index and by a pattern.
    Domain(Box<Text>),
    DomainByPattern(Box<Text>),
    /// An entry of a table.
    Alias(Box<Text>),
    First(Box<List>),
    /// The first of the two, through a function that takes both.
    Picked(Box<Text>, Box<Text>),
    Assigned(Box<Text>),
    Helper(Box<Text>),
}

/// An expression whose value is an array of strings.
#[derive(Debug, Clone)]
enum List {
    Argument(&'static str),
    Split(Text),
    Pair(Text, Text),
    Concatenated(Box<List>, Box<List>),
    Sorted(Box<List>),
    Assigned(Box<List>),
}

#[derive(Debug, Clone)]
enum Condition {
    Is(Text),
    IsNot(Text),
    IsEmpty(Text),
    Before(Text),
    StartsWith(Text),
    Has(List),
    Any(List),
    All(List),
    Long(List),
    Short(List),
    Helper(Box<Condition>),
}

/// What the reference makes of an expression.
enum Found<T> {
    Value(T),
    /// It stands for one value, which is missing.
    Missing,
    /// A missing value has taken another with it.
    Broken,
    /// It is both, so the verdict depends on which comes first.
    Either,
}

impl<T> Found<T> {
    fn and_then<U>(self, next: impl FnOnce(T) -> Option<U>) -> Found<U> {
        match self {
            Self::Value(value) => next(value).map_or(Found::Missing, Found::Value),
            Self::Missing => Found::Missing,
            Self::Broken => Found::Broken,
            Self::Either => Found::Either,
        }
    }

    fn with<U>(self, other: Self, join: impl FnOnce(T, T) -> U) -> Found<U> {
        if let (Self::Value(one), Self::Value(other)) = (self, other) {
            Found::Value(join(one, other))
        } else {
            Found::Broken
        }
    }

    /// For a use that has no answer without the value.
    fn needed(self) -> Self {
        if let Self::Missing | Self::Either = self { Self::Broken } else { self }
    }
}

/// The Rego for one rule, with the statements and helpers that its expressions need.
#[derive(Default)]
struct Writer {
    statements: Vec<String>,
    helpers: Vec<String>,
    names: usize,
}

impl Writer {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn assign(&mut self, pattern: impl Fn(&str) -> String, value: &str) -> String {
        let name = self.name();
        self.statements.push(format!("{} := {value}", pattern(&name)));
        name
    }

    /// `write` gives the helper's head, after its name.
    fn helper(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let name = self.name();
        let outer = std::mem::take(&mut self.statements);
        let head = write(self);
        let body = std::mem::replace(&mut self.statements, outer).join("; ");
        self.helpers.push(if body.is_empty() {
            format!("{name}{head}")
        } else {
            format!("{name}{head} if {{ {body} }}")
        });
        name
    }
}

impl Text {
    fn write(&self, out: &mut Writer) -> String {
        match self {
            Self::Argument(name) => format!("input.args.{name}"),
            Self::Lower(text) => format!("lower({})", text.write(out)),
            Self::Joined(one, other) => format!("concat(\"\", [{}, {}])", one.write(out), other.write(out)),
            Self::Domain(text) => format!("split({}, \"@\")[1]", text.write(out)),
            Self::DomainByPattern(text) => {
                let parts = format!("split({}, \"@\")", text.write(out));
                out.assign(|name| format!("[_, {name}]"), &parts)
            }
            Self::Alias(text) => format!("aliases[{}]", text.write(out)),
            Self::First(list) => format!("{}[0]", list.write(out)),
            Self::Picked(one, other) => format!("pick({}, {})", one.write(out), other.write(out)),
            Self::Assigned(text) => {
                let value = text.write(out);
                out.assign(str::to_owned, &value)
            }
            Self::Helper(text) => out.helper(|out| format!(" := {}", text.write(out))),
        }
    }

    fn find(&self, args: &Value) -> Found<String> {
        let parts = |text: String| text.split('@').map(String::from).collect::<Vec<_>>();
        match self {
            Self::Argument(name) => Found::Value(()).and_then(|()| args[name].as_str().map(String::from)),
            Self::Lower(text) => text.find(args).and_then(|text| Some(text.to_lowercase())),
            Self::Joined(one, other) => one.find(args).with(other.find(args), |one, other| one + &other),
            Self::Domain(text) => text.find(args).and_then(|text| parts(text).get(1).cloned()),
            Self::DomainByPattern(text) => match text.find(args).and_then(|text| Some(parts(text))) {
                Found::Value(parts) if parts.len() != 2 => Found::Broken,
                parts => parts.and_then(|mut parts| parts.pop()),
            },
            Self::Alias(text) => text.find(args).and_then(|key| {
                BTreeMap::from([("a", "x"), ("x", "a@x")]).get(&*key).map(|alias| (*alias).into())
            }),
            Self::First(list) => list.find(args).and_then(|list| list.first().cloned()),
            Self::Picked(one, other) if matches!(other.find(args), Found::Value(_)) => one.find(args),
            Self::Picked(one, _) if matches!(one.find(args), Found::Missing | Found::Either) => Found::Either,
            Self::Picked(..) => Found::Broken,
            Self::Assigned(text) | Self::Helper(text) => text.find(args),
        }
    }
}

impl List {
    fn write(&self, out: &mut Writer) -> String {
        match self {
            Self::Argument(name) => format!("input.args.{name}"),
            Self::Split(text) => format!("split({}, \"@\")", text.write(out)),
            Self::Pair(one, other) => format!("[{}, {}]", one.write(out), other.write(out)),
            Self::Concatenated(one, other) => {
                format!("array.concat({}, {})", one.write(out), other.write(out))
            }
            Self::Sorted(list) => format!("sort({})", list.write(out)),
            Self::Assigned(list) => {
                let value = list.write(out);
                out.assign(str::to_owned, &value)
            }
        }
    }

    fn find(&self, args: &Value) -> Found<Vec<String>> {
        match self {
            Self::Argument(name) => {
                Found::Value(()).and_then(|()| serde_json::from_value(args[name].clone()).ok())
            }
            Self::Split(text) => {
                text.find(args).and_then(|text| Some(text.split('@').map(String::from).collect()))
            }
            Self::Pair(one, other) => one.find(args).with(other.find(args), |one, other| vec![one, other]),
            Self::Concatenated(one, other) => {
                one.find(args).with(other.find(args), |one, other| [one, other].concat())
            }
            Self::Sorted(list) => list.find(args).and_then(|mut list| {
                list.sort();
                Some(list)
            }),
            Self::Assigned(list) => list.find(args),
        }
    }
}

impl Condition {
    fn write(&self, out: &mut Writer) {
        let element = out.name();
        let statement = match self {
            Self::Is(text) => format!("{} == \"x\"", text.write(out)),
            Self::IsNot(text) => format!("{} != \"x\"", text.write(out)),
            Self::IsEmpty(text) => format!("{} == \"\"", text.write(out)),
            Self::Before(text) => format!("{} < \"m\"", text.write(out)),
            Self::StartsWith(text) => format!("startswith({}, \"a\")", text.write(out)),
            Self::Has(list) => format!("\"x\" in {}", list.write(out)),
            Self::Any(list) => format!("some {element} in {}; {element} != \"a\"", list.write(out)),
            Self::All(list) => format!("every {element} in {} {{ {element} != \"a\" }}", list.write(out)),
            Self::Long(list) => format!("count({}) > 1", list.write(out)),
            Self::Short(list) => format!("count({}) < 2", list.write(out)),
            Self::Helper(condition) => out.helper(|out| {
                condition.write(out);
                String::new()
            }),
        };
        out.statements.push(statement);
    }

    /// `Missing` is a fair "no".
    fn find(&self, args: &Value) -> Found<bool> {
        match self {
            Self::Is(text) => text.find(args).and_then(|text| Some(text == "x")),
            Self::IsNot(text) => text.find(args).needed().and_then(|text| Some(text != "x")),
            Self::IsEmpty(text) => text.find(args).needed().and_then(|text| Some(text.is_empty())),
            Self::Before(text) => text.find(args).needed().and_then(|text| Some(text.as_str() < "m")),
            Self::StartsWith(text) => text.find(args).and_then(|text| Some(text.starts_with('a'))),
            Self::Has(list) => list.find(args).and_then(|list| Some(list.iter().any(|text| text == "x"))),
            Self::Any(list) => list.find(args).and_then(|list| Some(list.iter().any(|text| text != "a"))),
            Self::All(list) => {
                list.find(args).needed().and_then(|list| Some(list.iter().all(|text| text != "a")))
            }
            Self::Long(list) => list.find(args).and_then(|list| Some(list.len() > 1)),
            Self::Short(list) => list.find(args).needed().and_then(|list| Some(list.len() < 2)),
            Self::Helper(condition) => condition.find(args),
        }
    }
}

fn text(depth: u32) -> BoxedStrategy<Text> {
    let argument = select(&["from", "reply_to"][..]).prop_map(Text::Argument);
    if depth == 0 {
        return argument.boxed();
    }
    let inner = text(depth - 1).prop_map(Box::new).boxed();
    let unary = [Text::Lower, Text::Domain, Text::DomainByPattern, Text::Alias, Text::Assigned, Text::Helper];
    let binary = select(vec![Text::Joined as fn(_, _) -> _, Text::Picked]);
    prop_oneof![
        1 => argument,
        5 => (select(unary.to_vec()), inner.clone()).prop_map(|(make, text)| make(text)),
        2 => (binary, inner.clone(), inner).prop_map(|(make, one, other)| make(one, other)),
        1 => list(depth - 1).prop_map(|list| Text::First(list.into())),
    ]
    .boxed()
}

fn list(depth: u32) -> BoxedStrategy<List> {
    let argument = select(&["to", "cc"][..]).prop_map(List::Argument);
    if depth == 0 {
        return argument.boxed();
    }
    let text = text(depth - 1);
    let inner = list(depth - 1).prop_map(Box::new).boxed();
    prop_oneof![
        argument,
        text.clone().prop_map(List::Split),
        (text.clone(), text).prop_map(|(one, other)| List::Pair(one, other)),
        (inner.clone(), inner.clone()).prop_map(|(one, other)| List::Concatenated(one, other)),
        inner.clone().prop_map(List::Sorted),
        inner.prop_map(List::Assigned),
    ]
    .boxed()
}

fn condition() -> impl Strategy<Value = Condition> {
    use Condition::*;
    let of_text = (select(vec![Is as fn(_) -> _, IsNot, IsEmpty, Before, StartsWith]), text(3));
    let of_list = (select(vec![Has as fn(_) -> _, Any, All, Long, Short]), list(3));
    let plain =
        prop_oneof![of_text.prop_map(|(make, text)| make(text)), of_list.prop_map(|(make, list)| make(list))];
    (plain, prop::bool::weighted(0.25))
        .prop_map(|(plain, is_helper)| if is_helper { Helper(plain.into()) } else { plain })
}

fn arguments() -> impl Strategy<Value = Value> {
    let text = || select(&["a", "x", "A@x", "a@x@y", ""][..]);
    let list = || prop::collection::vec(text(), 0..3);
    (text(), prop::option::of(text()), list(), prop::option::of(list())).prop_map(
        |(from, reply_to, to, cc)| {
            let mut args = json!({"from": from, "reply_to": reply_to, "to": to, "cc": cc});
            args.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            args
        },
    )
}

fn bundle_for(conditions: &[Condition], head: &str) -> Bundle {
    let mut out = Writer::default();
    conditions.iter().for_each(|condition| condition.write(&mut out));
    let rules = format!(
        "aliases := {{\"a\": \"x\", \"x\": \"a@x\"}}\npick(first, _) := first\n{}\n{head} if {{ {} }}",
        out.helpers.join("\n"),
        out.statements.join("; ")
    );
    let text = json!({"type": "string"});
    let list = json!({"type": "array", "items": {"type": "string"}});
    let parameters = json!({"type": "object", "required": ["from", "to"],
        "properties": {"from": text, "reply_to": text, "to": list, "cc": list}});
    let mut bundle = bundle(Seam::BeforeTool, &rules);
    bundle.sources.retain(|source| source.path != "lib.rego");
    bundle.tools =
        [("mail".into(), ToolShape { parameters: Some(parameters), ..ToolShape::default() })].into();
    bundle
}

#[test]
fn no_restriction_is_skipped_because_something_else_in_its_body_was_undefined() {
    let check = || {
        let config = Config {
            cases: 250,
            rng_seed: RngSeed::Fixed(16),
            failure_persistence: None,
            ..Config::default()
        };
        let [held, broken, fair, lenient_before]: [Cell<usize>; 4] = Default::default();
        let heads = select(&[r#"deny contains "no""#, r#"pause contains "wait""#][..]);
        let cases = (prop::collection::vec(condition(), 1..3), heads, prop::collection::vec(arguments(), 12));
        let outcome = TestRunner::new(config).run(&cases, |(conditions, head, calls)| {
            let latest = bundle_for(&conditions, head);
            let rules = &latest.sources.last().unwrap().text;
            let first = Bundle { semantics: Semantics::default(), ..latest.clone() };
            // The first release refused a few of these rules.
            let chain = chain_of(&latest);
            let old_chain = compile(&first, LIMIT).map(|loaded| Chain::new(loaded.policies));
            for args in &calls {
                let found: Vec<_> = conditions.iter().map(|condition| condition.find(args)).collect();
                let verdict = verdict_of(&chain, "mail", args);
                if found.iter().all(|found| matches!(found, Found::Value(true))) {
                    held.update(|count| count + 1);
                    prop_assert!(head.starts_with(&verdict), "{verdict}\n{rules}\n{args}");
                } else if found.iter().all(|found| matches!(found, Found::Value(true) | Found::Broken)) {
                    broken.update(|count| count + 1);
                    lenient_before.update(|count| {
                        count
                            + usize::from(
                                old_chain.iter().any(|old| verdict_of(old, "mail", args) == "allow"),
                            )
                    });
                    prop_assert_eq!(verdict, "fault", "\n{}\n{}", rules, args);
                } else if found.iter().all(|found| !matches!(found, Found::Broken | Found::Either)) {
                    fair.update(|count| {
                        count + usize::from(found.iter().any(|found| matches!(found, Found::Missing)))
                    });
                    prop_assert_eq!(verdict, "allow", "\n{}\n{}", rules, args);
                }
            }
            Ok(())
        });
        (
            outcome.map_err(|failure| failure.to_string()),
            [held, broken, fair, lenient_before].map(Cell::into_inner),
        )
    };
    let (outcome, counts) = on_deep_stack(check).unwrap();
    outcome.unwrap_or_else(|failure| panic!("{}", failure.split("minimal failing").next().unwrap()));
    // The last are the calls that the first release let through, which shows that this test can fail.
    assert!(counts.iter().all(|count| *count > 50), "too few of some kind of case: {counts:?}");
}
