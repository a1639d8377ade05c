//! Governed calls a second, with the store in PostgreSQL.

use anyhow::{Result, ensure};
use seamgate::PostgresStore;

use crate::calls::{Caller, MANY};
use crate::postgres_server::Postgres;
use crate::report::{Target, targets};
use crate::workload::{ENGINEER, Project, RULES};
use crate::{Scale, process};

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (server, scratch) = (Postgres::with_fsync(true), process::scratch()?);
    let fsync: String = server.connect().query_one("SHOW fsync", &[])?.try_get(0)?;
    ensure!(fsync == "on", "the server does not wait for the disk");

    let store = PostgresStore::new(server.url()).key_file(scratch.path().join("audit.key"));
    let builder = Project::write(scratch.path(), RULES, &[ENGINEER])?.builder()?;
    let caller = Caller::new(builder.store_in_postgres(store).build()?)?;
    let gain = caller.throughput(scale.pick(5, 1), scale.pick(500, 30))?;
    caller.finish()?;
    targets(&[(&format!("{MANY} callers against one"), gain, Target::None)]);
    Ok(())
}
