//! The flags that every command takes, and helpers for opening the project and reading input.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::block_on;
use super::output::{Exit, WAIT, diagnose};
use crate::contract::text::{did_you_mean, without_bom};
use crate::contract::{Error, Principal, Result};
use crate::harness::Harness;
use crate::harness::config::Project;
use crate::store::{Location, Store};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Context {
    /// The configuration [default: the nearest seamgate.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The principal to act as [default: the operating-system user]
    #[arg(long = "as", global = true, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub principal: Option<String>,
    /// Print one JSON object per line, for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// Whether the demo is running the command, and tells the reader itself what comes next.
    #[arg(skip)]
    pub in_demo: bool,
}

impl Context {
    pub(super) fn project(&self) -> Result<Project> {
        self.config.as_deref().map_or_else(Project::find, Project::load)
    }

    pub(super) fn principal(&self, project: &Project) -> Result<Principal> {
        let Some(name) = &self.principal else { return Ok(project.principal(&user_name()?)) };
        if project.principal_names().next().is_some() && !project.principal_names().any(|known| known == name)
        {
            note_roleless(project, name);
        }
        Ok(project.principal(name))
    }

    /// The configured store, which must already exist.
    pub(super) fn existing_store(&self) -> Result<Store> {
        let location = self.project()?.store_location()?;
        if let Location::File(path) = &location
            && !path.exists()
        {
            return Err(Error::failed(format!(
                "there is no store at {}: nothing has run yet, or it was removed",
                path.display()
            )));
        }
        Store::at(&location)
    }

    /// Builds a harness for an operator's command. Policies that do not load must not disable the kill switch
    /// or the approval queue, so in that case the harness has no policies, and allows no calls.
    pub(super) fn operate(&self) -> Result<(Project, Harness)> {
        let project = self.project()?;
        let harness = match project.read_pins(project.builder()?)?.open_if_empty().build() {
            Err(error) if error.kind() == crate::contract::ErrorKind::Config => {
                diagnose(WAIT, "warning", format!("going on without the policies: {error}"));
                let mut builder = project.builder()?;
                builder.policies = Default::default();
                builder.build()
            }
            built => built,
        };
        Ok((project, harness?))
    }
}

pub(super) fn note_roleless(project: &Project, name: &str) {
    let hint = did_you_mean(name, project.principal_names());
    diagnose(WAIT, "note", format!("`{name}` is not in `[principals]`, and so has no roles{hint}"));
}

/// The principal that `--principal` and `--tenant` name.
pub(super) fn person(project: &Project, name: &str, tenant: Option<&str>) -> Principal {
    let mut person = project.principal(name);
    person.tenant = tenant.map_or(person.tenant, String::from);
    person
}

pub(super) fn user_name() -> Result<String> {
    whoami::username().map_err(|error| {
        Error::usage(format!("cannot tell who you are ({error}); name a principal with --as"))
    })
}

/// Does `work` with a harness whose tools include those of the project's MCP servers.
#[cfg_attr(not(feature = "mcp"), expect(unused_variables))]
pub(super) fn with_servers(
    project: &Project,
    principal: &Principal,
    work: impl AsyncFnOnce(Harness) -> Result<Exit>,
) -> Result<Exit> {
    block_on(async {
        #[cfg(feature = "mcp")]
        if !project.mcp_servers()?.is_empty() {
            let connected = project.connect(principal.clone()).await?;
            connected.warnings.iter().for_each(|warning| diagnose(WAIT, "warning", warning));
            let exit = async { work(connected.builder.build()?).await }.await;
            connected.servers.close().await;
            return exit;
        }
        work(project.builder()?.build()?).await
    })
}

/// Announces and signs what a command has recorded.
pub(super) fn flush(harness: &Harness) -> Result<()> {
    block_on(async {
        harness.flush().await.into_iter().for_each(|warning| diagnose(WAIT, "warning", warning));
        Ok(())
    })
}

/// Calls `stop` at the first Ctrl-C or termination signal, and exits at the second.
pub(super) fn on_interrupt(stop: impl FnOnce() + Send + 'static) -> Result<AbortOnDropHandle<()>> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::failed)?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
        next().await;
        stop();
        // A signal to the process group may also be forwarded by a launcher, such as the npm package's.
        let _ = tokio::time::timeout(std::time::Duration::from_millis(200), async {
            loop {
                next().await
            }
        })
        .await;
        next().await;
        std::process::exit(130);
    })))
}

/// Returns a token that the first Ctrl-C or termination signal cancels. Signals are watched until the handle
/// is dropped.
pub(super) fn cancelled_on_interrupt() -> Result<(CancellationToken, AbortOnDropHandle<()>)> {
    let token = CancellationToken::new();
    Ok((token.clone(), on_interrupt(move || token.cancel())?))
}

/// Opens the file, or stdin if its name is `-`.
pub(super) fn open_input(file: &Path) -> Result<Box<dyn BufRead>> {
    if file.as_os_str() == "-" {
        return Ok(Box::new(std::io::stdin().lock()));
    }
    let opened =
        File::open(file).map_err(|error| Error::usage(format!("cannot read {}: {error}", file.display())))?;
    Ok(Box::new(BufReader::new(opened)))
}

/// Returns `text`, or the contents of stdin if `text` is `-`.
pub(super) fn or_stdin(text: String, limit: usize) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    read_all(std::io::stdin(), "stdin", limit)
}

/// Returns `text`, or if there is none, the input that is piped in.
pub(super) fn or_piped(text: Option<String>, limit: usize) -> Result<String> {
    if text.is_none() && std::io::stdin().is_terminal() {
        return Err(Error::usage("there is no task; give one in quotes, or pipe it in"));
    }
    or_stdin(text.unwrap_or_else(|| "-".into()), limit)
}

pub(super) fn read_all(source: impl Read, name: &str, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    let read = source.take(limit as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::usage(format!("cannot read {name}: {error}")))?;
    if bytes.len() > limit {
        return Err(Error::usage(format!("{name} holds more than {limit} bytes; send less")));
    }
    let text = String::from_utf8(bytes).map_err(|_| Error::usage(format!("{name} is not UTF-8 text")))?;
    Ok(without_bom(&text).into())
}
