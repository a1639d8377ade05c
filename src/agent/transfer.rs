//! A session as JSONL: one line about the session, and then one for each entry.

use serde::{Deserialize, Serialize};

use super::Session;
use crate::contract::limits::SESSION_FILE_BYTES;
use crate::contract::text::without_bom;
use crate::contract::{EntryContent, Error, Message, Result, SessionEntry, SessionInfo, json};
use crate::gate::{Passage, Prompt};
use crate::store::Origin;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "session")]
struct Header {
    format: u32,
    #[serde(flatten)]
    info: SessionInfo,
}

impl Session {
    /// Its entries on every branch, as JSONL. Policy state and approvals are no part of it.
    pub fn export(&self) -> Result<String> {
        let tree = self.load()?;
        let header = json::of(&Header { format: FORMAT, info: tree.info });
        Ok([header]
            .into_iter()
            .chain(tree.entries.iter().map(json::of))
            .map(|line| format!("{line}\n"))
            .collect())
    }

    /// Fills this session, which must be new, from an export. No call in it is made again. Anyone
    /// could have written the file, so all of it is judged at `before_model`, and counts as untrusted.
    pub fn import(&self, jsonl: &str) -> Result<SessionInfo> {
        let (info, mut entries) = read(jsonl)?;
        let (_idle, gate, key) = (self.hold()?, &self.runtime.toolbox.gate, self.key());
        if self.load().is_ok() {
            return Err(Error::usage(format!("{} exists already; import under another name", self.name())));
        }
        self.judge(&mut entries)?;
        let title = entries.first().and_then(|entry| match &entry.content {
            EntryContent::Message { message } => Some(super::conversation::title(message)),
            EntryContent::Summary { .. } => None,
        });
        let info = SessionInfo {
            id: self.id().into(),
            title: title.unwrap_or_default(),
            updated: gate.store().now(),
            ..info
        };
        gate.transact(&self.scope, |work| {
            let texts: Vec<_> = entries.iter_mut().flat_map(texts).map(|text| text.as_str()).collect();
            work.note_untrusted(&texts.join("\n"), &Origin::default())?;
            work.note_private(&Origin::default())?;
            entries.iter().try_for_each(|entry| work.tx.add_entry(&key, entry))?;
            self.save(work, &info, "imported")
        })?;
        Ok(info)
    }

    /// Leaves the entries as `before_model` would have the model read them.
    fn judge(&self, entries: &mut [SessionEntry]) -> Result<()> {
        let context = entries.iter_mut().flat_map(texts).map(|text| text.clone()).collect();
        let model = self.runtime.lead.as_ref().map_or("", |agent| agent.model.name());
        let prompt = Prompt { context, aside: true, ..Prompt::default() };
        let mut judged = match self.runtime.toolbox.gate.before_model(&self.scope, model, prompt)?.0 {
            Passage::Released(prompt) => prompt.into_inner().context.into_iter(),
            Passage::Paused { message, .. } | Passage::Denied { message } => {
                return Err(Error::forbidden(message));
            }
        };
        for entry in entries {
            let mut changed = false;
            for (text, judged) in texts(entry).into_iter().zip(&mut judged) {
                changed |= std::mem::replace(text, judged) != *text;
            }
            // The provider's own copy may hold what was masked.
            if let (true, EntryContent::Message { message: Message::Assistant(reply) }) =
                (changed, &mut entry.content)
            {
                reply.opaque.take();
            }
        }
        Ok(())
    }
}

fn texts(entry: &mut SessionEntry) -> Vec<&mut String> {
    let texts = match &mut entry.content {
        EntryContent::Message { message: Message::Assistant(reply) } => {
            let arguments = reply.calls.iter_mut().map(|call| &mut call.arguments);
            [&mut reply.text, &mut reply.thinking].into_iter().chain(arguments).collect()
        }
        EntryContent::Message { message: Message::User { text } | Message::Tool { text, .. } }
        | EntryContent::Summary { text, .. } => vec![text],
    };
    texts.into_iter().filter(|text| !text.is_empty()).collect()
}

