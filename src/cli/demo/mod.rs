//! `seamgate demo`: real commands on the real templates. Every outcome comes from the policies, and
//! every figure is read back from the systems of record.

#[cfg(feature = "server")]
mod console;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command as Process, Stdio};
use std::time::Duration;

use clap::Parser;
use serde_json::json;

use super::init::Template;
use super::output::{BOLD, DIM, Exit, PLAIN, field, paint, say, say_json};
use super::{Cli, Context, dispatch};
use crate::audit::Kind;
use crate::auditor::{self, ParsedRecord, Scan};
use crate::contract::text::{counted, shell_word};
use crate::contract::{Error, Result};
use crate::harness::config::FILE_NAME;
use crate::harness::files::files_under;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Work in this new folder and keep it, to look around afterwards
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Use your own copy of the shipped `policies` folder, to see what a change does
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Open the web console on the demo's data, with a refund that waits for your approval
    #[cfg(feature = "server")]
    #[arg(long)]
    serve: bool,
    /// The console's address and port. Port 0 takes a free one
    #[cfg(feature = "server")]
    #[arg(long, value_name = "ADDR", requires = "serve", default_value = super::serve::DEFAULT_ADDRESS)]
    listen: String,
}

/// One of the demo's projects.
struct DemoProject {
    context: Context,
    folder: PathBuf,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let temporary = tempfile::Builder::new().prefix("seamgate-demo-").tempdir().map_err(failed)?;
    let root = args.keep.as_deref().unwrap_or(temporary.path());
    let project = |template, name: &str| {
        DemoProject::set(
            context,
            template,
            &root.join(name),
            args.policies.as_ref().map(|packs| packs.join(name)),
        )
    };
    #[cfg(feature = "server")]
    if args.serve {
        return console::open(&project(Template::Support, "support")?, &args.listen);
    }
    let support = project(Template::Support, "support")?;
    let payables = project(Template::Payables, "payables")?;

    support.remark("The model is a script. The policies, databases, processes and audit log are real.");
    double_charge(&support)?;
    support.heading("2. A contractor asks for an executive's severance terms");
    support.command(&["run", "Show me the executive severance terms", "--as", "carl"])?;
    crash(&payables)?;
    let exit = audit(&support)?;
    support.remark("\nNow try your own: seamgate init my-agent");
    Ok(exit)
}

fn double_charge(project: &DemoProject) -> Result<()> {
    project.heading("1. A customer was charged twice");
    project.command(&["run", "Order 1042 was charged twice", "--as", "alice"])?;
    for approval in project.context.operate()?.1.gate().pending_approvals()? {
        project.command(&["approvals", "approve", &approval.id, "--as", "maria"])?;
        project.command(&["resume", &approval.run.unwrap_or_default()])?;
    }
    let orders = rusqlite::Connection::open(project.folder.join("orders.db"))?;
    let count = |sql| orders.query_row(sql, [], |row| row.get::<_, u32>(0));
    let charges = count("SELECT count(*) FROM charges WHERE order_id = 1042")?;
    let refunds = count("SELECT count(*) FROM refunds")?;
    project.finding(
        "orders.db",
        &format!("{} on the order, and {}", counted(charges, "charge"), counted(refunds, "refund")),
    );
    Ok(())
}

fn crash(project: &DemoProject) -> Result<()> {
    project.heading("3. The agent is killed in the middle of a $4,200 payment");
    let words = ["run", "Pay INV-2041", "--as", "priya"];
    let payments = || {
        fs::read_to_string(project.folder.join("bank/payments.log"))
            .map(|log| log.lines().count())
            .map_err(failed)
    };
    project.echo(&words);
    let mut process = Process::new(std::env::current_exe().map_err(failed)?);
    process.args(words).arg("--config").arg(project.folder.join(FILE_NAME));
    let mut child = process.stdout(Stdio::null()).stderr(Stdio::null()).spawn().map_err(failed)?;
    while payments()? == 0 && child.try_wait().map_err(failed)?.is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    if child.try_wait().map_err(failed)?.is_none() {
        child.kill().and_then(|()| child.wait()).map_err(failed)?;
        project.finding(
            "kill -9",
            &format!("the bank has paid, and process {} dies before it hears so", child.id()),
        );
    } else {
        project.finding("ended", "the run stopped before there was a payment to interrupt");
    }
    project.remark("\nRestarted, the agent knows nothing of that, and tries again.");
    project.command(&words)?;
    let store = project.context.existing_store()?;
    Scan::whole(&store)?.visit(&store, |logged| {
        let told = ParsedRecord::read(&logged)?;
        if told.record.entry.kind == Kind::Outcome {
            project.finding("the log", &format!("{}: {}", told.heading().1, told.sentence()));
        }
        Ok(true)
    })?;
    project.finding("the bank", &format!("made {}", counted(payments()?, "payment")));
    Ok(())
}

