//! What the configuration expects of the machine that it runs on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Project;
use crate::contract::Error;
use crate::tool::{SandboxBackend, Secrets};

pub(in crate::harness) enum Requirement<'a> {
    /// A program, and the `PATH` that its section sets, if any.
    Program(&'a str, Option<&'a str>),
    Variable(&'a str),
    SecretFile(PathBuf),
    /// A sandbox, and the backend that its section requires, if any.
    Sandbox(Option<SandboxBackend>),
}

impl Project {
    /// Each requirement, with the key of the section that has it.
    pub(in crate::harness) fn requirements(&self) -> Vec<(String, Requirement<'_>)> {
        let config = &self.config;
        let mut all = Vec::new();
        let mut add = |key: &str, requirements: Vec<_>| {
            all.extend(requirements.into_iter().map(|requirement| (key.to_owned(), requirement)))
        };
        for (name, tool) in &config.tools {
            let key = &format!("tools.{name}");
            add(key, of_command(&tool.command, &tool.secrets, Some(&tool.env)));
            add(key, of_command(&tool.reconcile, &[], Some(&tool.env)));
            add(key, of_templates(tool.http.iter().flat_map(|http| http.headers.values())));
            add(key, of_templates(tool.postgres.iter().flat_map(|postgres| &postgres.url)));
            add(
                key,
                tool.postgres
                    .iter()
                    .flat_map(|postgres| &postgres.url_env)
                    .map(|name| Requirement::Variable(name))
                    .collect(),
            );
            add(key, tool.sandbox.iter().map(|sandbox| Requirement::Sandbox(sandbox.backend)).collect());
        }
        for (name, server) in &config.mcp {
            let key = &format!("mcp.{name}");
            add(key, of_command(&server.command, &server.secrets, Some(&server.env)));
            add(key, of_templates(server.headers.values()));
            add(key, server.sandbox.iter().map(|sandbox| Requirement::Sandbox(sandbox.backend)).collect());
            #[cfg(feature = "mcp")]
            add(
                key,
                server
                    .oauth
                    .iter()
                    .flat_map(|oauth| &oauth.client_secret_env)
                    .map(|name| Requirement::Variable(name))
                    .collect(),
            );
        }
        for (name, credential) in &config.credentials {
            let key = &format!("credentials.{name}");
            add(key, of_command(&credential.command, &credential.secrets, None));
            add(key, credential.env.iter().map(|name| Requirement::Variable(name)).collect());
            add(
                key,
                credential.file.iter().map(|file| Requirement::SecretFile(self.folder.join(file))).collect(),
            );
        }
        for (key, sink) in
            [("approvals.notify", &config.approvals.notify), ("alerts.notify", &config.alerts.notify)]
        {
            let Some(sink) = sink else { continue };
            add(key, of_command(&sink.command, &sink.secrets, None));
            add(key, of_templates(sink.url.iter().chain(sink.headers.values())));
            add(key, sink.secret_env.iter().map(|name| Requirement::Variable(name)).collect());
        }
        if let Some(slack) = &config.approvals.slack {
            add(
                "approvals.slack",
                vec![
                    Requirement::Variable(&slack.token_env),
                    Requirement::Variable(&slack.signing_secret_env),
                ],
            );
        }
        let client_secret = config.server.oidc.iter().flat_map(|oidc| &oidc.client_secret_env);
        add("server.oidc", client_secret.map(|name| Requirement::Variable(name)).collect());
        if let Some(sink) = &config.audit.publish {
            add("audit.publish", of_command(&sink.command, &sink.secrets, None));
            add("audit.publish", of_templates(sink.url.iter().chain(sink.headers.values())));
        }
        if let Some(telemetry) = &config.telemetry {
            add("telemetry", of_templates([&telemetry.url].into_iter().chain(telemetry.headers.values())));
        }
        if config.workspace.tools && !config.workspace.unsandboxed_shell {
            let backend = config.workspace.sandbox.as_ref().and_then(|sandbox| sandbox.backend);
            add("workspace", vec![Requirement::Sandbox(backend)]);
        }
        all
    }

    /// For each configured model, the error that prevents creating it, if any. No provider is contacted.
    pub(in crate::harness) fn model_problems(&self) -> Vec<Option<Error>> {
        let lead = self.config.model.iter().map(|model| ("model".to_owned(), model));
        let agents = self.config.agents.iter();
        let others =
            agents.filter_map(|(id, agent)| Some((format!("agents.{id}.model"), agent.model.as_ref()?)));
        lead.chain(others)
            .map(|(key, model)| Some(self.model(model, None).err()?.about(format!("`{key}`"))))
            .collect()
    }
}

fn of_command<'a>(
    argv: &'a Option<Vec<String>>,
    secrets: &'a [String],
    env: Option<&'a BTreeMap<String, String>>,
) -> Vec<Requirement<'a>> {
    let path = env.and_then(|env| env.get("PATH")).map(String::as_str);
    let program =
        argv.iter().filter_map(|argv| argv.first()).map(|program| Requirement::Program(program, path));
    program.chain(secrets.iter().map(|name| Requirement::Variable(name))).collect()
}

fn of_templates<'a>(templates: impl Iterator<Item = &'a String>) -> Vec<Requirement<'a>> {
    templates.flat_map(|template| Secrets::variables(template)).map(Requirement::Variable).collect()
}
