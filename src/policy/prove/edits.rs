//! `set`, `remove`, `cap` and `mask` on a symbolic value, as `chain::merge` applies them.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use super::outputs::RuleOutput;
use super::shape::Shape;
use super::situation::with_field;
use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Symbolic};
use crate::chain::{Change, editable};
use crate::contract::Seam;
use crate::policy::outputs::{Output, Produced};

#[derive(Clone)]
pub(super) struct Edit {
    pub given: RuleOutput,
    pub output: Output,
    pub path: Vec<String>,
    /// The change, with a placeholder for each part that depends on the input. `None` if nothing is known of
    /// it.
    pub change: Option<Change>,
}

/// The field of the input that edits change.
pub(super) fn editable_field(seam: Seam) -> &'static str {
    match seam {
        Seam::BeforeModel => "request",
        Seam::AfterModel => "response",
        Seam::BeforeTool => "args",
        Seam::AfterTool => "result",
        Seam::OnEvent => "event",
    }
}

impl Edit {
    pub(super) fn new(given: RuleOutput, output: Output, seam: Seam) -> Self {
        let stand_ins =
            [("value", json!(null)), ("max", json!(0)), ("text", json!("")), ("pattern", json!(""))];
        match given.read(output, &stand_ins) {
            Some(Produced::Edit(edit)) if editable(seam, &edit.path).is_ok() => {
                Self { given, output, path: edit.path, change: Some(edit.change) }
            }
            _ => Self { given, output, path: vec![editable_field(seam).into()], change: None },
        }
    }
}

/// An edit with the part of its path that is still to be followed.
type PendingEdit<'a> = (&'a Edit, &'a [String]);

#[derive(Default)]
pub(super) struct Merge {
    /// When the edits conflict, or make arguments that the schema refuses.
    pub faults: Vec<Term>,
}

impl Merge {
    /// Returns `value` after `edits`. The result must fit `shape`, if there is one. Faults count only where
    /// `is_reached` holds.
    pub(super) fn apply(
        &mut self,
        value: &Symbolic,
        edits: &[PendingEdit<'_>],
        shape: Option<&Shape>,
        is_reached: &Term,
    ) -> Symbolic {
        let Some((Edit { given: RuleOutput { approximation, .. }, .. }, _)) = edits.first() else {
            return value.clone();
        };
        let fires = any(edits.iter().map(|(edit, _)| edit.given.member.exists()));
        let is_plain = |(edit, rest): &PendingEdit<'_>| {
            edit.change.is_some()
                && edit.given.member.loops.is_empty()
                && rest.first().is_none_or(|next| next != "*")
        };
        let ends_here = edits.iter().filter(|(_, rest)| rest.is_empty()).count();
        if !edits.iter().all(is_plain) || (1..edits.len()).contains(&ends_here) {
            return self.over_approximate(value, edits, &fires, is_reached, approximation);
        } else if ends_here > 0 {
            return self.apply_here(value, edits, shape, is_reached, approximation);
        }

        let is_object = value.is(Kind::Object);
        let mut edited = value.clone();
        for name in edits.iter().filter_map(|(_, rest)| rest.first()).collect::<BTreeSet<_>>() {
            let below = edits
                .iter()
                .filter_map(|(edit, rest)| Some((*edit, rest.strip_prefix(std::slice::from_ref(name))?)));
            let inner = shape.map(|shape| shape.child(&Term::text(name)).0);
            let is_reached = is_reached.and(&is_object);
            let field = self.apply(
                &value.field(name, approximation),
                &below.collect::<Vec<_>>(),
                inner.as_deref(),
                &is_reached,
            );
            if shape.is_some_and(|shape| shape.required.contains(name)) {
                self.faults.push(is_reached.and(&field.is(Kind::Undefined)));
            }
            edited = with_field(&edited, name, field);
        }
        if shape.is_some_and(|shape| !shape.is_complete()) {
            self.may_fault(
                &all([is_reached.clone(), is_object.clone(), fires.clone()]),
                &edited,
                approximation,
            );
        }
        // A path may go through an array by its indexes, and a `set` makes the objects that it lacks.
        let sets = edits.iter().any(|(edit, _)| edit.output == Output::Set);
        let is_odd = all([fires, is_object.not(), value.is(Kind::Array).or(&sets.into())]);
        Symbolic::either(
            &is_object,
            edited,
            self.over_approximate(value, edits, &is_odd, is_reached, approximation),
        )
    }

