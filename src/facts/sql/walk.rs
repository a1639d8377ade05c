//! Walks a statement's tree for the tables that it touches and the functions that it calls.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{
    AlterTable, BinaryOperator, CascadeOption, CreateIndex, CreateTable, CreateView, Delete, Expr, FromTable,
    Ident, ObjectName, ObjectType, OutputClause, Query, Select, SelectInto, SetExpr, Statement, TableFactor,
    TableObject, TableWithJoins, Update, UpdateTableFromKind, Visit, Visitor, visit_expressions,
};

use super::{Dialect, Effect, StatementFacts};

const CONTINUE: ControlFlow<()> = ControlFlow::Continue(());

/// If `harmless` is set, the statement itself has no effect, and only what is nested in it can have one.
pub(super) fn facts(dialect: Dialect, statement: &Statement, harmless: bool) -> StatementFacts {
    let mut walk = Walk {
        dialect,
        harmless,
        facts: StatementFacts::default(),
        scopes: Vec::new(),
        targets: HashSet::new(),
        writes_all: false,
    };
    walk.facts.reach.tables_known = true;
    let _ = statement.visit(&mut walk);
    let reach = &mut walk.facts.reach;
    if walk.writes_all {
        reach.tables_written.extend(reach.tables_read.iter().cloned());
    }
    walk.facts
}

struct Walk {
    dialect: Dialect,
    harmless: bool,
    facts: StatementFacts,
    /// One for each query that is being walked, outermost first.
    scopes: Vec<Scope>,
    /// The nodes in the tree that name a function or a table that is written, and so are not reads.
    targets: HashSet<*const ObjectName>,
    /// Whether it writes through a subquery, so that any table that it reads may be written.
    writes_all: bool,
}

/// The names that a `WITH` defines. Inside its own definition, a name may still mean the real table.
struct Scope {
    names: Vec<(String, *const Query)>,
    defined: usize,
    recursive: bool,
}

impl Walk {
    fn part(&self, part: &Ident) -> String {
        self.dialect.fold(&part.value, part.quote_style.is_some())
    }

    fn name(&self, name: &ObjectName) -> String {
        let parts = name
            .0
            .iter()
            .map(|part| part.as_ident().map_or_else(|| part.to_string(), |part| self.part(part)));
        parts.collect::<Vec<_>>().join(".")
    }

    fn is_defined(&self, name: &str) -> bool {
        self.scopes.iter().any(|scope| {
            scope
                .names
                .iter()
                .take(scope.defined + usize::from(scope.recursive))
                .any(|(known, _)| known == name)
        })
    }

    fn call(&mut self, name: &ObjectName) {
        let name = self.name(name);
        self.facts.reach.functions.insert(if self.dialect == Dialect::MySql {
            name.to_ascii_lowercase()
        } else {
            name
        });
    }

    fn write(&mut self, target: &ObjectName) {
        let name = self.name(target);
        self.targets.insert(target);
        self.facts.effects.insert(Effect::Write);
        let through_with = matches!(self.dialect, Dialect::TSql | Dialect::MySql) && self.is_defined(&name);
        self.writes_all |= through_with;
        self.facts.reach.tables_written.extend((!through_with).then_some(name));
    }

    fn write_factor(&mut self, factor: &TableFactor) {
        self.facts.effects.insert(Effect::Write);
        match factor {
            TableFactor::Table { name, .. } => self.write(name),
            _ => self.writes_all = true,
        }
    }

    /// In MySQL and T-SQL the target may be the alias of one of `sources`.
    fn write_among(&mut self, target: &ObjectName, sources: &[&TableFactor]) {
        let name = self.name(target);
        let aliased = sources.iter().find(|source| match source {
            TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => {
                alias.as_ref().is_some_and(|alias| self.part(&alias.name) == name)
            }
            _ => false,
        });
        self.writes_all |= sources.iter().any(|source| matches!(source, TableFactor::NestedJoin { .. }));
        match aliased.filter(|_| matches!(self.dialect, Dialect::TSql | Dialect::MySql)) {
            Some(source) => {
                self.targets.insert(target);
                self.write_factor(source);
            }
            None => self.write(target),
        }
    }

    fn write_each(&mut self, targets: &[TableWithJoins], sources: &[&TableFactor]) {
        for target in factors(targets) {
            match target {
                TableFactor::Table { name, alias: None, .. } => self.write_among(name, sources),
                other => self.write_factor(other),
            }
        }
    }

