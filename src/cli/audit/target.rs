//! The flags that say what to erase, or to hold.

use crate::admin::erase::Target;
use crate::cli::context::person;
use crate::harness::config::Project;

#[derive(clap::Args)]
pub(super) struct TargetArgs {
    /// What one run asked, said and saw, and its session
    #[arg(long, value_name = "ID", group = "what", conflicts_with_all = ["person", "tenant"])]
    run: Option<String>,
    /// All that one person asked, saw and answered, and their name. With --session, whose session it is
    #[arg(long = "principal", value_name = "NAME")]
    person: Option<String>,
    /// One session's conversation and calls
    #[arg(long, value_name = "ID", group = "what")]
    session: Option<String>,
    /// The calls about one data subject, such as customer=C1, and the conversations around them
    #[arg(long, value_name = "KIND=ID", group = "what", conflicts_with = "person", value_parser = parse_subject)]
    subject: Option<(String, String)>,
    /// Their tenant [default: a principal's in the configuration, or else the default tenant]
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

fn parse_subject(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(kind, id)| (kind.trim().to_owned(), id.trim().to_owned()));
    parts
        .filter(|(kind, id)| !kind.is_empty() && !id.is_empty())
        .ok_or("write a kind and an id, like customer=C1")
}

impl TargetArgs {
    pub(super) fn target(&self, project: &Project) -> Option<Target> {
        let person = self.person.as_deref().map(|name| person(project, name, self.tenant.as_deref()));
        let tenant = person.as_ref().map(|person| &person.tenant).or(self.tenant.as_ref());
        let tenant = tenant.map_or("default", String::as_str).to_owned();
        match (self.run.clone(), self.session.clone(), self.subject.clone()) {
            (Some(id), ..) => Some(Target::Run { id }),
            (_, Some(name), _) => Some(Target::Session { tenant, principal: self.person.clone(), name }),
            (.., Some((kind, value))) => Some(Target::Subject { tenant, kind, value }),
            _ => person.as_ref().map(Target::principal),
        }
    }
}
