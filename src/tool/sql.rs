//! What the SQL tools share: where the statement comes from, what its placeholders stand for, and
//! how its rows become a result.

use serde_json::{Map, Value, json};

use crate::contract::ToolError;
use crate::contract::limits::{MOST_SQL_ROWS, SQL_ROWS, SQL_ROWS_BYTES};
use crate::gate::Dispatch;

#[derive(Debug, Clone)]
pub(super) enum SqlSource {
    Fixed(String),
    Argument(String),
}

impl SqlSource {
    pub(super) fn sql<'a>(&'a self, dispatch: &'a Dispatch) -> Result<&'a str, ToolError> {
        match self {
            Self::Fixed(sql) => Ok(sql),
            Self::Argument(name) => dispatch
                .args
                .get(name)
                .and_then(Value::as_str)
                .ok_or_else(|| ToolError::did_not_happen(format!("`{name}` must be a string of SQL"))),
        }
    }
}

pub(super) enum Placeholder {
    Argument(String),
    Principal,
    Tenant,
    IdempotencyKey,
}

impl Placeholder {
    pub(super) fn parse(name: &str) -> Result<Self, ToolError> {
        match (name, name.strip_prefix(':')) {
            ("@principal", _) => Ok(Self::Principal),
            ("@tenant", _) => Ok(Self::Tenant),
            ("@idempotency_key", _) => Ok(Self::IdempotencyKey),
            (_, Some(argument)) => Ok(Self::Argument(argument.into())),
            _ => Err(unbound(name)),
        }
    }

    pub(super) fn value(&self, dispatch: &Dispatch) -> Value {
        match self {
            Self::Argument(name) => dispatch.args.get(name).cloned().unwrap_or_default(),
            Self::Principal => dispatch.principal.id.as_str().into(),
            Self::Tenant => dispatch.principal.tenant.as_str().into(),
            Self::IdempotencyKey => dispatch.idempotency_key.as_str().into(),
        }
    }
}

pub(super) fn unbound(name: &str) -> ToolError {
    ToolError::did_not_happen(format!(
        "nothing is bound to `{name}`; use `:argument`, `@principal`, `@tenant` or `@idempotency_key`"
    ))
}

/// How many rows a result may have.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    max_rows: usize,
    one_row: bool,
}

impl Shape {
    pub(super) const DEFAULT: Self = Self { max_rows: SQL_ROWS, one_row: false };

    pub(super) fn max_rows(self, max_rows: usize) -> Self {
        Self { max_rows: max_rows.clamp(1, MOST_SQL_ROWS), ..self }
    }

    pub(super) fn one_row(self, one_row: bool) -> Self {
        Self { one_row, ..self }
    }

    /// The suffix for a tool's target. It is empty for the defaults, so that existing approvals stay valid.
    pub(super) fn target(self) -> String {
        match self {
            Self { one_row: true, .. } => " (one row)".into(),
            Self { max_rows: SQL_ROWS, .. } => String::new(),
            Self { max_rows, .. } => format!(" (at most {max_rows} rows)"),
        }
    }

    /// The result of a statement that has no result columns.
    pub(super) fn changed(self, count: u64) -> Result<Value, ToolError> {
        match self.one_row {
            true => Err(ToolError::did_not_happen(
                "`one_row` needs a statement that returns a row; use SELECT, or add RETURNING",
            )),
            false => Ok(json!({"changed": count})),
        }
    }
}

/// A result that is being collected.
pub(super) struct Rows {
    shape: Shape,
    columns: Vec<String>,
    rows: Vec<Map<String, Value>>,
    bytes: usize,
    truncated: bool,
}

impl Rows {
    pub(super) fn new<'a>(shape: Shape, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { shape, columns: distinct(columns), rows: Vec::new(), bytes: 0, truncated: false }
    }

    /// How many more rows would fit.
    pub(super) fn room(&self) -> usize {
        let most = if self.shape.one_row { 1 } else { self.shape.max_rows };
        most.saturating_sub(self.rows.len())
    }

    /// Adds a row if it fits, and returns whether it did. `cell` reads the row's value at a column index.
    pub(super) fn push(
        &mut self,
        mut cell: impl FnMut(usize) -> Result<Value, ToolError>,
    ) -> Result<bool, ToolError> {
        if self.room() == 0 {
            self.cut();
            return Ok(false);
        }
        let mut cells = Map::new();
        // Check the size after each cell, since one row can hold gigabytes.
        for (index, name) in self.columns.iter().enumerate() {
            let cell = cell(index)?;
            self.bytes += name.len() + cell.to_string().len() + r#""":,"#.len();
            if self.bytes > SQL_ROWS_BYTES {
                self.cut();
                return Ok(false);
            }
            cells.insert(name.clone(), cell);
        }
        self.rows.push(cells);
        Ok(true)
    }

    /// Notes that there was a row which did not fit.
    pub(super) fn cut(&mut self) {
        self.truncated = true;
    }

    pub(super) fn finish(mut self) -> Result<Value, ToolError> {
        if !self.shape.one_row {
            return Ok(json!({"rows": self.rows, "truncated": self.truncated}));
        }
        let problem = match (self.rows.pop(), self.truncated) {
            (Some(row), false) => return Ok(row.into()),
            (Some(_), true) => "the statement gave several rows, and must give exactly one".into(),
            (None, false) => "the statement gave no row, and must give exactly one".into(),
            (None, true) => format!("the row is larger than {SQL_ROWS_BYTES} bytes; select less of it"),
        };
        Err(ToolError::did_not_happen(problem))
    }
}

/// Makes column names unique by appending `_`. A join can repeat a name, and a JSON object cannot.
fn distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut columns = Vec::new();
    for name in names {
        let mut column = name.to_owned();
        while columns.contains(&column) {
            column.push('_');
        }
        columns.push(column);
    }
    columns
}
