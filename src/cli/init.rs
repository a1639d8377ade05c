//! `seamgate init`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Context;
use super::context::user_name;
use super::new_files::{make_parent, refuse_taken};
use super::output::{BOLD, Exit, PLAIN, paint, say, say_json};
use crate::contract::text::shell_word;
use crate::contract::{Error, Result, json};
use crate::harness::config::FILE_NAME;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to create it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The kind of project
    #[arg(long, value_enum, default_value_t = Template::Support)]
    template: Template,
    /// Declare the tools of the MCP server after `--`, with a cautious policy
    #[cfg(feature = "mcp")]
    #[arg(long, requires = "command", conflicts_with = "template")]
    from_mcp: bool,
    /// The command that starts that server
    #[cfg(feature = "mcp")]
    #[arg(last = true, requires = "from_mcp")]
    command: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Template {
    /// An agent in front of an orders database, with refunds that need approval
    Support,
    /// An agent that pays invoices, once each, whatever crashes
    Payables,
    /// Refunds and payments, with rules about the records in a database
    BackOffice,
    /// Rules for a coding agent, in a new folder or an existing repository
    Coding,
}

/// A template's own files, and those of its policy pack.
macro_rules! files {
    ($name:literal, [$($own:literal),*], [$($policy:literal),*]) => {
        &[
            $(($own, include_str!(concat!("../../templates/", $name, "/", $own))),)*
            $((concat!("policies/", $policy), include_str!(concat!("../../policies/", $name, "/", $policy))),)*
        ]
    };
}

impl Template {
    /// Each file's path and text. A `.sql` file becomes the database that it describes.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Support => files!(
                "support",
                ["seamgate.toml", "script.json", "orders.sql", "documents.sql"],
                [
                    "access.rego",
                    "claims.rego",
                    "database.rego",
                    "database_test.yaml",
                    "documents.rego",
                    "documents_test.yaml",
                    "refunds.rego",
                    "refunds_test.yaml"
                ]
            ),
            Self::Payables => files!(
                "payables",
                ["seamgate.toml", "script.json", "bank/pay.sh", "bank/find.sh", "bank/payments.log"],
                ["claims.rego", "payments.rego", "payments_test.yaml"]
            ),
            Self::BackOffice => files!(
                "back-office",
                ["seamgate.toml", "script.json", "office.sql"],
                [
                    "access.rego",
                    "claims.rego",
                    "payments.rego",
                    "payments_test.yaml",
                    "refunds.rego",
                    "refunds_test.yaml"
                ]
            ),
            Self::Coding => &[
                (FILE_NAME, include_str!("../../templates/coding/seamgate.toml")),
                ("policies/coding_test.yaml", include_str!("../../templates/coding/coding_test.yaml")),
            ],
        }
    }

    /// The role that the project's creator gets, and the first command to suggest to them.
    fn first_use(self) -> (&'static str, &'static str) {
        match self {
            Self::Support => ("support", r#"seamgate run "Order 1042 was charged twice""#),
            Self::Payables => ("payables", r#"seamgate run "Pay INV-2041""#),
            Self::BackOffice => ("clerk", r#"seamgate run "Refund O-1001""#),
            Self::Coding => {
                ("", r#"echo '{"tool": "Bash", "args": {"command": "git push -f"}}' | seamgate policy eval"#)
            }
        }
    }

    /// Writes the project, or nothing if any of its files is there already.
    pub(super) fn write(self, folder: &Path) -> Result<Vec<PathBuf>> {
        // The repository may already have an unrelated `policies` folder, so use another name in that case.
        let has_other_policies =
            matches!(self, Self::Coding) && folder.join("policies").symlink_metadata().is_ok();
        let policies = if has_other_policies { "seamgate-policies" } else { "policies" };
        let target = |name: &str| {
            let name = name
                .strip_prefix("policies/")
                .map_or_else(|| name.into(), |file| format!("{policies}/{file}"));
            folder.join(name.strip_suffix(".sql").map_or_else(|| name.clone(), |stem| format!("{stem}.db")))
        };
        let paths: Vec<_> = self.files().iter().map(|(name, _)| target(name)).collect();
        refuse_taken(&paths)?;
        for (path, (name, text)) in paths.iter().zip(self.files()) {
            let failed = |cause: &dyn std::fmt::Display| {
                Error::failed(format!("cannot write {}: {cause}", path.display()))
            };
            make_parent(path).map_err(|error| failed(&error))?;
            match *name {
                _ if name.ends_with(".sql") => rusqlite::Connection::open(path)
                    .and_then(|database| database.execute_batch(text))
                    .map_err(|error| failed(&error))?,
                FILE_NAME => {
                    let text = text.replace(r#"paths = ["policies"]"#, &format!(r#"paths = ["{policies}"]"#));
                    fs::write(path, self.with_own_principal(&text)).map_err(|error| failed(&error))?
                }
                _ => fs::write(path, text).map_err(|error| failed(&error))?,
            }
        }
        Ok(paths)
    }

    /// Adds the current user to `[principals]`, so that their first command needs no `--as`.
    fn with_own_principal(self, config: &str) -> String {
        let Some(user) = user_name().ok().filter(|user| !config.contains(&format!("[principals.{user}]")))
        else {
            return config.into();
        };
        let own = format!(
            "# You, when you leave out --as.\n[principals.{}]\nroles = [\"{}\"]\n\n[principals.",
            json!(user),
            self.first_use().0
        );
        config.replacen("[principals.", &own, 1)
    }
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    #[cfg(feature = "mcp")]
    if args.from_mcp {
        return super::from_mcp::run(context, &args.dir, &args.command);
    }
    let paths = args.template.write(&args.dir)?;
    if context.json {
        let files: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        say_json(&json!({"template": args.template, "files": files}));
        return Ok(Exit::Success);
    }
    say(format!("Created a {} project:", json::word(&args.template)));
    paths.iter().for_each(|path| say(paint(PLAIN, format!("  {}", path.display()))));
    say("\nTry it:");
    if args.dir != Path::new(".") {
        say(paint(BOLD, format!("  cd {}", shell_word(&args.dir.display().to_string()))));
    }
    say(paint(BOLD, format!("  {}", args.template.first_use().1)));
    say(paint(BOLD, "  seamgate policy test"));
    if matches!(args.template, Template::Coding) {
        say("\nThen put Claude Code under these rules (or name `codex` or `gemini`):");
        say(paint(BOLD, "  seamgate hook install"));
        say("\nOr fill in `[model]` in seamgate.toml, and use Seamgate's own agent:");
        say(paint(BOLD, r#"  seamgate run "Fix the failing tests""#));
    }
    Ok(Exit::Success)
}
