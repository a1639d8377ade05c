//! `seamgate audit follow`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::auditor::{self, Filter, Page, Take, ocsf_event};
use crate::cli::Context;
use crate::cli::output::Exit;
use crate::contract::{Error, Result, json};
use crate::regular_file;
use crate::store::Store;

const POLL: Duration = Duration::from_millis(500);
/// The cursor is saved after this many records, and at the end of the log.
const BATCH_RECORDS: u64 = 1000;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A file that keeps the place, so that the next start goes on from there
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Start after this record, if there is no cursor yet [default: at the first]
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// Stop at the end of the log
    #[arg(long)]
    once: bool,
    /// Include arguments, results and reasons. No erasure reaches a copy in another system
    #[arg(long)]
    payloads: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let store = context.existing_store()?;
    let saved = args.cursor.as_deref().map(|file| read_cursor(&store, file)).transpose()?.flatten();
    let mut after = saved.or(args.after);
    loop {
        let page = Page { after, before: None, take: Take::First(BATCH_RECORDS) };
        let mut last = None;
        let mut lines = io::stdout().lock();
        let mut written = Ok(());
        let later = auditor::search(&store, &Filter::default(), page, |told| {
            written = lines.write_all(json::line(&ocsf_event(&told, args.payloads)).as_bytes());
            last = Some((told.record.seq, told.hash));
            written.as_ref().copied().map_err(Error::failed)
        });
        // Save the cursor only after its records have been flushed, so that a crash may repeat events but
        // never loses any.
        match written.and_then(|()| lines.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Success),
            written => written.map_err(|error| Error::failed(format!("cannot write the events: {error}")))?,
        }
        let is_at_end = later?.is_none();
        if let Some((seq, hash)) = last {
            after = Some(seq);
            args.cursor
                .iter()
                .try_for_each(|file| save_cursor(file, &format!("{seq} {}\n", hex::encode(hash))))?;
        }
        match (is_at_end, args.once) {
            (true, true) => return Ok(Exit::Success),
            (true, false) => std::thread::sleep(POLL),
            (false, _) => {}
        }
    }
}

/// Returns the `seq` of the last record that was sent. The cursor also has its hash, which shows whether this
/// is still the same log.
fn read_cursor(store: &Store, file: &Path) -> Result<Option<u64>> {
    let name = file.display();
    let text = match regular_file::open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::usage(format!("cannot read {name}: {error}"))),
        Ok(opened) => crate::cli::context::read_all(opened, &name.to_string(), 1024)?,
    };
    if text.trim().is_empty() {
        return Ok(None);
    }
    let parts = text.trim().split_once(' ').and_then(|(seq, hash)| Some((seq.parse::<u64>().ok()?, hash)));
    let (seq, hash) =
        parts.ok_or_else(|| Error::usage(format!("{name} is not a cursor; name a new file")))?;
    let mut is_same = false;
    auditor::search(store, &Filter::default(), Page::of_record(seq), |told| {
        is_same = hex::encode(told.hash) == hash;
        Ok(())
    })?;
    is_same.then_some(Some(seq)).ok_or_else(|| {
        Error::failed(format!(
            "the log does not have the record {seq} at which {name} stopped: it is another log, or was restored or \
             rewritten. Find out which, and then name a new cursor, with --after"
        ))
    })
}

fn save_cursor(file: &Path, text: &str) -> Result<()> {
    crate::regular_file::replace(file, text)
        .map_err(|error| Error::failed(format!("cannot write {}: {error}", file.display())))
}
