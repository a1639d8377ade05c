//! What the gate knows before a call, and the symbolic input that stands for every call of one tool.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::shape::Shape;
use super::terms::{Sort, Term, all};
use super::values::Symbolic;
use crate::contract::{Effect, Seam};
use crate::policy::{Bundle, ToolShape, input_schema};

/// What decisions depend on, apart from the bundle.
pub(crate) struct GateSettings {
    /// Who approves a pause that names no roles.
    pub approver_roles: Vec<String>,
    pub budgets: BTreeMap<String, BudgetTerms>,
    /// `input.provenance`, if it is the same for every call.
    pub provenance: Option<Value>,
}

pub(crate) struct BudgetTerms {
    /// As a JSON number.
    pub limit: Option<String>,
    pub is_by_key: bool,
    /// Whether anything but charges draws on it.
    pub is_shared: bool,
}

pub(crate) struct ToolTerms {
    /// `None` stands for every tool that is not declared.
    pub name: Option<String>,
    pub effect: Effect,
    /// Whether the gate may deny a call for a reason of its own, such as an agent's profile.
    pub may_be_refused: bool,
}

pub(crate) struct Situation<'a> {
    pub seam: Seam,
    pub tool: Option<&'a ToolTerms>,
    pub surroundings: &'a GateSettings,
}

/// Any input that the policies could be shown.
#[derive(Clone)]
pub(super) struct Input {
    pub value: Symbolic,
    /// The fields that are not constants.
    pub documents: BTreeMap<String, Term>,
    /// What is true of it, beyond its schema.
    pub assumption: Term,
}

impl Situation<'_> {
    /// Empty where there is no tool, or it is not declared.
    pub(crate) fn tool_name(&self) -> &str {
        self.tool.and_then(|tool| tool.name.as_deref()).unwrap_or_default()
    }

    pub(super) fn input(&self, bundle: &Bundle) -> Input {
        let undeclared = ToolShape::default();
        let shape = bundle.tools.get(self.tool_name()).unwrap_or(&undeclared);
        let mut schema = input_schema(self.seam, Some(shape));
        // These are true of every input, though the checker has no use for them.
        let known = [
            ("/properties/state", "additionalProperties", json!({"type": "object"})),
            ("/properties/session/properties/state", "additionalProperties", json!({"type": "object"})),
            ("/properties/tool/properties/name", "pattern", json!("^[A-Za-z0-9_.-]+$")),
            ("/properties/tool/properties/effect", "enum", json!([self.tool.map(|tool| tool.effect)])),
        ];
        for (pointer, keyword, value) in known {
            schema
                .pointer_mut(pointer)
                .and_then(Value::as_object_mut)
                .map(|keywords| keywords.insert(keyword.into(), value));
        }

        let mut fields = BTreeMap::new();
        let mut documents = BTreeMap::new();
        for (name, schema) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let constant = match (name.as_str(), self.tool) {
                ("tool", Some(ToolTerms { name: Some(name), effect, .. })) => {
                    Some(json!({"name": name, "effect": effect}))
                }
                ("provenance", _) => self.surroundings.provenance.clone(),
                _ => None,
            };
            let value = constant.map(|constant| Symbolic::Known(constant.into())).unwrap_or_else(|| {
                let shape = if name == "args" {
                    Shape::of_arguments(Some(schema), &shape.key)
                } else {
                    Shape::of(schema)
                };
                let document = Term::document(&format!("input.{name}"), Vec::new(), shape.into());
                documents.insert(name.clone(), document.clone());
                document.into()
            });
            fields.insert(name.clone(), value);
        }
        let is_undeclared = documents.get("tool").into_iter().flat_map(|tool| {
            let name = tool.child(&Term::text("name")).to("text", Sort::String);
            bundle.tools.keys().map(move |declared| name.equals(&Term::text(declared)).not())
        });
        Input { assumption: all(is_undeclared), value: Symbolic::Object(Rc::new(fields), None), documents }
    }
}

/// `object` with one field replaced.
pub(super) fn with_field(object: &Symbolic, name: &str, value: Symbolic) -> Symbolic {
    match object {
        Symbolic::Object(fields, base) => {
            let mut fields = BTreeMap::clone(fields);
            fields.insert(name.into(), value);
            Symbolic::Object(fields.into(), base.clone())
        }
        _ => Symbolic::Object(Rc::new([(name.into(), value)].into()), Some(object.clone().into())),
    }
}
