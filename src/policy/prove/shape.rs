//! What a JSON Schema guarantees of a value. A keyword that is not understood guarantees nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use super::patterns;
use super::terms::{Sort, Term, all, any};
use super::values::{Kind, Symbolic};

/// The depth is limited because a schema may refer to itself.
const MAX_DEPTH: usize = 24;
const MAX_REFERENCES: usize = 500;
const JSON_KINDS: [Kind; 6] = [Kind::Null, Kind::Bool, Kind::Number, Kind::String, Kind::Array, Kind::Object];
/// The keywords that constrain nothing, or that [`Shape`] represents in full.
const UNDERSTOOD: &str = "$schema $defs definitions title description default examples type properties required \
    additionalProperties items minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems";

#[derive(Clone)]
pub(super) struct Shape {
    kinds: Vec<Kind>,
    is_whole: bool,
    choices: Option<Vec<Value>>,
    /// Comparisons that a number, a string's length and an array's length pass.
    bounds: Vec<(Kind, &'static str, Term)>,
    pattern: Option<Term>,
    pub multiple_of: Option<Term>,
    pub fields: BTreeMap<String, Rc<Shape>>,
    pub required: BTreeSet<String>,
    /// The fields that `fields` does not name.
    pub others: Option<Rc<Shape>>,
    pub items: Option<Rc<Shape>>,
    /// For each of these lists, it fits at least one shape.
    pub alternatives: Vec<Vec<Shape>>,
    /// Whether the schema asks for nothing but the above.
    is_complete: bool,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            kinds: JSON_KINDS.into(),
            is_whole: false,
            choices: None,
            bounds: Vec::new(),
            pattern: None,
            multiple_of: None,
            fields: BTreeMap::new(),
            required: BTreeSet::new(),
            others: None,
            items: None,
            alternatives: Vec::new(),
            is_complete: true,
        }
    }
}

impl Shape {
    pub(super) fn of(schema: &Value) -> Self {
        Reader { references: 0 }.read(schema, schema, 0)
    }

    /// The arguments of a tool, which are an object with a value for each part of the business key.
    pub(super) fn of_arguments(schema: Option<&Value>, key: &[String]) -> Self {
        let mut shape = schema.map(Self::of).unwrap_or_default();
        shape.kinds.retain(|kind| *kind == Kind::Object);
        for name in key {
            let mut field = Self::clone(&shape.child(&Term::text(name)).0);
            field.kinds.retain(|kind| *kind != Kind::Null);
            field.bounds.push((Kind::String, ">=", Term::real("1")));
            shape.fields.insert(name.clone(), field.into());
            shape.required.insert(name.clone());
        }
        shape
    }

    /// The shape of a field or an element, and whether it is always there.
    pub(super) fn child(&self, key: &Term) -> (Rc<Self>, bool) {
        let shape = match key.as_text() {
            Some(name) => self.fields.get(name).or(self.others.as_ref()),
            None if key.sort == Sort::String => self.others.as_ref().filter(|_| self.fields.is_empty()),
            None => self.items.as_ref(),
        };
        let is_required =
            self.kinds == [Kind::Object] && key.as_text().is_some_and(|name| self.required.contains(name));
        (shape.cloned().unwrap_or_default(), is_required)
    }

    /// Whether `json`, which has this shape if it is there, is of `kind`.
    pub(super) fn test(&self, json: &Term, kind: Kind, is_there: bool) -> Term {
        match kind {
            Kind::Undefined if is_there => false.into(),
            Kind::Undefined if self.kinds.is_empty() => true.into(),
            Kind::Undefined => kind.test(json),
            _ if self.kinds == [kind] => self.test(json, Kind::Undefined, is_there).not(),
            _ if self.kinds.contains(&kind) => kind.test(json),
            _ => false.into(),
        }
    }

    /// Whether a value fits this shape, ignoring its contents. `is` tests the value's kind.
    pub(super) fn admits(&self, value: &Symbolic, is: &dyn Fn(Kind) -> Term) -> Term {
        let mut tests = vec![any(self.kinds.iter().map(|kind| is(*kind)))];
        if self.is_whole {
            tests.push(is(Kind::Number).implies(&value.number().to("is_int", Sort::Bool)));
        }
        for (kind, operator, bound) in &self.bounds {
            let measure = match (kind, value) {
                (Kind::Number, _) => value.number(),
                (Kind::String, _) => value.text().to("str.len", Sort::Int).to("to_real", Sort::Real),
                (_, Symbolic::Term(json)) if json.sort == Sort::Json => {
                    json.to("size", Sort::Int).to("to_real", Sort::Real)
                }
                _ => continue,
            };
            tests.push(is(*kind).implies(&measure.test(operator, bound)));
        }
        let matches = |pattern| is(Kind::String).implies(&value.text().test("str.in_re", pattern));
        tests.extend(self.pattern.iter().map(matches));
        let is_choice = |choice: &Value| match choice {
            Value::Null => is(Kind::Null),
            Value::Bool(truth) => is(Kind::Bool).and(&value.truth().equals(&(*truth).into())),
            Value::Number(number) => {
                is(Kind::Number).and(&value.number().equals(&Term::real(&number.to_string())))
            }
            Value::String(text) => is(Kind::String).and(&value.text().equals(&Term::text(text))),
            Value::Array(_) => is(Kind::Array),
            Value::Object(_) => is(Kind::Object),
        };
        tests.extend(self.choices.iter().map(|choices| any(choices.iter().map(is_choice))));
        all(tests)
    }

