//! The workspace, its tools, and what guides the model in it.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::HarnessBuilder;
use super::controls::Control;
use super::guidance::Place;
use crate::policy::Bundle;
use crate::tool::workspace::{Bounds, Names};
use crate::tool::{Tool, WorkspaceTools};

const CONTROL: &str = "coding";

impl HarnessBuilder {
    /// Sets the folder that path facts count as inside, and that the workspace tools keep to.
    /// The default is the working folder.
    pub fn workspace(mut self, root: impl Into<PathBuf>) -> Self {
        self.settings.workspace.root = root.into();
        self
    }

    /// Adds `read`, `write`, `edit`, `list`, `search` and `shell`. A tool of your own by one of those
    /// names takes its place. None can be called until a policy, such as the `coding` control, allows it.
    pub fn workspace_tools(self, tools: WorkspaceTools) -> Self {
        Self { workspace_tools: Some(tools), ..self }
    }

    /// Adds a file such as `AGENTS.md` to the system prompt. It is read as each run starts.
    pub fn project_rules(mut self, file: impl Into<PathBuf>) -> Self {
        self.guidance.rules.push(Place::Named(file.into()));
        self
    }

    /// Lists the skills in `folder` in the system prompt, and adds `read_skill`, which a policy must allow.
    pub fn skills(mut self, folder: impl Into<PathBuf>) -> Self {
        self.guidance.skills.push(Place::Named(folder.into()));
        self
    }

    pub(crate) fn tools_in_workspace(&self) -> Vec<Tool> {
        let bounds = self.bounds();
        let tools = self.workspace_tools.iter().flat_map(|tools| tools.tools(&bounds));
        let is_free = |tool: &Tool| self.tools.iter().all(|own| own.spec().name != tool.spec().name);
        tools.chain(self.guidance.tool(&bounds)).filter(is_free).collect()
    }

    /// Secret and protected names are those of the coding control, or its defaults if it is not mounted.
    pub(super) fn bounds(&self) -> Bounds {
        let control = self.policies.controls.iter().find(|control| control.name == CONTROL).cloned();
        let control =
            control.unwrap_or_else(|| Control { name: CONTROL.into(), settings: json!({}), from: None });
        let names = std::sync::LazyLock::new(move || {
            let mut bundle = Bundle::default();
            control.load(&mut bundle).map_err(|error| error.to_string())?;
            let list = |key: String| {
                let list = bundle
                    .data
                    .get("controls")
                    .and_then(|controls| controls.get(CONTROL)?.get(key)?.as_array());
                list.into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>()
            };
            let names = |key: &str| {
                Names::new(
                    &[list(key.into()), list(format!("also_{key}"))].concat(),
                    &[list(format!("not_{key}")), list(format!("also_not_{key}"))].concat(),
                )
            };
            let templates = bundle.data.pointer("/controls/coding/templates").and_then(Value::as_str);
            Ok::<_, String>((names("secret")?.except(templates)?, names("protected")?))
        });
        Bounds { workspace: self.settings.workspace.clone(), names: Arc::new(move || (*names).clone()) }
    }
}
