//! A problem in a policy file, shown with its line and a caret.

use std::fmt;

use regorus::unstable::Span;
use serde::Serialize;

use super::Source;
use crate::contract::Error;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Diagnostic {
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub message: String,
    pub severity: Severity,
    #[serde(skip)]
    source_line: String,
    #[serde(skip)]
    width: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    /// The policies do not load.
    Error,
    Warning,
}

impl Diagnostic {
    pub(super) fn at(span: &Span, message: impl Into<String>) -> Self {
        let text = span.source.contents();
        let (before, after) = text.split_at_checked(span.start as usize).unwrap_or((text, ""));
        let lead = before.rsplit('\n').next().unwrap_or_default();
        Self {
            file: span.source.file().clone(),
            line: before.matches('\n').count() as u32 + 1,
            column: lead.chars().count() as u32 + 1,
            message: message.into(),
            severity: Severity::Error,
            source_line: format!("{lead}{}", after.lines().next().unwrap_or_default()),
            width: span.text().lines().next().map_or(1, |line| line.chars().count()),
        }
    }

    pub(crate) fn warning_about_file(file: String, message: &str) -> Self {
        let message = message.into();
        let source_line = String::new();
        Self { file, line: 0, column: 0, message, severity: Severity::Warning, source_line, width: 0 }
    }

    /// Recovers the place and the cause from an error that regorus has already laid out as text.
    pub(super) fn from_engine(file: &str, error: &impl fmt::Display) -> Self {
        let text = error.to_string();
        let mut lines = text.lines().skip_while(|line| !line.starts_with("--> "));
        let mut place = lines.next().unwrap_or_default().trim_start_matches("--> ").rsplitn(3, ':');
        let mut number = || place.next().and_then(|part| part.parse().ok()).unwrap_or(0);
        let (column, line) = (number(), number());
        let source_line = lines.nth(1).and_then(|line| line.split_once("| ")).map_or("", |(_, code)| code);
        let message = text.rsplit_once("\nerror: ").map_or(text.as_str(), |(_, cause)| cause);
        Self {
            file: place.next().unwrap_or(file).into(),
            line,
            column,
            message: message.trim().split("\n--> ").next().unwrap_or_default().into(),
            severity: Severity::Error,
            source_line: source_line.replace('\t', "    "),
            width: 1,
        }
    }

    /// Says what to do about the syntax errors that newcomers meet most.
    pub(super) fn with_remedy(self) -> Self {
        let message = if self.message.contains("Missing package declaration") {
            "a Rego file starts with its package, such as `package seamgate.before_tool.rules`".into()
        } else if self.message == "invalid character" && self.source_line.contains(['“', '”', '‘', '’'])
        {
            "invalid character; Rego takes only straight quotes (\")".into()
        } else {
            self.message
        };
        Self { message, ..self }
    }

    pub(super) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub(crate) fn is_warning(&self) -> bool {
        self.severity == Severity::Warning
    }

    /// The errors among `problems`, as one.
    pub(crate) fn refusal(problems: Vec<Self>) -> Error {
        let errors: Vec<_> =
            problems.iter().filter(|problem| !problem.is_warning()).map(ToString::to_string).collect();
        Error::config(errors.join("\n\nerror: "))
    }

    /// A problem that was found in a hardened file, shown on the line that its author wrote.
    pub(super) fn quoting(self, sources: &[Source]) -> Self {
        let source = sources.iter().find(|source| source.path == self.file);
        let Some(line) =
            source.and_then(|source| source.text.lines().nth(self.line.checked_sub(1)? as usize))
        else {
            return self;
        };
        let indent = line.chars().take_while(|character| character.is_whitespace()).count();
        Self {
            column: indent as u32 + 1,
            width: line.trim().chars().count(),
            source_line: line.into(),
            ..self
        }
    }

    /// The place and the cause on one line.
    pub(super) fn brief(&self) -> String {
        format!("{}:{}: {}", self.file, self.line, self.message)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message, source_line, width, .. } = self;
        if *line == 0 {
            return write!(formatter, "{file}: {message}");
        }
        let gutter = " ".repeat(line.to_string().len());
        let lead: String = source_line.chars().take(column.saturating_sub(1) as usize).collect();
        let indent = " ".repeat(lead.replace('\t', "    ").chars().count());
        let code = source_line.replace('\t', "    ");
        let carets = "^".repeat((*width).max(1));
        write!(
            formatter,
            "{message}\n{gutter}--> {file}:{line}:{column}\n{line} | {code}\n{gutter} | {indent}{carets}"
        )
    }
}
