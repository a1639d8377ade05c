//! The checks that hardened rules make at run time, where Rego alone would let a rule not fire.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use regorus::unstable::{BoolOp, Span, comparison};
use regorus::{Engine, Value};

use super::keys::{child, entries, entry, is_key, key_text, keys, looked_up};
use super::messages::{MISCALLED, kind};
use super::syntax::Node;
use super::{memory, state_paths};
use crate::chain::StateRequest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Guard {
    /// The expression must be defined. A pattern must fit.
    Present,
    /// The two sides of a comparison, or of `in`, must be of one type.
    Operands,
    /// What is iterated over must be an array, a set or an object.
    Collection,
    /// What is looked up must be of a type that could be found.
    Key,
    /// A boolean that is tested must not be null, which Rego would take for true.
    Truth,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strictness {
    /// Null passes the guard, and means "there is nothing here", as in an unstructured result's `json`.
    UnlessNull,
    Always,
}

#[derive(Default)]
pub(super) struct Guards {
    ids: HashMap<(Node, Guard), usize>,
    sites: Vec<Site>,
    watched: HashSet<Node>,
}

struct Site {
    text: String,
    /// Keyed by tool, or by the empty name where there is no tool. For other tools the guard does nothing,
    /// and the rule is plain Rego.
    strictness: BTreeMap<String, Strictness>,
}

/// The side effects of the evaluations on this thread.
#[derive(Default)]
pub(super) struct Traces {
    pub wants: Vec<StateRequest>,
    /// Under `policy test`, the rules that gave a value.
    pub fired: BTreeSet<String>,
}

thread_local! {
    static TRACES: RefCell<Traces> = RefCell::default();
}

pub(super) fn take_traces() -> Traces {
    TRACES.take()
}

impl Guards {
    pub(super) fn require(
        &mut self,
        node: Node,
        guard: Guard,
        span: &Span,
        tool: &str,
        strictness: Strictness,
    ) {
        self.watched.insert(node);
        let id = *self.ids.entry((node, guard)).or_insert_with(|| {
            self.sites.push(Site {
                text: span.text().split_whitespace().collect::<Vec<_>>().join(" "),
                strictness: BTreeMap::new(),
            });
            self.sites.len() - 1
        });
        if let Some(site) = self.sites.get_mut(id) {
            let held = site.strictness.entry(tool.into()).or_insert(strictness);
            *held = strictness.max(*held);
        }
    }

    pub(super) fn id(&self, node: Node, guard: Guard) -> Option<usize> {
        self.ids.get(&(node, guard)).copied()
    }

    /// How strict the guard is in a call of `tool`, if it applies there.
    pub(super) fn strictness(&self, node: Node, guard: Guard, tool: &str) -> Option<Strictness> {
        let by_tool = &self.sites.get(self.id(node, guard)?)?.strictness;
        by_tool.get(tool).or(by_tool.get("")).copied()
    }

    /// Whether any guard is on the expression.
    pub(super) fn watch(&self, node: Node) -> bool {
        self.watched.contains(&node)
    }

    /// Gives `engine` the functions that hardened rules call. A guard's first two arguments are its
    /// id, and an array that starts with `input`.
    pub(super) fn install(self: &Arc<Self>, engine: &mut Engine) -> Result<()> {
        type Check = fn(&Site, Option<Strictness>, &[Value]) -> Result<Value>;
        let checks: [(&str, u8, Check); 10] = [
            ("__holder", 4, holder),
            ("__field", 4, field),
            ("__lookup", 4, lookup),
            ("__defined", 3, defined),
            ("__compare", 5, compare),
            ("__member", 4, member),
            ("__collection", 3, collection),
            ("__truth", 3, truth),
            ("__fits", 4, fits),
            ("__each_fits", 4, each_fits),
        ];
        for (name, arity, check) in checks {
            let guards = Arc::clone(self);
            let to_tool = [Value::from(0), "tool".into(), "name".into()];
            let function = move |arguments: Vec<Value>| {
                let [id, context, operands @ ..] = arguments.as_slice() else { bail!(MISCALLED) };
                let site = guards.sites.get(id.as_u32()? as usize).ok_or_else(|| anyhow!(MISCALLED))?;
                let tool = to_tool.iter().fold(context.clone(), |value, key| child(&value, key));
                let strictness = tool
                    .as_string()
                    .ok()
                    .and_then(|tool| site.strictness.get(&**tool))
                    .or(site.strictness.get(""));
                check(site, strictness.copied(), operands)
            };
            engine.add_extension(name.into(), arity, Box::new(function))?;
        }
        engine.add_extension("__collect".into(), 1, Box::new(memory::collect))?;
        engine.add_extension("__after".into(), 2, Box::new(after))?;
        engine.add_extension("__session".into(), 2, Box::new(session))?;
        engine.add_extension("__recall".into(), 4, Box::new(recall))?;
        engine.add_extension("__entry".into(), 2, Box::new(looked_up))?;
        engine.add_extension("__fired".into(), 2, Box::new(fired))
    }
}

fn objects_to(strictness: Option<Strictness>, values: &[&Value]) -> bool {
    strictness == Some(Strictness::Always) || (strictness.is_some() && !values.contains(&&Value::Null))
}

fn missing(site: &Site) -> anyhow::Error {
    anyhow!("`{}` is missing; if it may be, test that it is there first", site.text)
}

fn field(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [holder, key] = operands else { bail!(MISCALLED) };
    match entry(holder, key) {
        Value::Undefined if objects_to(strictness, &[holder]) => Err(missing(site)),
        value => Ok(value),
    }
}

fn lookup(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [holder, key] = operands else { bail!(MISCALLED) };
    let found = entry(holder, key);
    if matches!(holder, Value::Set(_)) {
        member(site, strictness, &[key.clone(), holder.clone()])?;
    } else if found == Value::Undefined && !is_key(key) && objects_to(strictness, &[key]) {
        bail!("`{}` looks up {}", site.text, kind(key));
    }
    Ok(found)
}

/// The guard for a pattern that destructures an object. It returns the object, once that is known to have the
/// field.
fn holder(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    field(site, strictness, operands)?;
    operands.first().cloned().ok_or_else(|| anyhow!(MISCALLED))
}

/// The guard that an expression is defined. It takes the expression wrapped in a comprehension, since a
/// function is never called with an undefined argument.
fn defined(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [values] = operands else { bail!(MISCALLED) };
    match child(values, &Value::from(0)) {
        Value::Undefined if strictness == Some(Strictness::Always) => Err(missing(site)),
        value => Ok(value),
    }
}

fn compare(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [operator, left, right] = operands else { bail!(MISCALLED) };
    let operator = match &**operator.as_string()? {
        "==" => BoolOp::Eq,
        "!=" => BoolOp::Ne,
        "<" => BoolOp::Lt,
        "<=" => BoolOp::Le,
        ">" => BoolOp::Gt,
        _ => BoolOp::Ge,
    };
    let unordered =
        !matches!(operator, BoolOp::Eq | BoolOp::Ne) && matches!(left, Value::Null | Value::Bool(_));
    if (kind(left) != kind(right) || unordered) && objects_to(strictness, &[left, right]) {
        bail!("`{}` compares {} with {}", site.text, kind(left), kind(right));
    }
    comparison::compare(&operator, left, right)
}

fn member(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [needle, haystack] = operands else { bail!(MISCALLED) };
    let mut elements: Box<dyn Iterator<Item = &Value>> = match haystack {
        Value::Set(elements) if elements.contains(needle) => return Ok(true.into()),
        Value::Set(elements) => Box::new(elements.iter()),
        Value::Array(items) => Box::new(items.iter()),
        Value::Object(fields) => Box::new(fields.iter().map(|(_, value)| value)),
        _ => return Ok(false.into()),
    };
    let mut other_kind = None;
    let mut same_kind = false;
    let found = elements.any(|element| {
        if kind(element) == kind(needle) {
            same_kind = true
        } else {
            other_kind = Some(kind(element))
        }
        element == needle
    });
    match other_kind {
        Some(other) if !same_kind && objects_to(strictness, &[needle]) => {
            bail!("`{}` compares {} with {other}", site.text, kind(needle))
        }
        _ => Ok(found.into()),
    }
}

fn collection(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [value] = operands else { bail!(MISCALLED) };
    if !matches!(value, Value::Array(_) | Value::Set(_) | Value::Object(_))
        && objects_to(strictness, &[value])
    {
        bail!("`{}` is {}, not a collection", site.text, kind(value));
    }
    Ok(value.clone())
}

fn truth(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [value] = operands else { bail!(MISCALLED) };
    if *value == Value::Null && strictness.is_some() {
        bail!("`{}` is null, which would count as true; compare it with `true` or `false`", site.text);
    }
    Ok(value.clone())
}

/// Returns `value`, if it has an array of the same length wherever `shape` has one.
fn fits(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    fn has_shape(value: &Value, shape: &Value) -> bool {
        match (shape, value) {
            (Value::Array(parts), Value::Array(items)) => {
                parts.len() == items.len()
                    && items.iter().zip(parts.iter()).all(|(item, part)| has_shape(item, part))
            }
            (Value::Object(parts), _) => parts.iter().all(|(key, part)| has_shape(&child(value, key), part)),
            (shape, _) => *shape == Value::Null,
        }
    }
    let [value, shape] = operands else { bail!(MISCALLED) };
    if strictness.is_some() && !has_shape(value, shape) {
        bail!("the value does not fit `{}`; if it may not, test its length first", site.text);
    }
    Ok(value.clone())
}

fn each_fits(site: &Site, strictness: Option<Strictness>, operands: &[Value]) -> Result<Value> {
    let [collection, shape] = operands else { bail!(MISCALLED) };
    let mut elements = entries(collection).into_iter().flatten();
    elements.try_for_each(|(_, element)| fits(site, strictness, &[element, shape.clone()]).map(drop))?;
    Ok(collection.clone())
}

/// Returns its second argument. The first holds a variable, which makes the interpreter delay the statement
/// until that variable is bound.
fn after(mut arguments: Vec<Value>) -> Result<Value> {
    arguments.pop().ok_or_else(|| anyhow!(MISCALLED))
}

/// Returns the part of the input at a path, and records what the gate must load for that part to be complete.
fn session(arguments: Vec<Value>) -> Result<Value> {
    let [input, path] = arguments.as_slice() else { bail!(MISCALLED) };
    if let Some(part) = path.as_array()?.iter().find(|part| !is_key(part)) {
        bail!("a key of the state is a string or a number, not {}", kind(part));
    }
    let path: Vec<_> = path.as_array()?.iter().map(key_text).collect();
    TRACES.with_borrow_mut(|traces| traces.wants.extend(StateRequest::under(&path)));
    let value = path.iter().fold(input.clone(), |value, part| child(&value, &part.as_str().into()));
    Ok(if value == Value::Undefined && state_paths::is_collection(&path) {
        Value::new_object()
    } else {
        value
    })
}

/// `object.get` on the state or a collection, which loads only the entry that it asks for.
fn recall(arguments: Vec<Value>) -> Result<Value> {
    let [input, path, key, default] = arguments.as_slice() else { bail!(MISCALLED) };
    let path: Vec<_> = path.as_array()?.iter().chain(keys(key)).cloned().collect();
    Ok(match session(vec![input.clone(), path.into()])? {
        Value::Undefined => default.clone(),
        found => found,
    })
}

fn fired(arguments: Vec<Value>) -> Result<Value> {
    let [rule, value] = arguments.as_slice() else { bail!(MISCALLED) };
    let rule = rule.as_string()?.to_string();
    TRACES.with_borrow_mut(|traces| traces.fired.extend((*value != Value::Bool(false)).then_some(rule)));
    Ok(value.clone())
}