fn read(jsonl: &str) -> Result<(SessionInfo, Vec<SessionEntry>)> {
    if jsonl.len() > SESSION_FILE_BYTES {
        return Err(Error::usage(format!("the session is larger than {SESSION_FILE_BYTES} bytes")));
    }
    let problem = |number: usize, cause: &dyn std::fmt::Display| {
        Error::usage(format!("line {} is not as `seamgate sessions export` writes it: {cause}", number + 1))
    };
    let mut lines = without_bom(jsonl).lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
    let (number, first) = lines
        .next()
        .ok_or_else(|| Error::usage("the file is empty; give one that `seamgate sessions export` wrote"))?;
    let header = json::parse_rounding(first).map_err(|error| problem(number, &error))?;
    if let Some(newer) =
        header.get("format").and_then(|format| format.as_u64()).filter(|format| *format > FORMAT.into())
    {
        return Err(Error::usage(format!(
            "the session has format {newer}, and this seamgate reads up to {FORMAT}; upgrade seamgate"
        )));
    }
    let Header { info, .. } = Header::deserialize(header).map_err(|error| problem(number, &error))?;

    let mut entries: Vec<SessionEntry> = Vec::new();
    // For each entry, the reply that it is or answers, and how many of its calls have a result by then.
    let mut progress: Vec<Option<(usize, usize)>> = Vec::new();
    for (number, line) in lines {
        let entry = json::parse_rounding(line)
            .and_then(SessionEntry::deserialize)
            .map_err(|error| problem(number, &error))?;
        progress.push(follow(&entries, &progress, &entry).map_err(|cause| problem(number, &cause))?);
        entries.push(entry);
    }
    if info.entries != entries.len() as u64
        || info.leaf.is_some_and(|leaf| !(1..=info.entries).contains(&leaf))
    {
        return Err(Error::usage(format!(
            "the file has {} entries, and its first line says {}; it was cut short or edited",
            entries.len(),
            info.entries
        )));
    }
    Ok((info, entries))
}

/// Checks that `entry` can follow its parent, so that every branch is one that a provider takes.
fn follow(
    earlier: &[SessionEntry],
    progress: &[Option<(usize, usize)>],
    entry: &SessionEntry,
) -> Result<Option<(usize, usize)>, &'static str> {
    let place = |id: u64| usize::try_from(id).ok()?.checked_sub(1).filter(|place| *place < earlier.len());
    if entry.id != earlier.len() as u64 + 1 {
        return Err("entries must be numbered from 1, in order");
    }
    let parent = entry.parent.map(|id| place(id).ok_or("its parent is not an earlier entry")).transpose()?;
    let before = parent.and_then(|parent| *progress.get(parent)?);
    let awaited = before.and_then(|(reply, answered)| match &earlier.get(reply)?.content {
        EntryContent::Message { message: Message::Assistant(reply) } => reply.calls.get(answered),
        _ => None,
    });
    match (&entry.content, awaited) {
        (EntryContent::Summary { keeps, .. }, _) => {
            match place(*keeps).and_then(|kept| earlier.get(kept)).map(|kept| &kept.content) {
                Some(EntryContent::Message { message: Message::User { .. } | Message::Assistant(_) }) => {
                    Ok(before)
                }
                _ => Err(
                    "a summary must keep the conversation from an earlier message of the user's or the model's",
                ),
            }
        }
        (EntryContent::Message { message: Message::Tool { call_id, .. } }, Some(call))
            if call.id == *call_id =>
        {
            Ok(before.map(|(reply, answered)| (reply, answered + 1)))
        }
        (EntryContent::Message { message: Message::Tool { .. } }, _) => {
            Err("it is the result of no call that waits for one")
        }
        (_, Some(_)) => Err("a call before it has no result"),
        (EntryContent::Message { .. }, None) => Ok(Some((earlier.len(), 0))),
    }
}
