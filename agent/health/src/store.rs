//! Keeps findings and the place in the kernel log across a restart of the agent.
//!
//! Nothing is kept across a reboot: it mends many faults, the probes find the others again, and
//! the disk may since have moved to other hardware or into an image.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

use crate::findings::Fault;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stored {
    version: u32,
    boot_id: String,
    /// The first kernel log record that has not been acted on.
    pub next_log_record: Option<u64>,
    pub faults: Vec<Fault>,
}

impl Stored {
    pub(crate) fn empty(boot_id: &str) -> Self {
        Self {
            version: VERSION,
            boot_id: boot_id.to_owned(),
            next_log_record: None,
            faults: Vec::new(),
        }
    }

    /// An unreadable file costs its findings, and never keeps the agent from starting.
    pub(crate) fn load(path: &Path, boot_id: &str) -> Self {
        let read = fs::read(path).and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?));
        let path = path.display();
        match read {
            Ok(stored) if stored.version != VERSION => {
                tracing::warn!(
                    "{path} has version {}, not {VERSION}; probing afresh",
                    stored.version
                );
            }
            Ok(stored) if stored.boot_id == boot_id && !boot_id.is_empty() => return stored,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot read {path}: {error}; probing afresh");
            }
            _ => {}
        }
        Self::empty(boot_id)
    }

    /// Replaces the file whole. It is not synced: what does not outlive a reboot need not be.
    pub(crate) fn save(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let file = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&file, serde_json::to_vec(self)?)?;
        file.persist(path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::report::Remedy;

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"bootId":"b1","nextLogRecord":7,"faults":[{"source":"kernel_log",
        "area":"gpu","reason":"Xid79","subject":"0000:10:00.0","message":"m","condition":null,"remedy":"replace","usualRemedy":"replace",
        "since":"2026-01-01T00:00:00Z","latched":true,"confirmed":true}]}"#;

    fn load(content: &str, boot_id: &str) -> Stored {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        Stored::load(file.path(), boot_id)
    }

    #[test]
    fn a_version_1_file_is_read() {
        let stored = load(VERSION_1, "b1");
        assert_eq!((stored.next_log_record, stored.faults[0].remedy), (Some(7), Remedy::Replace));
    }

    #[test]
    fn a_file_that_is_torn_or_from_another_boot_or_version_is_passed_over() {
        assert_eq!(load(VERSION_1, "b2"), Stored::empty("b2"));
        assert_eq!(load(&VERSION_1[..60], "b1"), Stored::empty("b1"));
        assert_eq!(load(&VERSION_1.replace(":1,", ":2,"), "b1"), Stored::empty("b1"));
    }
}
