//! The parts of the input that a bundle can read. Converting the rest would cost by the node.

use std::collections::BTreeMap;

use regorus::Value;
use regorus::unstable::{Lexer, Source, Token, TokenKind};

use crate::policy::program::Program;

#[derive(Default, Clone)]
pub(in crate::policy) enum Reads {
    #[default]
    Whole,
    /// Each with its name as the interpreter keeps it.
    Fields(BTreeMap<String, (Value, Reads)>),
}

impl Reads {
    /// Goes by tokens, not by the syntax tree, so that no way of writing `input` can be overlooked.
    pub(super) fn of(program: &Program) -> Self {
        let mut reads = Self::Fields(BTreeMap::new());
        // Guards read the tool's name.
        reads.add(&["tool", "name"]);
        for file in &program.files {
            let Some(tokens) = tokens(&file.module.package.span.source) else { return Self::Whole };
            let mut rest = tokens.as_slice();
            while let Some((first, after)) = rest.split_first() {
                if name(first) == Some("input") {
                    let steps = after.as_chunks().0.iter();
                    let path =
                        steps.map_while(|[dot, field]: &[Token; 2]| name(field).filter(|_| is_dot(dot)));
                    reads.add(&path.collect::<Vec<_>>());
                }
                rest = after;
            }
        }
        reads
    }

    fn add(&mut self, path: &[&str]) {
        match (path.split_first(), self) {
            (None, reads) => *reads = Self::Whole,
            (Some((name, rest)), Self::Fields(fields)) => {
                let unread = || (Value::from(*name), Self::Fields(BTreeMap::new()));
                fields.entry((*name).into()).or_insert_with(unread).1.add(rest);
            }
            (Some(_), Self::Whole) => {}
        }
    }

    /// The parts of `document` that are read, in the interpreter's form.
    pub(in crate::policy) fn convert(&self, document: &serde_json::Value) -> Value {
        match (self, document) {
            (Self::Fields(fields), serde_json::Value::Object(object)) => {
                let read = |(name, (key, reads)): (&String, &(Value, Self))| {
                    Some((key.clone(), reads.convert(object.get(name)?)))
                };
                fields.iter().filter_map(read).collect::<BTreeMap<_, _>>().into()
            }
            (_, serde_json::Value::String(text)) => text.as_str().into(),
            _ => document.clone().into(),
        }
    }
}

fn tokens(source: &Source) -> Option<Vec<Token>> {
    let (mut lexer, mut tokens) = (Lexer::new(source), Vec::new());
    loop {
        match lexer.next_token().ok()? {
            Token(TokenKind::Eof, _) => return Some(tokens),
            token => tokens.push(token),
        }
    }
}

fn name(Token(kind, span): &Token) -> Option<&str> {
    (*kind == TokenKind::Ident).then(|| span.text())
}

fn is_dot(Token(kind, span): &Token) -> bool {
    *kind == TokenKind::Symbol && span.text() == "."
}
