//! Hands on a finished record.

use std::{
    fs::DirBuilder,
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use sledger_record::{
    NodeRecord, frame,
    spool::{INBOX, Spool, give_to_owner_of, private_file},
};

use crate::arguments::Arguments;

const WRITER: &str = "steps";

/// An error is the cause and its cure, for Slurm's log.
pub fn deliver(arguments: &Arguments, record: NodeRecord) -> Result<(), String> {
    let frame = frame::encode(&record.into()).map_err(|error| error.to_string())?;
    append_to_store(&arguments.store, &frame).map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
            _ => "store= in plugstack.conf must name a writable folder that belongs to SlurmUser",
        };
        format!("cannot write to {}: {error}; {cure}", arguments.store.display())
    })
}

/// The store itself is never made here: it would be root's, and closed to the controller.
fn append_to_store(store: &Path, frame: &[u8]) -> io::Result<()> {
    let inbox = Spool::at(store.join(INBOX));
    match DirBuilder::new().mode(0o700).create(inbox.dir()) {
        Ok(()) => give_to_owner_of(store, &private_file().read(true).open(inbox.dir())?)?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    inbox.appender(WRITER)?.append(frame)
}
