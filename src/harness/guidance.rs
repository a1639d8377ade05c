//! Project rules and skills. They are read when a run starts, guide the model, and grant nothing.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::markdown::{Document, is_name, read_within};
use crate::agent::Briefing;
use crate::contract::limits::INSTRUCTION_FILES;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Effect, Error, Result, ToolSpec};
use crate::tool::Tool;
use crate::tool::workspace::{Bounds, ConfinedDir, read_lines};

const TOOL: &str = "read_skill";
const SKILL_FILE: &str = "SKILL.md";
const DESCRIPTION_CHARS: usize = 1024;

/// Files of rules, and folders of skills.
#[derive(Clone, Default)]
pub(crate) struct Guidance {
    pub rules: Vec<Place>,
    pub skills: Vec<Place>,
    /// Files that the model is given to read, as material rather than as instructions.
    pub context: Vec<Place>,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// Chosen by the operator, so it may be anywhere, and must exist.
    Named(PathBuf),
    /// A default name in the workspace, which need not exist. It may not link to anything outside the
    /// workspace.
    Default(&'static str),
    /// Like `Default`, but for another agent's files, and read only if no earlier place exists. These files
    /// were not written for Seamgate, so one that cannot be used is skipped.
    Fallback(&'static str),
}

struct Skill {
    description: String,
    /// The canonical path of the skill's folder.
    folder: PathBuf,
    body: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The skill's name.
    name: String,
    /// One of its files, from its folder. Leave it out for the skill's instructions.
    file: Option<String>,
    /// The first line of `file` to show, from 1.
    offset: Option<NonZeroUsize>,
}

impl Guidance {
    /// The prompt sections and documents for an agent that is offered these tools.
    pub(super) fn briefing(&self, bounds: &Bounds, offered: &[ToolSpec]) -> Result<Briefing> {
        let mut sections = Vec::new();
        for (name, text) in read_files(&self.rules, bounds)? {
            sections.push(format!("# Project rules ({name})\n\n{text}"));
        }
        if offered.iter().any(|tool| tool.name == TOOL) {
            let skills = self.read_skills(&bounds.jail().map_err(Error::config)?)?;
            let list: String =
                skills.iter().map(|(name, skill)| format!("\n- {name}: {}", skill.description)).collect();
            if !list.is_empty() {
                sections.push(format!(
                    "# Skills\n\nWhen one fits the task, load it with `{TOOL}` first.\n{list}"
                ));
            }
        }
        let context = read_files(&self.context, bounds)
            .map_err(|error| Error::config(format!("`agent.context`: {error}")));
        let documents = context?.into_iter().map(|(name, text)| format!("{name}:\n{text}"));
        Ok(Briefing { sections, documents: documents.collect() })
    }

    pub(super) fn tool(&self, bounds: &Bounds) -> Option<Tool> {
        existing(&self.skills, &bounds.workspace.root).first()?;
        let guidance = self.clone();
        let load = move |jail: &ConfinedDir, Args { name, file, offset }| {
            let skills = guidance.read_skills(jail).map_err(|error| error.to_string())?;
            let hint = did_you_mean(&name, skills.keys().map(String::as_str));
            let skill = skills.get(&name).ok_or_else(|| format!("there is no skill `{name}`{hint}"))?;
            match file {
                Some(file) => {
                    read_lines(&jail.moved(&skill.folder, "the skill's folder"), &file, offset, None)
                }
                None => Ok(format!(
                    "{}\n\n[This skill is in {}. Read its files with `{TOOL}` and `file`.]",
                    skill.body,
                    skill.folder.strip_prefix(&jail.root).unwrap_or(&skill.folder).display()
                )),
            }
        };
        Some(bounds.tool(TOOL, "Load a skill's instructions, or one of its files", load).effect(Effect::Read))
    }

    fn read_skills(&self, jail: &ConfinedDir) -> Result<BTreeMap<String, Skill>> {
        let mut skills = BTreeMap::<String, Skill>::new();
        for (place, skills_folder) in existing(&self.skills, &jail.root) {
            let problem = |cause: &dyn std::fmt::Display| {
                Error::config(format!("cannot read the skills in {}: {cause}", skills_folder.display()))
            };
            let boundary = place.boundary(jail, &skills_folder)?;
            for entry in fs::read_dir(&skills_folder).map_err(|error| problem(&error))? {
                let folder = entry.map_err(|error| problem(&error))?.path();
                if folder.join(SKILL_FILE).symlink_metadata().is_err() {
                    continue;
                }
                let Some((name, skill)) = place.tolerate(read_skill(jail, &boundary, &folder))? else {
                    continue;
                };
                if let Some(other) = skills.get(&name).filter(|other| other.folder != skill.folder) {
                    let both = format!("{} and {}", other.folder.display(), skill.folder.display());
                    return Err(problem(&format!("{both} are both called `{name}`; rename one")));
                }
                skills.insert(name, skill);
                if skills.len() > INSTRUCTION_FILES {
                    return Err(problem(&format!("there are more than {INSTRUCTION_FILES}; remove some")));
                }
            }
        }
        Ok(skills)
    }
}

impl Place {
    fn path(&self, root: &Path) -> Option<PathBuf> {
        match self {
            Self::Named(path) => Some(Path::new(".").join(path)),
            Self::Default(name) | Self::Fallback(name) => {
                Some(root.join(name)).filter(|path| path.exists() && path.is_file() == name.ends_with(".md"))
            }
        }
    }

    /// The canonical folder that symbolic links must stay within: `own` for a named place, and otherwise the
    /// workspace.
    fn boundary(&self, jail: &ConfinedDir, own: &Path) -> Result<PathBuf> {
        match self {
            Self::Named(_) => real(own),
            Self::Default(_) | Self::Fallback(_) => Ok(jail.root.clone()),
        }
    }

    fn tolerate<T>(&self, read: Result<T>) -> Result<Option<T>> {
        if matches!(self, Self::Fallback(_)) { Ok(read.ok()) } else { read.map(Some) }
    }
}

fn existing<'a>(places: &'a [Place], root: &Path) -> Vec<(&'a Place, PathBuf)> {
    let mut found = Vec::new();
    for place in places {
        if found.is_empty() || !matches!(place, Place::Fallback(_)) {
            found.extend(place.path(root).map(|path| (place, path)));
        }
    }
    found
}

/// The name and the text of each file that is not blank.
fn read_files(places: &[Place], bounds: &Bounds) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for (place, file) in existing(places, &bounds.workspace.root) {
        let jail = bounds.jail().map_err(Error::config)?;
        let folder = place.boundary(&jail, file.parent().unwrap_or(&file))?;
        let text =
            place.tolerate(read_checked(&jail, &folder, &file))?.filter(|text| !text.trim().is_empty());
        files.extend(
            text.map(|text| (file.file_name().unwrap_or_default().display().to_string(), text.trim().into())),
        );
    }
    Ok(files)
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|error| Error::config(format!("cannot read {}: {error}", path.display())))
}