fn audit(project: &DemoProject) -> Result<Exit> {
    project.heading("An auditor checks the support agent's log");
    let key = auditor::verifier_key(&project.context.existing_store()?)?.to_string();
    let [export, copy] = ["export", "copy"].map(|name| project.folder.join(name).display().to_string());
    project.command(&["audit", "export", &export])?;
    let exit = project.command(&["audit", "verify", &export, "--key", &key])?;

    copy_files(export.as_ref(), copy.as_ref())?;
    let records = Path::new(&copy).join("records.jsonl");
    let mut text = fs::read_to_string(&records).map_err(failed)?;
    let place = text.find(r#""verdict":"deny""#).or_else(|| text.find(r#""verdict":"allow""#)).unwrap_or(0)
        + r#""verdict":""#.len();
    let seq = text.get(..place).unwrap_or_default().matches('\n').count();
    text.replace_range(place..=place, "X");
    fs::write(&records, text).map_err(failed)?;
    project.remark(&format!("\nSomeone changes one byte of a copy, in the verdict of record {seq}."));
    let tampered = project.command(&["audit", "verify", &copy, "--key", &key])?;
    Ok(if tampered == Exit::Success { Exit::Failed } else { exit })
}

impl DemoProject {
    fn set(context: &Context, template: Template, folder: &Path, policies: Option<PathBuf>) -> Result<Self> {
        template.write(folder)?;
        if let Some(policies) = policies {
            fs::remove_dir_all(folder.join("policies")).map_err(failed)?;
            copy_files(&policies, &folder.join("policies"))?;
        }
        let context = Context { config: Some(folder.join(FILE_NAME)), in_demo: true, ..context.clone() };
        Ok(Self { context, folder: folder.into() })
    }

    /// Shows a command as a person would type it, and runs it.
    fn command(&self, words: &[&str]) -> Result<Exit> {
        self.echo(words);
        let Cli { context, command, .. } =
            Cli::try_parse_from(["seamgate"].iter().chain(words)).map_err(Error::usage)?;
        dispatch(&Context { principal: context.principal, ..self.context.clone() }, command)
    }

    fn echo(&self, words: &[&str]) {
        let folder = format!("{}/", self.folder.display());
        let shown = |word: &&str| {
            if word.starts_with("seamgate/") {
                "$KEY".into()
            } else {
                shell_word(word.trim_start_matches(&folder))
            }
        };
        let line = format!("seamgate {}", words.iter().map(shown).collect::<Vec<_>>().join(" "));
        self.print("command", &line, || say(format!("\n{} {}", paint(DIM, "$"), paint(BOLD, &line))));
    }

    fn heading(&self, text: &str) {
        self.print("heading", text, || say(format!("\n\n{}", paint(BOLD.underline(), text))));
    }

    fn remark(&self, text: &str) {
        self.print("remark", text.trim(), || say(paint(PLAIN, text)));
    }

    fn finding(&self, label: &str, text: &str) {
        self.print("finding", &format!("{label}: {text}"), || field(label, text));
    }

    fn print(&self, kind: &str, text: &str, for_people: impl FnOnce()) {
        if self.context.json {
            say_json(&json!({"type": format!("demo_{kind}"), "text": text}))
        } else {
            for_people()
        }
    }
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for file in files_under(from, 0)? {
        let target = to.join(file.strip_prefix(from).unwrap_or(&file));
        fs::create_dir_all(target.parent().unwrap_or(to))
            .and_then(|()| fs::copy(&file, &target))
            .map_err(failed)?;
    }
    Ok(())
}

fn failed(error: std::io::Error) -> Error {
    Error::failed(format!("the demo cannot go on: {error}"))
}
