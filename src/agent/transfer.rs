//! Exporting and importing a session as JSONL: a header line, and then one line for each entry.

use serde::{Deserialize, Serialize};

use super::Session;
use crate::contract::limits::SESSION_FILE_BYTES;
use crate::contract::text::{clipped, without_bom};
use crate::contract::{EntryContent, Error, Message, Result, SessionEntry, SessionInfo, json};
use crate::gate::{Passage, Prompt};
use crate::ledger::Origin;
use crate::machine::{Learned, Log};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "session")]
struct Header {
    format: u32,
    #[serde(flatten)]
    info: SessionInfo,
}

impl Session {
    /// Exports the entries of every branch as JSONL. Policy state and approvals are not included.
    pub fn export(&self) -> Result<String> {
        let tree = self.load()?;
        let header = json::of(&Header { format: FORMAT, info: tree.info });
        Ok([header]
            .into_iter()
            .chain(tree.entries.iter().map(json::of))
            .map(|line| json::line(&line))
            .collect())
    }

    /// Fills this session, which must be new, from an export. No call in it is made again. Anyone
    /// could have written the file, so all of it is judged at `before_model`, and counts as untrusted.
    pub fn import(&self, jsonl: &str) -> Result<SessionInfo> {
        let (info, mut entries) = read(jsonl)?;
        let _idle = self.lock_idle()?;
        let gate = &self.runtime.toolbox.gate;
        let key = self.key();
        if gate.store().read(|tx| tx.session(&key))?.is_some() {
            return Err(Error::usage(format!("{} exists already; import under another name", self.name())));
        }
        self.judge(&mut entries)?;
        let title = entries.first().and_then(|entry| match &entry.content {
            EntryContent::Message { message } => Some(super::conversation::title(message.text())),
            EntryContent::Summary { .. } => None,
        });
        let info = SessionInfo {
            id: self.id().into(),
            title: title.unwrap_or_default(),
            updated: gate.store().now(),
            ..info
        };
        let texts: Vec<_> = entries.iter_mut().flat_map(texts).map(|text| text.as_str()).collect();
        let marker = gate.marker(&self.scope);
        let origin = Origin::default();
        let marks = [marker.untrusted(&texts.join("\n"), &origin), marker.private(&origin)];
        let log = Log { learned: Learned::marks(marks.into_iter().flatten()), record: None };
        gate.transact(&self.scope, |work| {
            work.apply(&log)?;
            entries.iter().try_for_each(|entry| work.tx.add_entry(&key, entry))?;
            self.save(work, &info, "imported")
        })?;
        Ok(info)
    }

    /// The name that an exported session had.
    pub(crate) fn name_in(jsonl: &str) -> Result<String> {
        Ok(header(lines(jsonl).next())?.id)
    }

    /// Passes the entries' texts through `before_model`, and applies its edits to them.
    fn judge(&self, entries: &mut [SessionEntry]) -> Result<()> {
        let context = entries.iter_mut().flat_map(texts).map(|text| text.clone()).collect();
        let model = self.runtime.lead.as_ref().map_or("", |agent| agent.model.name());
        let prompt = Prompt { context, is_auxiliary: true, ..Prompt::default() };
        let mut judged = match self.runtime.toolbox.gate.before_model(&self.scope, model, prompt)?.0 {
            Passage::Released(prompt) => prompt.into_inner().context.into_iter(),
            Passage::Paused { message, .. } | Passage::Denied { message } => {
                return Err(Error::forbidden(message));
            }
        };
        for entry in entries {
            texts(entry).into_iter().zip(&mut judged).for_each(|(text, judged)| *text = judged);
            // Policies cannot read the opaque fields, and they would reach the provider unchecked.
            if let EntryContent::Message { message: Message::Assistant(reply) } = &mut entry.content {
                reply.opaque.take();
                reply.calls.iter_mut().for_each(|call| drop(call.opaque.take()));
            }
        }
        Ok(())
    }
}