fn read_checked(jail: &ConfinedDir, folder: &Path, file: &Path) -> Result<String> {
    let text = read_within(folder, file)?;
    jail.moved(folder, "its folder").readable(&real(file)?.to_string_lossy()).map_err(Error::config)?;
    Ok(text)
}

fn read_skill(jail: &ConfinedDir, boundary: &Path, named: &Path) -> Result<(String, Skill)> {
    let file = named.join(SKILL_FILE);
    let folder = real(named)?;
    let problem = |what: &str| Error::config(format!("{}: {what}", file.display()));
    if !folder.starts_with(boundary) || folder == jail.root {
        return Err(problem(
            "a link leads out of the skills' folder; name the real one in `workspace.skills`",
        ));
    }
    let text = read_checked(jail, &folder, &file)?;
    let document = Document::parse(&file, &text)?;
    let description = document.field("description")?.ok_or_else(|| {
        problem("it needs a `description` between two lines of `---` at its start, to say when to use it")
    })?;
    let name = document.field("name")?.or_else(|| Some(named.file_name()?.to_str()?.into()));
    let name = name.filter(|name| is_name(name));
    let name = name.ok_or_else(|| problem("`name` must be up to 64 letters, digits, `-`, `_` and `.`"))?;
    Ok((
        name,
        Skill { description: clipped(&description, DESCRIPTION_CHARS), folder, body: document.body.into() },
    ))
}