    fn update(&mut self, update: &Update) {
        let sources = match &update.from {
            Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) => factors(from),
            None => Vec::new(),
        };
        self.write_each(std::slice::from_ref(&update.table), &sources);
        self.facts.reach.write_without_where |= !update.selection.as_ref().is_some_and(narrows);
        self.output(update.output.as_ref());
    }

    fn delete(&mut self, delete: &Delete) {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        if delete.tables.is_empty() {
            self.write_each(from, &factors(delete.using.as_deref().unwrap_or_default()));
        }
        for target in &delete.tables {
            self.write_among(target, &factors(from));
        }
        self.facts.reach.write_without_where |= !delete.selection.as_ref().is_some_and(narrows);
        self.output(delete.output.as_ref());
    }

    fn output(&mut self, output: Option<&OutputClause>) {
        if let Some(OutputClause::Output { into_table: Some(into), .. }) = output {
            self.write_into(into);
        }
    }

    fn write_into(&mut self, into: &SelectInto) {
        self.facts.effects.insert(Effect::Write);
        for target in &into.targets {
            let name = match target {
                Expr::Identifier(name) => self.part(name),
                Expr::CompoundIdentifier(parts) => {
                    parts.iter().map(|part| self.part(part)).collect::<Vec<_>>().join(".")
                }
                other => other.to_string(),
            };
            self.facts.reach.tables_written.insert(name);
        }
    }

    fn other(&mut self) {
        self.facts.effects.insert(Effect::Other);
        self.facts.reach.tables_known = false;
    }
}

fn factors(tables: &[TableWithJoins]) -> Vec<&TableFactor> {
    let mut found = Vec::new();
    for table in tables {
        found.push(&table.relation);
        found.extend(table.joins.iter().map(|join| &join.relation));
    }
    found
}

/// Whether `condition` depends on a column. False for a condition such as `1 = 1` or `id = 7 OR true`.
fn narrows(condition: &Expr) -> bool {
    match condition {
        Expr::Nested(inner) => narrows(inner),
        Expr::BinaryOp { left, op: BinaryOperator::Or, right } => narrows(left) && narrows(right),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => narrows(left) || narrows(right),
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if left == right => false,
        _ => visit_expressions(condition, |part| match part {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
            _ => CONTINUE,
        })
        .is_break(),
    }
}

impl Visitor for Walk {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        match statement {
            _ if std::mem::take(&mut self.harmless) => {}
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::ShowCharset(_)
            | Statement::ShowCollation { .. }
            | Statement::ShowColumns { .. }
            | Statement::ShowCreate { .. }
            | Statement::ShowDatabases { .. }
            | Statement::ShowProcessList { .. }
            | Statement::ShowSchemas { .. }
            | Statement::ShowStatus { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowVariable { .. }
            | Statement::ShowVariables { .. } => {
                // T-SQL has only queries. It takes any other word at the start for a procedure to run.
                if self.dialect == Dialect::TSql && !matches!(statement, Statement::Query(_)) {
                    self.other();
                }
            }
            Statement::Insert(insert) => {
                match &insert.table {
                    TableObject::TableName(name) => self.write(name),
                    _ => self.other(),
                }
                self.output(insert.output.as_ref());
            }
            Statement::Update(update) => self.update(update),
            Statement::Delete(delete) => self.delete(delete),
            Statement::Merge(merge) => {
                self.write_factor(&merge.table);
                self.facts.reach.write_without_where |= !narrows(&merge.on);
                self.output(merge.output.as_ref());
            }
            Statement::Truncate(truncate) => {
                truncate.table_names.iter().for_each(|table| self.write(&table.name));
                self.facts.reach.write_without_where = true;
                self.facts.reach.tables_known &= truncate.cascade != Some(CascadeOption::Cascade);
            }
            Statement::Drop { object_type: ObjectType::Table | ObjectType::View, names, .. } => {
                names.iter().for_each(|name| self.write(name));
                self.other();
            }
            Statement::CreateTable(CreateTable { name, .. })
            | Statement::CreateView(CreateView { name, .. })
            | Statement::CreateIndex(CreateIndex { table_name: name, .. })
            | Statement::AlterTable(AlterTable { name, .. }) => {
                self.write(name);
                self.other();
            }
            _ => self.other(),
        }
        CONTINUE
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.facts.effects.extend((!query.locks.is_empty()).then_some(Effect::Lock));
        let definitions = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = definitions.map(|cte| (self.part(&cte.alias.name), &raw const *cte.query)).collect();
        let recursive = matches!(self.dialect, Dialect::Sqlite | Dialect::TSql)
            || query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope { names, defined: 0, recursive });
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Table(table) => {
                    let parts = table.schema_name.iter().chain(&table.table_name).cloned();
                    self.pre_visit_relation(&ObjectName::from(parts.collect::<Vec<_>>()))?;
                }
                _ => {}
            }
        }
        CONTINUE
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(scope) = self.scopes.last_mut()
            && scope.names.get(scope.defined).is_some_and(|(_, next)| std::ptr::eq(*next, query))
        {
            scope.defined += 1;
        }
        CONTINUE
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        select.into.iter().for_each(|into| self.write_into(into));
        CONTINUE
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } = factor {
            self.call(name);
            self.targets.insert(name);
        }
        CONTINUE
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<()> {
        let name = self.name(relation);
        let is_dual = self.dialect == Dialect::MySql && relation.to_string().eq_ignore_ascii_case("dual");
        if !self.targets.contains(&std::ptr::from_ref(relation)) && !self.is_defined(&name) && !is_dual {
            // A pragma can be run by selecting from it.
            if self.dialect == Dialect::Sqlite
                && name.rsplit('.').next().is_some_and(|last| last.starts_with("pragma_"))
            {
                self.call(relation);
            } else {
                self.facts.reach.tables_read.insert(name);
            }
        }
        CONTINUE
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr {
            self.call(&function.name);
        }
        CONTINUE
    }
}