    /// Whether a scalar that it [admits](Self::admits), or an object whose fields each fit, is valid.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }
}

struct Reader {
    references: usize,
}

impl Reader {
    fn read(&mut self, schema: &Value, document: &Value, depth: usize) -> Shape {
        let unknown = || Shape { is_complete: false, ..Shape::default() };
        let keywords = match schema {
            Value::Bool(true) => return Shape::default(),
            Value::Bool(false) => return Shape { kinds: Vec::new(), ..Shape::default() },
            Value::Object(keywords) if depth < MAX_DEPTH => keywords,
            _ => return unknown(),
        };
        let has_own_id = keywords.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#'));
        let document = if has_own_id { schema } else { document };
        // Draft 4 has no `const` and names documents otherwise, and a custom dialect may mean anything.
        let dialect = document.get("$schema").and_then(Value::as_str);
        if dialect
            .is_some_and(|dialect| !dialect.contains("json-schema.org/") || dialect.contains("draft-04"))
        {
            return unknown();
        }
        // Older drafts ignore the keywords beside a reference.
        if let Some(reference) = keywords.get("$ref") {
            self.references += 1;
            let target = reference.as_str().and_then(|target| document.pointer(target.strip_prefix('#')?));
            let Some(target) = target.filter(|_| self.references < MAX_REFERENCES) else { return unknown() };
            return Shape { is_complete: false, ..self.read(target, document, depth + 1) };
        }

        let mut shape = Shape::of_scalars(schema);
        let mut read = |part: &Value| self.read(part, document, depth + 1);
        let list = |keyword| keywords.get(keyword).and_then(Value::as_array);
        let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
        shape.fields = properties.map(|(name, field)| (name.clone(), read(field).into())).collect();
        shape.required =
            list("required").into_iter().flatten().filter_map(Value::as_str).map(String::from).collect();
        let unless = |keyword, other| keywords.get(keyword).filter(|_| !keywords.contains_key(other));
        shape.others = unless("additionalProperties", "patternProperties").map(|others| read(others).into());
        shape.items = unless("items", "prefixItems").map(|items| read(items).into());
        shape.alternatives.extend(list("allOf").into_iter().flatten().map(|part| vec![read(part)]));
        for branches in [list("anyOf"), list("oneOf")].into_iter().flatten() {
            shape.alternatives.push(branches.iter().map(&mut read).collect());
        }
        for branches in &shape.alternatives {
            shape.kinds.retain(|kind| branches.iter().any(|branch| branch.kinds.contains(kind)));
        }
        shape.is_complete = keywords.keys().all(|keyword| match keyword.as_str() {
            "enum" => shape.kinds.iter().all(|kind| !Kind::COLLECTIONS.contains(kind)),
            "pattern" => shape.pattern.is_some(),
            keyword => UNDERSTOOD.split_whitespace().any(|understood| understood == keyword),
        });
        shape
    }
}

impl Shape {
    fn of_scalars(schema: &Value) -> Self {
        let mut shape = Self::default();
        if let Some(types) = schema.get("type") {
            let names = types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice);
            let has = |name: &str| names.iter().any(|listed| listed == name);
            shape.is_whole = has("integer") && !has("number");
            shape.kinds.retain(|kind| match kind {
                Kind::Null => has("null"),
                Kind::Bool => has("boolean"),
                Kind::Number => has("number") || has("integer"),
                Kind::String => has("string"),
                Kind::Array => has("array"),
                _ => has("object"),
            });
        }
        let listed = schema.get("enum").and_then(Value::as_array).cloned();
        shape.choices = listed.or_else(|| Some(vec![schema.get("const")?.clone()]));
        if let Some(choices) = &shape.choices {
            let choices: Vec<_> =
                choices.iter().map(|choice| Symbolic::Known(choice.clone().into())).collect();
            shape.kinds.retain(|kind| choices.iter().any(|choice| !choice.is(*kind).is_false()));
        }
        let number = |keyword| Some(Term::real(&schema.get(keyword)?.as_number()?.to_string()));
        let bounds = [
            ("minimum", Kind::Number, ">="),
            ("maximum", Kind::Number, "<="),
            ("exclusiveMinimum", Kind::Number, ">"),
            ("exclusiveMaximum", Kind::Number, "<"),
            ("minLength", Kind::String, ">="),
            ("maxLength", Kind::String, "<="),
            ("minItems", Kind::Array, ">="),
            ("maxItems", Kind::Array, "<="),
        ];
        let bound = |(keyword, kind, operator)| Some((kind, operator, number(keyword)?));
        shape.bounds = bounds.into_iter().filter_map(bound).collect();
        shape.multiple_of = number("multipleOf");
        let pattern = schema.get("pattern").and_then(Value::as_str);
        shape.pattern =
            pattern.and_then(|pattern| patterns::search(&jsonschema_regex::to_rust_regex(pattern).ok()?));
        shape
    }
}
