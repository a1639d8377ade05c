//! Walks lists, pipelines and control flow, tracking what is known of the shell's state at each point.

use std::collections::BTreeSet;
use std::path::PathBuf;

use brush_parser::ast::{self, AndOr, Command, CompoundCommand, ExtendedTestExpr};

use super::source::{self, HereDocuments};
use super::state::State;
use super::word::Word;
use super::{Access, ShellFacts, ambiguity};
use crate::facts::glob::MAX_ENTRIES;
use crate::facts::workspace::Site;

/// How deeply substitutions, wrappers and blocks may nest.
const MAX_DEPTH: usize = 32;
/// How many commands are visited, counting each iteration of a loop.
const MAX_STEPS: usize = 2048;

/// What is known to come down a pipe, or out of a substitution.
#[derive(Clone, Default)]
pub(super) enum Stream {
    #[default]
    Unknown,
    Text(String),
    /// The names of files that a search has found.
    Names(Vec<Word>),
}

pub(super) struct Walk<'a> {
    pub site: &'a Site,
    pub facts: ShellFacts,
    /// The state if the last command succeeded.
    pub state: State,
    /// The state if the last command failed. `None` if it cannot have failed.
    pub failed: Option<State>,
    /// The states at each `break` and `continue`.
    pub jumps: Vec<State>,
    /// A command's input before it is walked, and its output afterwards.
    pub stream: Stream,
    pub documents: HereDocuments,
    pub entries_left: usize,
    pub touched: BTreeSet<(Access, PathBuf)>,
    depth: usize,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub(super) fn through(site: &'a Site, line: &str) -> ShellFacts {
        let attempt = |script: &str, documents| {
            let mut walk = Self {
                site,
                facts: ShellFacts { known: true, ..ShellFacts::default() },
                state: State { folders: [site.folder.clone()].into(), ..State::default() },
                failed: None,
                jumps: Vec::new(),
                stream: Stream::Unknown,
                documents,
                entries_left: MAX_ENTRIES,
                touched: BTreeSet::new(),
                depth: 0,
                steps: 0,
            };
            walk.touch(&Word::plain("."), Access::List);
            walk.facts.parsed = walk.script(script);
            walk.documents.all_confirmed().then_some(walk.facts)
        };
        let mut documents = HereDocuments::default();
        let lifted = documents.take_from(line).and_then(|script| attempt(&script, documents));
        lifted.or_else(|| attempt(line, HereDocuments::default())).unwrap_or_default()
    }

    /// Notes that the line may do more than the facts say.
    pub(super) fn mark_unknown(&mut self) {
        self.facts.known = false;
    }

    /// Goes one level deeper, if the limits allow.
    pub(super) fn nested(&mut self, work: impl FnOnce(&mut Self)) {
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.steps > MAX_STEPS {
            return self.mark_unknown();
        }
        self.depth += 1;
        work(self);
        self.depth -= 1;
    }

    /// Walks `work` as if in a child process, whose changes to the folder and the variables are then
    /// discarded.
    pub(super) fn in_subshell(&mut self, work: impl FnOnce(&mut Self)) {
        let before = self.state.clone();
        work(self);
        (self.state, self.failed) = (before.clone(), Some(before));
    }

    /// Walks `script`, and returns whether it parsed.
    pub(super) fn script(&mut self, script: &str) -> bool {
        let Some(program) = source::parse(script) else {
            self.mark_unknown();
            self.stream = Stream::Unknown;
            return false;
        };
        self.facts.known &= !ambiguity::script(script, self.state.foreign);
        let items = program.complete_commands.into_iter().flat_map(|list| list.0).collect();
        self.list(&ast::CompoundList(items));
        true
    }

    pub(super) fn inner_script(&mut self, script: &str) {
        self.nested(|walk| _ = walk.script(script));
    }

    /// Merges the states after success and failure, for code that runs in either case.
    pub(super) fn merge_failed_state(&mut self) {
        if let Some(failed) = self.failed.take() {
            self.state.merge(&failed);
        }
    }

    pub(super) fn list(&mut self, list: &ast::CompoundList) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            self.stream = Stream::Unknown;
            match separator {
                ast::SeparatorOperator::Async => self.in_subshell(|walk| walk.chain(chain)),
                ast::SeparatorOperator::Sequence => self.chain(chain),
            }
            self.merge_failed_state();
        }
        if !matches!(list.0.as_slice(), [only] if only.0.additional.is_empty()) {
            self.stream = Stream::Unknown;
        }
        self.failed = Some(self.state.clone());
    }

    fn chain(&mut self, chain: &ast::AndOrList) {
        self.pipeline(&chain.first);
        for link in &chain.additional {
            self.stream = Stream::Unknown;
            let failed = self.failed.take();
            match link {
                AndOr::And(next) => {
                    self.pipeline(next);
                    if let Some(earlier) = failed {
                        self.failed.get_or_insert_with(|| earlier.clone()).merge(&earlier);
                    }
                }
                AndOr::Or(next) => {
                    let succeeded = self.state.clone();
                    self.state = failed.unwrap_or_else(|| succeeded.clone());
                    self.pipeline(next);
                    self.state.merge(&succeeded);
                }
            }
        }
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) {
        let Some((last, first)) = pipeline.seq.split_last() else { return };
        let before = self.state.clone();
        first.iter().for_each(|command| self.in_subshell(|walk| walk.command(command)));
        self.command(last);
        if !first.is_empty() || pipeline.bang {
            // Only some shells keep the changes that the last command of a pipeline makes.
            self.merge_failed_state();
            self.state.merge(&before);
            self.failed = Some(self.state.clone());
        }
    }

    fn command(&mut self, command: &Command) {
        self.nested(|walk| {
            let redirect = |walk: &mut Self, list: &Option<ast::RedirectList>| {
                list.iter().flat_map(|list| &list.0).for_each(|one| drop(walk.redirect(one)));
            };
            match command {
                Command::Simple(simple) => return walk.simple(simple),
                Command::Compound(compound, list) => {
                    redirect(walk, list);
                    // If a redirection fails, none of the compound command runs.
                    let skipped = list.as_ref().map(|_| walk.state.clone());
                    walk.compound(compound);
                    skipped.iter().for_each(|before| walk.state.merge(before));
                }
                Command::ExtendedTest(test, list) => {
                    redirect(walk, list);
                    walk.test(&test.expr);
                }
                Command::Function(function) => {
                    // After a function is defined, a name may no longer mean the program.
                    walk.mark_unknown();
                    redirect(walk, &function.body.1);
                    walk.in_subshell(|walk| walk.compound(&function.body.0));
                }
            }
            walk.merge_failed_state();
            (walk.stream, walk.failed) = (Stream::Unknown, Some(walk.state.clone()));
        });
    }

    /// Walks a list that may be skipped, or left early.
    fn optional_list(&mut self, list: &ast::CompoundList) {
        let before = self.state.clone();
        self.list(list);
        self.state.merge(&before);
        self.jumps.iter().for_each(|jump| self.state.merge(jump));
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.in_subshell(|walk| walk.list(&subshell.list)),
            CompoundCommand::Coprocess(coprocess) => {
                // A coprocess sets variables, and opens file descriptors to the command that it runs.
                self.mark_unknown();
                self.in_subshell(|walk| walk.command(&coprocess.body));
            }
            CompoundCommand::Arithmetic(sum) => {
                // The parser also takes nested subshells, `( (…) )`, for an arithmetic command.
                self.mark_unknown();
                self.arithmetic(&sum.expr.value);
            }
            CompoundCommand::ArithmeticForClause(each) => {
                self.mark_unknown();
                let sums = [&each.initializer, &each.condition, &each.updater];
                sums.into_iter().flatten().for_each(|sum| self.arithmetic(&sum.value));
                self.optional_list(&each.body.list);
            }
            CompoundCommand::ForClause(each) => {
                let mut values: Vec<_> =
                    each.values.iter().flatten().flat_map(|value| self.expand(&value.value)).collect();
                if values.is_empty() || values.iter().any(|value| !value.is_certain()) {
                    // The number of iterations is unknown. A second iteration shows whether the first changed
                    // the state.
                    values.extend([Word::unknown(""), Word::unknown("")]);
                }
                for value in &values {
                    self.nested(|walk| {
                        walk.assign_alone(&each.variable_name, value);
                        walk.optional_list(&each.body.list);
                    });
                }
            }
            CompoundCommand::WhileClause(looped) | CompoundCommand::UntilClause(looped) => {
                let turn = |walk: &mut Self| {
                    walk.list(&looped.0);
                    walk.optional_list(&looped.1.list);
                    walk.state.clone()
                };
                if turn(self) != turn(self) {
                    self.mark_unknown();
                }
            }
            CompoundCommand::IfClause(choice) => {
                self.list(&choice.condition);
                let mut untaken = self.state.clone();
                let mut ends = Vec::new();
                self.list(&choice.then);
                for other in choice.elses.iter().flatten() {
                    ends.push(std::mem::replace(&mut self.state, untaken));
                    other.condition.iter().for_each(|condition| self.list(condition));
                    untaken = self.state.clone();
                    self.list(&other.body);
                }
                ends.iter().chain([&untaken]).for_each(|end| self.state.merge(end));
            }
            CompoundCommand::CaseClause(choice) => {
                self.expand_unsplit(&choice.value.value);
                for case in &choice.cases {
                    case.patterns.iter().for_each(|pattern| drop(self.expand_unsplit(&pattern.value)));
                    case.cmd.iter().for_each(|list| self.optional_list(list));
                }
            }
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        use ast::{BinaryPredicate as Is, UnaryPredicate as Has};
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.test(left);
                self.test(right);
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => self.test(inner),
            ExtendedTestExpr::UnaryTest(predicate, word) => {
                self.expand_unsplit(&word.value);
                // These tests evaluate an array index in the variable name that they are given.
                if matches!(predicate, Has::ShellVariableIsSetAndAssigned | Has::ShellVariableIsSetAndNameRef)
                {
                    self.mark_unknown();
                }
            }
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                let numeric = matches!(
                    predicate,
                    Is::ArithmeticEqualTo
                        | Is::ArithmeticNotEqualTo
                        | Is::ArithmeticLessThan
                        | Is::ArithmeticLessThanOrEqualTo
                        | Is::ArithmeticGreaterThan
                        | Is::ArithmeticGreaterThanOrEqualTo
                );
                for word in [left, right] {
                    let word = self.expand_unsplit(&word.value);
                    if numeric
                        && word.text.parse::<i64>().is_err()
                        && (word.text != "$?" || word.is_certain())
                    {
                        self.mark_unknown();
                    }
                }
            }
        }
    }
}
