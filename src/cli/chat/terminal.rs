//! Taking over the terminal, and giving it back however the chat ends.

use std::io::{self, Stdout, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event as Input};
use ratatui::crossterm::style::{Print, ResetColor};
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::cli::output::{BAD, diagnose};

// These report only mouse buttons and the wheel. Crossterm's own command would report every movement too.
const WHEEL_ON: &str = "\x1b[?1000h\x1b[?1006h";
const WHEEL_OFF: &str = "\x1b[?1006l\x1b[?1000l";
const INPUT_POLL: Duration = Duration::from_millis(50);

/// The terminal in full-screen mode. Dropping this restores the terminal, including when a panic unwinds.
pub(super) struct Screen {
    pub terminal: Terminal<CrosstermBackend<Stdout>>,
    /// Each input comes with the time that it was read, which may be well before it is handled.
    pub inputs: UnboundedReceiver<io::Result<(Input, Instant)>>,
    _modes: Modes,
}

struct Modes {
    panics: mpsc::Receiver<String>,
}

impl Screen {
    pub(super) fn take() -> io::Result<Self> {
        // The harness survives a panic in a tool or a policy, so the panic hook must not write to the screen.
        // Its messages are queued, and printed once the terminal is restored.
        let (panicked, panics) = mpsc::channel();
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if panicked.send(panic.to_string()).is_err() {
                usual(panic);
            }
        }));
        let modes = Modes { panics };
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, Print(WHEEL_ON))?;
        let terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;

        let (sender, inputs) = unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            while !sender.is_closed() {
                let read = match event::poll(INPUT_POLL) {
                    Ok(false) => continue,
                    ready => ready.and_then(|_| event::read()),
                };
                let failed = read.is_err();
                if sender.send(read.map(|input| (input, Instant::now()))).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { terminal, inputs, _modes: modes })
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        // Errors are ignored: the terminal may be gone, and then there is nowhere to report them.
        let mut stdout = io::stdout();
        let _ = execute!(
            stdout,
            ResetColor,
            Print(WHEEL_OFF),
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = stdout.flush();
        let _ = disable_raw_mode();
        self.panics.try_iter().for_each(|panic| diagnose(BAD, "error", panic));
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const INSIDE: &str = r#"before=$(stty -g)
PANIC_ON_SCREEN=1 "$0" --ignored --nocapture a_panic_restores_the_terminal
[ "$before" = "$(stty -g)" ] && echo "modes restored"
echo over; read -r _"#;

    /// Runs itself again inside tmux, since no input makes the real binary panic.
    #[test]
    #[ignore = "needs tmux"]
    fn a_panic_restores_the_terminal_and_is_then_reported() {
        if std::env::var_os("PANIC_ON_SCREEN").is_some() {
            let _screen = Screen::take().unwrap();
            panic!("on purpose");
        }
        let folder = tempfile::tempdir().unwrap();
        let own = std::env::current_exe().unwrap();
        let tmux = |words: &[&str]| {
            let mut command = Command::new("tmux");
            command.args(["-f", "/dev/null", "-S", "tmux.sock"]).args(words);
            let output = command.current_dir(folder.path()).env_remove("TMUX").output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        tmux(&["new-session", "-d", "-y", "50", "sh", "-c", INSIDE, own.to_str().unwrap()]);
        let started = Instant::now();
        while !tmux(&["capture-pane", "-p"]).contains("\nover\n") && started.elapsed().as_secs() < 30 {
            std::thread::sleep(INPUT_POLL);
        }
        let screen = tmux(&["capture-pane", "-p"]);
        let modes = tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}"]);
        tmux(&["kill-session"]);
        assert!(screen.contains("on purpose") && screen.contains("modes restored"), "{screen}");
        assert_eq!(modes, "0 1 0\n");
    }
}
