//! What each rule's text can refer to. It goes by tokens, not by the syntax tree, so it may find
//! too much, but no way of writing a reference can be overlooked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use regorus::unstable::{Lexer, Rule, Source, Token, TokenKind};

use super::Reads;
use crate::policy::program::{Path, Program, RegoFile, RuleAt};

pub(super) struct Mentions {
    /// For each file, the references before its first rule, and then the references of each rule.
    files: Vec<Vec<Mentioned>>,
    package_of: Vec<Path>,
    /// The files of each package.
    packages: BTreeMap<Path, Vec<usize>>,
}

/// Paths below `input`, and below `data`.
#[derive(Default, Clone)]
struct Mentioned {
    input: BTreeSet<Path>,
    data: BTreeSet<Path>,
}

impl Mentions {
    /// `None` if a file is too much for the lexer's own limits.
    pub(super) fn of(program: &Program) -> Option<Self> {
        let mut packages: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, file) in program.files.iter().enumerate() {
            packages.entry(file.package.clone()).or_default().push(number);
        }
        let files = program.files.iter().map(|file| in_file(program, file)).collect::<Option<_>>()?;
        let package_of = program.files.iter().map(|file| file.package.clone()).collect();
        Some(Self { files, package_of, packages })
    }

    /// The input that a rule can read, itself or through other rules.
    pub(super) fn reads(&self, program: &Program, at: &RuleAt) -> Option<Reads> {
        let mut reads = Reads::by_guards();
        let mut seen = BTreeSet::new();
        let mut pending = vec![at];
        while let Some(at) = pending.pop() {
            let mentioned = self.files.get(at.file)?.get(at.index + 1)?;
            mentioned.input.iter().for_each(|path| reads.add(path));
            for path in mentioned.data.iter().filter(|path| seen.insert(*path)) {
                // The interpreter evaluates all the rules below the longest prefix of the path that has any.
                let starts = above(path).chain([path.as_slice()]);
                let nearest = starts.filter(|start| program.under(start).next().is_some()).last();
                let below = nearest.into_iter().flat_map(|start| program.under(start));
                pending.extend(above(path).flat_map(|start| program.rules(start)));
                pending.extend(below.flat_map(|(_, rules)| rules));
            }
        }
        Some(reads)
    }

    /// The files of `package`, and all that they need.
    pub(super) fn files(&self, package: &Path) -> BTreeSet<usize> {
        let mut needed = BTreeSet::new();
        let mut pending = self.packages.get(package).cloned().unwrap_or_default();
        while let Some(file) = pending.pop() {
            if !needed.insert(file) {
                continue;
            }
            pending.extend(
                self.package_of.get(file).and_then(|own| self.packages.get(own)).into_iter().flatten(),
            );
            let paths: BTreeSet<_> =
                self.files.get(file).into_iter().flatten().flat_map(|all| &all.data).collect();
            for path in paths {
                let below =
                    self.packages.range::<[String], _>((Bound::Included(&path[..]), Bound::Unbounded));
                let below =
                    below.take_while(|(package, _)| package.starts_with(path)).map(|(_, files)| files);
                pending
                    .extend(above(path).filter_map(|above| self.packages.get(above)).chain(below).flatten());
            }
        }
        needed
    }
}

fn above(path: &[String]) -> impl Iterator<Item = &[String]> {
    (1..path.len()).filter_map(|length| path.get(..length))
}

fn in_file(program: &Program, file: &RegoFile) -> Option<Vec<Mentioned>> {
    let tokens = tokens(&file.module.package.span.source)?;
    let rules = &file.module.policy;
    let mut all = vec![Mentioned::default(); rules.len() + 1];
    for (position, token) in tokens.iter().enumerate() {
        let part = rules.partition_point(|rule| rule.span().start <= token.1.start);
        // A rule's own name is not a reference. A default's name is one, since a default depends on the other
        // rules.
        let is_head = part
            .checked_sub(1)
            .and_then(|index| rules.get(index))
            .is_some_and(|rule| matches!(**rule, Rule::Spec { .. }) && rule.span().start == token.1.start);
        let is_field = position.checked_sub(1).and_then(|before| tokens.get(before)).is_some_and(is_dot);
        let Some(root) = name(token).filter(|_| !is_head && !is_field) else { continue };
        let steps = tokens.get(position + 1..)?.as_chunks().0.iter();
        let fields = steps.map_while(|[dot, field]: &[Token; 2]| name(field).filter(|_| is_dot(dot)));
        let fields: Path = fields.map(String::from).collect();
        let mentioned = all.get_mut(part)?;

        let own = [file.package.as_slice(), &[root.into()]].concat();
        if program.under(&own).next().is_some() {
            mentioned.data.insert([own, fields.clone()].concat());
        }
        let imported = file.imports.get(root).and_then(|(path, _)| path.split_first());
        for (root, start) in
            imported.map(|(root, start)| (root.as_str(), start)).into_iter().chain([(root, &[][..])])
        {
            match root {
                "input" => mentioned.input.insert([start, &fields].concat()),
                "data" => mentioned.data.insert([start, &fields].concat()),
                _ => false,
            };
        }
    }
    Some(all)
}

fn tokens(source: &Source) -> Option<Vec<Token>> {
    let mut lexer = Lexer::new(source);
    let mut tokens = Vec::new();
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
