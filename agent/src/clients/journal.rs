//! Shares the state between the agent's tasks, and keeps a copy of it on disk.
//!
//! Writes happen off to the side, so a full or hung disk never delays a drain. Whoever is about to
//! destroy the only other copy of some news waits for [`Journal::saved`] first.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use drover_protocol::InstanceId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::state::State;

const FORMAT: u32 = 1;
const SAVE_WAIT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);
const IDLE_PACE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    state: T,
}

pub(crate) struct Journal {
    path: PathBuf,
    /// With a revision that grows at each change.
    state: watch::Sender<(u64, State)>,
    saved: watch::Sender<u64>,
}

impl Journal {
    /// Starts afresh if the file is missing, unreadable, or was baked into the image by another
    /// instance: the metadata service still has the news that matters most.
    pub(crate) fn open(folder: &Path, instance: &InstanceId) -> Self {
        let path = folder.join("journal.json");
        let stored = read(&path).unwrap_or_else(|error| {
            let aside = path.with_extension("json.unreadable");
            tracing::warn!(
                "cannot read {}, and moving it to {}: {error:#}",
                path.display(),
                aside.display()
            );
            let _best_effort = std::fs::rename(&path, aside);
            None
        });
        let state = stored.filter(|state| state.instance_id == *instance);
        let state = state.unwrap_or_else(|| State::new(instance.clone()));
        Self { path, state: watch::Sender::new((0, state)), saved: watch::Sender::new(0) }
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow().1)
    }

    /// The agent has one thread, so nothing comes between the copy and its return.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.read(State::clone);
        let outcome = change(&mut state);
        if self.read(|before| *before != state) {
            self.state.send_modify(|current| *current = (current.0 + 1, state));
        }
        outcome
    }

    pub(crate) fn changes(&self) -> watch::Receiver<(u64, State)> {
        self.state.subscribe()
    }

    /// How long to wait for a change before looking again. With no notice, time alone changes
    /// nothing, and waking up is most of what an idle agent costs.
    pub(crate) fn pace(&self, tick: Duration) -> Duration {
        if self.read(|state| state.notices().next().is_some()) { tick } else { IDLE_PACE }
    }

    /// Whether everything known so far reached the disk in good time.
    pub(crate) async fn saved(&self) -> bool {
        let revision = self.state.borrow().0;
        let mut saved = self.saved.subscribe();
        tokio::time::timeout(SAVE_WAIT, saved.wait_for(|saved| *saved >= revision)).await.is_ok()
    }

    pub(crate) async fn keep_saving(&self) {
        let mut changes = self.changes();
        let mut failing = false;
        loop {
            let (revision, state) = changes.borrow_and_update().clone();
            let path = self.path.clone();
            let written = tokio::task::spawn_blocking(move || write(&path, state)).await;
            match written.unwrap_or_else(|error| Err(error.into())) {
                Ok(()) => {
                    failing = false;
                    self.saved.send_replace(revision);
                    let _never_closed = changes.changed().await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        let path = self.path.display();
                        tracing::warn!(
                            "cannot write {path}, so a restart would forget notices: {error}"
                        );
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}

fn read(path: &Path) -> Result<Option<State>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => parse(&bytes?).map(Some),
    }
}

fn parse(bytes: &[u8]) -> Result<State> {
    let Stored::<serde_json::Value> { format, state } = serde_json::from_slice(bytes)?;
    ensure!(format == FORMAT, "it has format {format}, and this version reads format {FORMAT}");
    serde_json::from_value(state).context("its content is malformed")
}

fn write(path: &Path, state: State) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec_pretty(&Stored { format: FORMAT, state })?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests;