    fn apply_here(
        &mut self,
        original: &Symbolic,
        edits: &[PendingEdit<'_>],
        shape: Option<&Shape>,
        is_reached: &Term,
        approximation: &Rc<Approximation>,
    ) -> Symbolic {
        let of = |output| edits.iter().map(|(edit, _)| *edit).filter(move |edit| edit.output == output);
        let fires = |edit: &Edit| edit.given.member.condition.clone();
        let is_removed = any(of(Output::Remove).map(fires));
        let mut faults = Vec::new();

        let set = |value, edit: &Edit| Symbolic::either(&fires(edit), edit.given.field("value"), value);
        let mut value = of(Output::Set).fold(original.clone(), set);
        for edit in of(Output::Set) {
            let differs = if of(Output::Set).count() > 1 {
                edit.given.field("value").equals(&value, approximation).not()
            } else {
                false.into()
            };
            faults.push(fires(edit).and(&is_removed.or(&differs)));
        }

        let masks: Vec<_> = of(Output::Mask).map(|edit| (edit, &[][..])).collect();
        let is_masked = any(masks.iter().map(|(edit, _)| fires(edit))).and(&value.is_defined());
        let masks_all = any(of(Output::Mask).filter(|edit| edit.change == Some(Change::MaskAll)).map(fires));
        let is_replaced = masks_all.and(&value.is_any(&[Kind::String, Kind::Number]));
        let partly_masked = self.over_approximate(
            &value,
            &masks,
            &is_masked.and(&is_replaced.not()),
            is_reached,
            approximation,
        );
        value = Symbolic::either(&is_replaced, Symbolic::Known("[masked]".into()), partly_masked);

        for edit in of(Output::Cap) {
            let max = edit.given.field("max");
            faults.push(fires(edit).and(&max.is(Kind::Number).not()));
            faults.push(all([fires(edit), is_removed.not(), value.is_any(&[Kind::Bool, Kind::Object])]));
            value = Symbolic::either(
                &fires(edit),
                capped(&value, &max, &edit.given.approximation),
                value.clone(),
            );
        }
        value = value.only_if(&is_removed.not());

        if let Some(shape) = shape {
            let is_changed = any(edits.iter().map(|(edit, _)| fires(edit))).and(&value.is_defined());
            faults.push(is_changed.and(&shape.admits(&value, &|kind| value.is(kind)).not()));
            let is_unsure = value.is_any(&Kind::COLLECTIONS).or(&(!shape.is_complete()).into());
            self.may_fault(&all([is_reached.clone(), is_changed, is_unsure]), &value, approximation);
        }
        self.faults.push(is_reached.and(&any(faults)));
        value
    }

    /// Over-approximates the edits: where `condition` holds, they may change `value` to anything, or fail.
    pub(super) fn over_approximate(
        &mut self,
        value: &Symbolic,
        edits: &[PendingEdit<'_>],
        condition: &Term,
        is_reached: &Term,
        approximation: &Rc<Approximation>,
    ) -> Symbolic {
        if condition.is_false() {
            return value.clone();
        }
        let identities =
            edits.iter().map(|(edit, _)| Term::tag(edit.output.name(), vec![edit.given.member.identity()]));
        let edited = Term::free(
            Sort::Json,
            "edited",
            identities.chain([value.identity()]).collect(),
            Some(approximation.clone()),
        )
        .into();
        self.may_fault(&is_reached.and(condition), &edited, approximation);
        Symbolic::either(condition, edited, value.clone())
    }

    fn may_fault(&mut self, condition: &Term, edited: &Symbolic, approximation: &Rc<Approximation>) {
        let approximation = Approximation {
            is_choice: true,
            what: "whether this edit is valid".into(),
            place: approximation.place.clone(),
        };
        self.faults.push(condition.and(&Term::free(
            Sort::Bool,
            "invalid",
            vec![edited.identity()],
            Some(approximation.into()),
        )));
    }
}

/// Whether a cap of `max` changes `value`.
pub(super) fn exceeds(value: &Symbolic, max: &Symbolic, approximation: &Rc<Approximation>) -> Term {
    let is_over = |kind, measure: Term| value.is(kind).and(&measure.test(">", &max.number()));
    any([
        value.is(Kind::Null),
        is_over(Kind::Number, value.number()),
        is_over(Kind::String, value.text().to("str.len", Sort::Int).to("to_real", Sort::Real)),
        is_over(Kind::Array, value.size(approximation).to("to_real", Sort::Real)),
    ])
}

fn capped(value: &Symbolic, max: &Symbolic, approximation: &Rc<Approximation>) -> Symbolic {
    let length = max.number().to("to_int", Sort::Int);
    let text = Term::apply("str.substr", Sort::String, &[&value.text(), &Term::int(0), &length]);
    let array =
        Term::free(Sort::Json, "cut", vec![value.identity(), max.identity()], Some(approximation.clone()));
    let cut = Symbolic::either(
        &value.is(Kind::String),
        text.into(),
        Symbolic::either(&value.is(Kind::Array), array.into(), max.clone()),
    );
    Symbolic::either(&exceeds(value, max, approximation), cut, value.clone())
}
