//! `seamgate chat`: a terminal UI over a session's events.

mod block;
mod commands;
mod editor;
mod keys;
mod markdown;
mod pause;
mod request;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod transcript;
mod view;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use ratatui::crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use state::{Activity, Chat};
use terminal::Screen;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::Context;
use super::context::{flush, on_interrupt, with_servers};
use super::output::{Exit, PLAIN, paint, say};
use super::task_options::TaskOptions;
use crate::contract::text::shell_word;
use crate::contract::{Error, Result};

/// However fast events come, they are drawn no more often than this.
const FRAME: Duration = Duration::from_millis(25);
/// How often the spinner turns, and the store is read for other people's answers.
const TICK: Duration = Duration::from_millis(200);
const REDRAW: Input = Input::Key(KeyEvent::new(KeyCode::Char('l'), KeyModifiers::CONTROL));

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    options: TaskOptions,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Exit> {
    if context.json {
        return Err(Error::usage("`chat` prints no JSON; use `seamgate run --json` or `seamgate rpc`"));
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || is_dumb {
        return Err(Error::usage(
            "`chat` needs a terminal; in a script or a pipe, use `seamgate run` or `seamgate rpc`",
        ));
    }
    let project = context.project()?;
    let principal = context.principal(&project)?;
    #[cfg(feature = "mcp")]
    crate::tool::mcp::silence_servers();
    let mut ended = None;
    let exit = with_servers(&project, &principal, async |harness| {
        let session = args.options.session(&harness, &principal)?;
        let templates = project.prompt_templates()?;
        let workspace = project.workspace_root();
        let chat = ended.insert(Chat::new(harness, principal.clone(), templates, workspace, session)?);
        args.options.model.iter().try_for_each(|name| chat.use_model(name))?;
        if args.options.plan {
            chat.start_planning();
        }
        let exit = converse(chat).await;
        // The terminal has been restored. Wait for any run to stop, so that it records how it ended.
        if let Activity::Running { run, .. } = std::mem::replace(&mut chat.activity, Activity::Idle) {
            let _signals = on_interrupt(|| ())?;
            run.abort_handle().abort();
            run.finish().await;
        }
        exit.map_err(|error| Error::failed(format!("cannot use the terminal: {error}")))
    })?;
    let Some(chat) = ended else { return Ok(exit) };
    flush(&chat.harness)?;
    if chat.is_stored {
        let mut command = format!("seamgate chat --session {}", shell_word(chat.session.id()));
        command.extend(context.principal.iter().map(|name| format!(" --as {}", shell_word(name))));
        command.extend(
            context.config.iter().map(|file| format!(" --config {}", shell_word(&file.to_string_lossy()))),
        );
        say(paint(PLAIN, format!("To continue: {command}")));
    }
    Ok(exit)
}

async fn converse(chat: &mut Chat) -> io::Result<Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    let harness = chat.harness.clone();
    let (sender, mut notices) = tokio::sync::mpsc::unbounded_channel();
    let mut upkeep = pin!(harness.upkeep(|notice| drop(sender.send(notice.map(String::from)))));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut screen = Screen::take()?;
    let mut stale = true;
    let mut next_frame = Instant::now();
    let mut last_warning = String::new();
    while !chat.quitting {
        tokio::select! {
            () = sleep_until(next_frame), if stale => {
                screen.terminal.draw(|frame| chat.draw(frame))?;
                (stale, next_frame) = (false, Instant::now() + FRAME);
                continue;
            }
            input = screen.inputs.recv() => match input.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))? {
                (input, _) if input == REDRAW => {
                    let area = screen.terminal.size()?.into();
                    screen.terminal.resize(area)?;
                }
                (input, at) => chat.take(input, at),
            },
            event = chat.next_event() => chat.handle_event(event),
            _ = ticks.tick() => {
                if chat.needs_no_refresh() {
                    continue;
                }
                let refreshed = chat.refresh();
                chat.report(refreshed);
            }
            Some(notice) = notices.recv() => match notice {
                Ok(note) => {
                    last_warning.clear();
                    chat.transcript.note(text::DIM, format!("Note: {note}."));
                }
                // Upkeep retries after a failure, so do not repeat the same warning.
                Err(warning) if warning == last_warning => {}
                Err(warning) => {
                    chat.transcript.note(text::WAIT, format!("Warning: {warning}"));
                    last_warning = warning;
                }
            },
            never = &mut upkeep => match never {},
            _ = terminate.recv() => return Ok(Exit::Failed),
            _ = hangup.recv() => return Ok(Exit::Failed),
            _ = interrupt.recv() => return Ok(Exit::Failed),
            _ = quit.recv() => return Ok(Exit::Failed),
        }
        stale = true;
    }
    Ok(Exit::Success)
}
