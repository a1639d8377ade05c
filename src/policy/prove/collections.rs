//! Looking inside a symbolic value: one key, every member, or how many there are.

use std::rc::Rc;

use regorus::Value;

use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Loop, Member, Symbolic};
use crate::policy::keys::{child, key_text};

/// The label of the text that a number has as a key.
pub(super) const KEY_TEXT: &str = "key text";

impl Symbolic {
    /// `self[key]`.
    pub(super) fn get(&self, key: &Self, approximation: &Rc<Approximation>) -> Self {
        let free = || -> Self {
            Term::free(Sort::Json, "get", vec![self.identity(), key.identity()], Some(approximation.clone()))
                .into()
        };
        let first_match = |entries: Vec<(Self, Self)>, otherwise: Self| {
            let choose = |rest, (name, value)| Self::either(&key.equals(&name, approximation), value, rest);
            entries.into_iter().rev().fold(otherwise, choose)
        };
        match (self, key) {
            (Self::Either(condition, then, otherwise), _) => {
                Self::either(condition, then.get(key, approximation), otherwise.get(key, approximation))
            }
            (_, Self::Known(Value::Undefined)) => Self::UNDEFINED,
            (Self::Known(holder), Self::Known(key)) => Self::Known(child(holder, key)),
            (Self::Known(Value::Set(_)) | Self::Collection(Kind::Set, _), _) => {
                key.clone().only_if(&self.contains(key, approximation))
            }
            (Self::Known(_) | Self::Array(_), _) => {
                let entries =
                    self.entries(approximation).into_iter().map(|(key, member)| (key, member.value));
                first_match(entries.collect(), Self::UNDEFINED)
            }
            (Self::Object(fields, base), _) => {
                let below = || base.as_ref().map_or(Self::UNDEFINED, |base| base.get(key, approximation));
                if let Some(name) = key.known_text() {
                    return fields.get(name).cloned().unwrap_or_else(below);
                }
                let entry =
                    |(name, value): (&String, &Self)| (Self::Known(name.as_str().into()), value.clone());
                first_match(fields.iter().map(entry).collect(), below())
            }
            (Self::Collection(..), _) => free().only_if(&key.is(Kind::Number)),
            (Self::Term(json), _) if json.sort == Sort::Json => {
                let (index, is_index) = match key.known() {
                    Some(known) => {
                        let index = known.as_u32().ok();
                        (Term::int(index.unwrap_or(0) as usize), index.is_some().into())
                    }
                    None => {
                        let is_whole = key.number().to("is_int", Sort::Bool);
                        (key.number().to("to_int", Sort::Int), key.is(Kind::Number).and(&is_whole))
                    }
                };
                let element = Self::Term(json.child(&index)).only_if(&is_index);
                let found = Self::either(&key.is(Kind::String), json.child(&key.text()).into(), element);
                if json.shape.is_some() {
                    return found;
                }
                // A value that is not part of the input need not be JSON: it may be a set, or have keys that
                // are not strings.
                let is_odd = self.is(Kind::Set).or(&self.is(Kind::Object).and(&key.is(Kind::String).not()));
                Self::either(&is_odd.and(&key.is_defined()), free(), found)
            }
            (Self::Term(_), _) => Self::UNDEFINED,
        }
    }

    pub(super) fn field(&self, name: &str, approximation: &Rc<Approximation>) -> Self {
        self.get(&Self::Known(name.into()), approximation)
    }

    /// `self[key]`, where the number 7 also finds the key "7".
    pub(super) fn get_by_text(&self, key: &Self, approximation: &Rc<Approximation>) -> Self {
        let found = self.get(key, approximation);
        let is_number = key.is(Kind::Number);
        if is_number.is_false() {
            return found;
        }
        let text = match key.known() {
            Some(number) => Self::Known(key_text(number).into()),
            None => {
                Term::free(Sort::String, KEY_TEXT, vec![key.number()], Some(approximation.clone())).into()
            }
        };
        let misses = all([self.is(Kind::Object), is_number, found.is(Kind::Undefined)]);
        Self::either(&misses, self.get(&text, approximation), found)
    }

