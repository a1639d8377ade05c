//! `[agent]` and `[agents.*]`.

use super::Project;
use super::schema::AgentSection;
use crate::agent::{AgentSettings, SubAgent};
use crate::contract::Result;
use crate::harness::HarnessBuilder;
use crate::harness::guidance::Place;
use crate::ledger::AgentProfile;
use crate::tool::Tool;

impl Project {
    pub(super) fn add_agents(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        let lead = &self.config.agent;
        if lead.description.is_some() || lead.model.is_some() {
            return Err(self.error_at(
                "agent",
                "`description` and `model` belong in `[agents.NAME]`; this agent uses `[model]`",
            ));
        }
        builder.conduct = AgentSettings { options: builder.conduct.options, ..conduct(lead) };
        builder.settings.profile = profile(lead);
        builder.settings.max_depth = lead.max_depth.unwrap_or(builder.settings.max_depth);
        builder.memory = lead.memory;
        builder.tools.extend(lead.calculator.then(Tool::calculator));
        for source in &lead.context {
            match (&source.file, &source.tool, source.args.clone()) {
                (Some(file), None, None) => {
                    builder.guidance.context.push(Place::Named(self.folder.join(file)))
                }
                (None, Some(tool), args) => {
                    builder.conduct.context_calls.push((tool.clone(), args.unwrap_or_default().into()))
                }
                _ => {
                    return Err(self.error_at(
                        "agent.context",
                        "give each entry either a `file`, or a `tool` and any `args`",
                    ));
                }
            }
        }
        builder = lead.id.iter().fold(builder, HarnessBuilder::agent);

        for (id, section) in &self.config.agents {
            let key = format!("agents.{id}");
            if section.id.is_some()
                || section.max_depth.is_some()
                || section.memory
                || section.calculator
                || !section.context.is_empty()
            {
                return Err(self.error_at(
                    &key,
                    "`id`, `max_depth`, `memory`, `calculator` and `context` belong in `[agent]`",
                ));
            }
            let mut agent =
                SubAgent::new(id, section.description.clone().unwrap_or_default()).profile(profile(section));
            agent.conduct = AgentSettings { options: builder.conduct.options, ..conduct(section) };
            if let Some(model) = &section.model {
                agent.conduct.options = model.options();
                agent.model = Some(
                    self.model(model, None).map_err(|error| self.error_at(&format!("{key}.model"), error)),
                );
            }
            builder = builder.sub_agent(agent);
        }
        Ok(builder)
    }
}

fn conduct(section: &AgentSection) -> AgentSettings {
    let usual = AgentSettings::default();
    AgentSettings {
        system_prompt: section.system_prompt.clone(),
        parallel_tools: section.parallel_tools,
        compact_after_tokens: section.compact_after_tokens.unwrap_or(usual.compact_after_tokens),
        max_steps: section.max_steps.map_or(usual.max_steps, Into::into),
        max_repeats: section.max_repeats.map_or(usual.max_repeats, Into::into),
        max_denials: section.max_denials.map_or(usual.max_denials, Into::into),
        timeout: section.timeout.map_or(usual.timeout, Into::into),
        ..usual
    }
}

fn profile(section: &AgentSection) -> AgentProfile {
    AgentProfile {
        owner: section.owner.clone(),
        version: section.version.clone(),
        status: section.status,
        expires: section.expires.map(|moment| moment.0),
        models: section.models.clone(),
        tools: section.tools.clone(),
    }
}
