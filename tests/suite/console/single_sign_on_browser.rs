//! Single sign-on in Chromium, through npm's real `oidc-provider`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::served::Served;
use crate::support::shop::{amount, shop, text};
use crate::support::{Project, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Cargo sets this for every test, so the server inherits it.
const SECRET_VARIABLE: &str = "CARGO_PKG_NAME";

/// A script of `tests/interop/console`, which ends with the test.
struct Script {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Script {
    fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|_| panic!("{:?} is not on PATH", command.get_program()));
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.stdout.read_line(&mut line).unwrap(), 0, "the script ended; see its stderr");
        line.trim().into()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn command(interpreter: &str, script: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(format!("{ROOT}/tests/interop/console/{script}")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn serve_with_provider(shop: &Project) -> (Served, Script) {
    let secret = std::env::var(SECRET_VARIABLE).unwrap();
    let mut provider =
        Script::start(command("oidc-provider-node", "provider.cjs").env("CLIENT_SECRET", secret));
    let issuer = provider.line();
    let settings =
        format!("issuer = '{issuer}'\nclient_id = 'console'\nclient_secret_env = '{SECRET_VARIABLE}'");
    let served = shop.set("server.oidc", &settings).serve();
    let callback = format!("{}/console/sign-in/callback", text(&served.hello["url"]));
    writeln!(provider.child.stdin.as_mut().unwrap(), "{callback}").unwrap();
    (served, provider)
}

fn browse(served: &Served, scenario: &str, request: &str) {
    let link = format!("{}/console/requests/{request}", text(&served.hello["url"]));
    let browser = command("playwright-python", "single_sign_on.py").args([scenario, &link]).output();
    Ran::from(browser.expect("playwright-python is not on PATH")).exits(0);
}

#[test]
#[ignore = "needs .ci/install.d/chromium, playwright-python, oidc-provider and python-adapters"]
fn a_manager_signs_in_and_approves_and_a_waiting_langgraph_agent_carries_on() {
    let shop = shop();
    let (served, _provider) = serve_with_provider(&shop);
    let mut agent = Script::start(
        command("adapters-python", "waiting_agent.py")
            .env("PYTHONPATH", format!("{ROOT}/adapters/python/src:{ROOT}/tests/interop"))
            .env("SEAMGATE_URL", text(&served.hello["url"]))
            .env("SEAMGATE_TOKEN", shop.token("alice")),
    );
    let request = agent.line();
    browse(&served, "approve", &request);
    assert_eq!(agent.line().parse::<Value>().unwrap(), json!(["approved", ["paid 400"], "Done."]));

    let by = &shop.run(&["approvals", "show", &request, "--json"]).last()["votes"][0]["by"];
    assert_eq!(by["identity"], "authenticated");
    assert_eq!(by["aliases"], json!(["maria", "maria@example.com"]));
    shop.replays();
}

#[test]
#[ignore = "needs .ci/install.d/chromium, playwright-python and oidc-provider"]
fn signing_in_again_keeps_the_note_and_the_edits() {
    let shop = shop();
    let (served, _provider) = serve_with_provider(&shop);
    browse(&served, "edit", &shop.ask("pay", &amount(400)));
    shop.call_as("alice", "pay", &amount(400)).exits(0);
    assert_eq!(shop.effects(), ["pay 250"]);
}