    /// The keys and members that a loop over this value visits. A value that is not a collection has none.
    pub(super) fn entries(&self, approximation: &Rc<Approximation>) -> Vec<(Self, Member)> {
        let known =
            |key: Value, value: &Value| (Self::Known(key), Member::always(Self::Known(value.clone())));
        let free_key = |sort, place: usize, member: &Member| -> Self {
            let turns = member.loops.iter().map(|turn| turn.variable.clone());
            let args = [self.identity(), Term::int(place)];
            Term::free(sort, "key", args.into_iter().chain(turns).collect(), Some(approximation.clone()))
                .into()
        };
        match self {
            Self::Known(Value::Array(items)) => {
                items.iter().enumerate().map(|(index, item)| known(index.into(), item)).collect()
            }
            Self::Known(Value::Set(items)) => items.iter().map(|item| known(item.clone(), item)).collect(),
            Self::Known(Value::Object(fields)) => {
                fields.iter().map(|(key, value)| known(key.clone(), value)).collect()
            }
            Self::Array(items) => {
                let entry =
                    |(index, item): (usize, &Self)| (Self::Known(index.into()), Member::always(item.clone()));
                items.iter().enumerate().map(entry).collect()
            }
            Self::Object(fields, base) => {
                let name = |name: &String| Self::Known(name.as_str().into());
                let own = fields.iter().map(|(key, value)| {
                    (name(key), Member::always(value.clone()).only_if(&value.is_defined()))
                });
                let inherited =
                    base.iter().flat_map(|base| base.entries(approximation)).map(|(key, member)| {
                        let is_hidden = any(fields.keys().map(|own| key.equals(&name(own), approximation)));
                        (key, member.only_if(&is_hidden.not()))
                    });
                own.chain(inherited).collect()
            }
            Self::Collection(Kind::Set, members) => {
                members.iter().map(Member::renamed).map(|member| (member.value.clone(), member)).collect()
            }
            Self::Collection(_, members) => members
                .iter()
                .map(Member::renamed)
                .enumerate()
                .map(|(place, member)| (free_key(Sort::Int, place, &member), member))
                .collect(),
            Self::Either(condition, then, otherwise) => {
                let case = |value: &Self, condition: Term| {
                    value
                        .entries(approximation)
                        .into_iter()
                        .map(move |(key, member)| (key, member.only_if(&condition)))
                };
                case(then, condition.clone()).chain(case(otherwise, condition.not())).collect()
            }
            Self::Term(json) if json.sort == Sort::Json => {
                let each = |sort| {
                    let variable = Term::variable(sort);
                    let loops = vec![Loop { variable: variable.clone(), collection: json.clone() }];
                    let member = Member { loops, ..Member::always(json.child(&variable).into()) };
                    (Self::Term(variable), member)
                };
                if json.shape.is_none() {
                    let (index, member) = each(Sort::Int);
                    return vec![(
                        Self::either(&self.is(Kind::Array), index, free_key(Sort::Json, 0, &member)),
                        member,
                    )];
                }
                let ways = [(Kind::Array, Sort::Int), (Kind::Object, Sort::String)].into_iter();
                ways.filter(|(kind, _)| !self.is(*kind).is_false()).map(|(_, sort)| each(sort)).collect()
            }
            Self::Known(_) | Self::Term(_) => Vec::new(),
        }
    }

    pub(super) fn members(&self, approximation: &Rc<Approximation>) -> Vec<Member> {
        match self {
            Self::Collection(_, members) => members.iter().map(Member::renamed).collect(),
            _ => self.entries(approximation).into_iter().map(|(_, member)| member).collect(),
        }
    }

    pub(super) fn has_member(&self, approximation: &Rc<Approximation>, test: impl Fn(&Self) -> Term) -> Term {
        any(self.members(approximation).iter().map(|member| member.exists_with(&test(&member.value))))
    }

    /// `needle in self`.
    pub(super) fn contains(&self, needle: &Self, approximation: &Rc<Approximation>) -> Term {
        self.has_member(approximation, |member| needle.equals(member, approximation))
    }

    /// How many members it has, as an `Int`.
    pub(super) fn size(&self, approximation: &Rc<Approximation>) -> Term {
        self.in_each_case(&|value| match value {
            Self::Term(json) if json.sort == Sort::Json => json.to("size", Sort::Int),
            Self::Known(_) | Self::Array(_) | Self::Term(_) => Term::int(value.members(approximation).len()),
            _ => {
                let others =
                    Term::free(Sort::Int, "size", vec![value.identity()], Some(approximation.clone()));
                let some = Term::apply("+", Sort::Int, &[&Term::int(1), &others.to("abs", Sort::Int)]);
                value.has_member(approximation, |_| true.into()).ite(&some, &Term::int(0))
            }
        })
    }
}