fn texts(entry: &mut SessionEntry) -> Vec<&mut String> {
    let texts = match &mut entry.content {
        EntryContent::Message { message: Message::Assistant(reply) } => {
            let calls = reply.calls.iter_mut().flat_map(|call| [&mut call.name, &mut call.arguments]);
            [&mut reply.text, &mut reply.thinking].into_iter().chain(calls).collect()
        }
        EntryContent::Message { message: Message::User { text } | Message::Tool { text, .. } }
        | EntryContent::Summary { text, .. } => vec![text],
    };
    texts.into_iter().filter(|text| !text.is_empty()).collect()
}

fn problem(number: usize, cause: &dyn std::fmt::Display) -> Error {
    let cause = clipped(&cause.to_string(), 300);
    Error::usage(format!("line {} is not as `seamgate sessions export` writes it: {cause}", number + 1))
}

fn lines(jsonl: &str) -> impl Iterator<Item = (usize, &str)> {
    without_bom(jsonl).lines().enumerate().filter(|(_, line)| !line.trim().is_empty())
}

fn header(line: Option<(usize, &str)>) -> Result<SessionInfo> {
    let (number, first) = line
        .ok_or_else(|| Error::usage("the file is empty; give one that `seamgate sessions export` wrote"))?;
    let header = json::parse_rounding(first).map_err(|error| problem(number, &error))?;
    if let Some(newer) =
        header.get("format").and_then(|format| format.as_u64()).filter(|format| *format > FORMAT.into())
    {
        return Err(Error::usage(format!(
            "the session has format {newer}, and this seamgate reads up to {FORMAT}; upgrade seamgate"
        )));
    }
    Ok(Header::deserialize(header).map_err(|error| problem(number, &error))?.info)
}

fn read(jsonl: &str) -> Result<(SessionInfo, Vec<SessionEntry>)> {
    if jsonl.len() > SESSION_FILE_BYTES {
        return Err(Error::usage(format!("the session is larger than {SESSION_FILE_BYTES} bytes")));
    }
    let info = header(lines(jsonl).next())?;

    let mut entries: Vec<SessionEntry> = Vec::new();
    // For each entry: the index of the latest non-result message on its branch, and how many of that
    // message's calls have been answered so far.
    let mut progress: Vec<Option<(usize, usize)>> = Vec::new();
    for (number, line) in lines(jsonl).skip(1) {
        let entry = json::parse_rounding(line)
            .and_then(SessionEntry::deserialize)
            .map_err(|error| problem(number, &error))?;
        progress.push(follow(&entries, &progress, &entry).map_err(|cause| problem(number, &cause))?);
        entries.push(entry);
    }
    if info.entries != entries.len() as u64 {
        return Err(Error::usage(format!(
            "the file has {} entries, and its first line says {}; it was cut short or edited",
            entries.len(),
            info.entries
        )));
    }
    if info.leaf.is_some_and(|leaf| !(1..=info.entries).contains(&leaf)) {
        return Err(problem(0, &"its `leaf` is no entry of the file"));
    }
    if let Some((number, _)) = misplaced_summary(&entries).and_then(|id| lines(jsonl).nth(id)) {
        return Err(problem(number, &"the entry that a summary `keeps` must be on its own branch"));
    }
    Ok((info, entries))
}

/// Finds the first summary whose `keeps` is not one of its ancestors. Walking up from each summary would take
/// quadratic time, so entries are numbered in pre-order, which makes each subtree one interval.
#[expect(clippy::indexing_slicing, reason = "`follow` has checked every id")]
fn misplaced_summary(entries: &[SessionEntry]) -> Option<usize> {
    let links = || entries.iter().map(|entry| (entry.id as usize, entry.parent.unwrap_or(0) as usize));
    let mut size = vec![1; entries.len() + 1];
    links().rev().for_each(|(id, parent)| size[parent] += size[id]);
    let mut start = vec![0; size.len()];
    let mut used = vec![1; size.len()];
    for (id, parent) in links() {
        start[id] = start[parent] + used[parent];
        used[parent] += size[id];
    }
    entries.iter().find_map(|entry| {
        let EntryContent::Summary { keeps, .. } = entry.content else { return None };
        let id = entry.id as usize;
        let kept = keeps as usize;
        (!(start[kept]..start[kept] + size[kept]).contains(&start[id])).then_some(id)
    })
}

/// Checks that `entry` may follow its parent, so that providers accept every branch as a history.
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
