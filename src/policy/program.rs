//! A bundle's parsed modules, and what each name in them refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use regorus::unstable::{Expr, Module, Ref, Rule, RuleHead, Span};

use super::syntax::{constant_path, constant_prefix, head, package_path, rule_name};
use super::{Diagnostic, Source, engine};

/// A path below `data`.
pub(super) type Path = Vec<String>;

pub(super) struct Program {
    pub files: Vec<RegoFile>,
    /// The rules that make up each value or function, by its path.
    definitions: BTreeMap<Path, Vec<RuleAt>>,
}

/// One Rego file.
pub(super) struct RegoFile {
    pub module: Ref<Module>,
    pub package: Path,
    /// Each alias, with the path that it stands for, from `data` or `input` on.
    pub imports: BTreeMap<String, (Vec<String>, Span)>,
    pub is_test: bool,
}

#[derive(Clone)]
pub(super) struct RuleAt {
    pub file: usize,
    /// Its place among the file's rules.
    pub index: usize,
    pub rule: Ref<Rule>,
}

impl Program {
    pub(super) fn parse(sources: &[Source]) -> Result<Self, Vec<Diagnostic>> {
        let modules = engine::parse(sources)?.get_modules().clone();
        let files: Vec<_> = modules
            .into_iter()
            .zip(sources)
            .map(|(module, source)| RegoFile::new(module, source.is_test()))
            .collect();
        let mut definitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, file) in files.iter().enumerate() {
            for (index, rule) in file.module.policy.iter().enumerate() {
                definitions.entry(file.path_of(rule)).or_default().push(RuleAt {
                    file: number,
                    index,
                    rule: rule.clone(),
                });
            }
        }
        Ok(Self { files, definitions })
    }

    pub(super) fn rules(&self, path: &[String]) -> &[RuleAt] {
        self.definitions.get(path).map_or(&[], Vec::as_slice)
    }

    /// The definitions at and below `prefix`.
    pub(super) fn under<'a>(
        &'a self,
        prefix: &'a [String],
    ) -> impl Iterator<Item = (&'a Path, &'a Vec<RuleAt>)> {
        self.definitions
            .range::<[String], _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(path, _)| path.starts_with(prefix))
    }

    /// The names of the rules and packages directly below `prefix`.
    pub(super) fn children<'a>(&'a self, prefix: &'a [String]) -> BTreeSet<&'a str> {
        self.under(prefix).filter_map(|(path, _)| path.get(prefix.len())).map(String::as_str).collect()
    }

    /// What `name` stands for in `file`, from `data` or `input` on, unless it is a local variable.
    pub(super) fn resolve(&self, file: &RegoFile, name: &str) -> Option<Vec<String>> {
        if ["data", "input"].contains(&name) {
            return Some(vec![name.into()]);
        }
        let own = [file.package.as_slice(), &[name.into()]].concat();
        let is_rule = self
            .under(&own)
            .flat_map(|(_, rules)| rules)
            .any(|at| self.files.get(at.file).is_some_and(|other| other.package == file.package));
        file.imports
            .get(name)
            .map(|(path, _)| path.clone())
            .or_else(|| is_rule.then(|| [&["data".into()], own.as_slice()].concat()))
    }

    /// The path of the function that `callee` names in `file`, if it is one of the bundle's own.
    pub(super) fn function(&self, file: &RegoFile, callee: &Expr) -> Option<Path> {
        let written = constant_path(callee)?;
        let (first, rest) = written.split_first()?;
        let path = [self.resolve(file, first)?.get(1..)?, rest].concat();
        self.rules(&path).iter().any(|at| parameters(&at.rule).is_some()).then_some(path)
    }
}

impl RegoFile {
    fn new(module: Ref<Module>, is_test: bool) -> Self {
        let import = |import: &regorus::unstable::Import| {
            let path = constant_path(&import.refr)
                .filter(|path| path.first().is_some_and(|root| root == "data" || root == "input"))?;
            let alias =
                import.r#as.as_ref().map(|alias| alias.text().to_owned()).or_else(|| path.last().cloned())?;
            Some((alias, (path, import.refr.span().clone())))
        };
        Self {
            package: package_path(&module),
            imports: module.imports.iter().filter_map(import).collect(),
            module,
            is_test,
        }
    }

    pub(super) fn path_of(&self, rule: &Rule) -> Path {
        [self.package.clone(), constant_prefix(head(rule))].concat()
    }

    /// Whether `rule` is there only for `policy test`.
    pub(super) fn is_for_tests(&self, rule: &Rule) -> bool {
        self.is_test || rule_name(rule).starts_with("test_")
    }
}

/// A function's parameters, or `None` for any other rule.
pub(super) fn parameters(rule: &Rule) -> Option<&[Ref<Expr>]> {
    match rule {
        Rule::Spec { head: RuleHead::Func { args, .. }, .. } => Some(args),
        Rule::Default { args, .. } if !args.is_empty() => Some(args),
        _ => None,
    }
}

/// How findings, records and people name a rule.
pub(super) fn rule_id(rule: &Rule) -> String {
    format!("{}:{}", rule.span().source.file(), rule.span().line)
}
