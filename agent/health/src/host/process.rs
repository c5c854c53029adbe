//! Finds a daemon among the host's processes. A daemon that has never been seen is not probed,
//! so a machine that simply lacks it has no fault, and no port of it is dialled.

use std::path::PathBuf;

use crate::root::{Root, numbered, text};

/// A search reads a file for each process, so after this many misses only one in this many is made.
const EAGER_SEARCHES: u32 = 20;

#[derive(Debug)]
pub(crate) struct Process {
    proc: PathBuf,
    names: &'static [&'static str],
    host_only: bool,
    last_seen: Option<u32>,
    misses: u32,
}

impl Process {
    pub(crate) fn new(root: &Root, names: &'static [&'static str]) -> Self {
        Self { proc: root.path("/proc"), names, host_only: false, last_seen: None, misses: 0 }
    }

    pub(crate) fn outside_pods(self) -> Self {
        Self { host_only: true, ..self }
    }

    /// Its process id, if it runs.
    pub(crate) fn find(&mut self) -> Option<u32> {
        if self.last_seen.is_some_and(|pid| self.is(pid)) {
            return self.last_seen;
        }
        self.misses = self.misses.wrapping_add(1);
        if !self.was_ever_seen()
            && self.misses > EAGER_SEARCHES
            && !self.misses.is_multiple_of(EAGER_SEARCHES)
        {
            return None;
        }
        let pid =
            numbered(&self.proc, "").into_iter().map(|(pid, _)| pid).find(|pid| self.is(*pid))?;
        self.last_seen = Some(pid);
        Some(pid)
    }

    pub(crate) fn was_ever_seen(&self) -> bool {
        self.last_seen.is_some()
    }

    /// Whether the host's processes can be seen, and this is not among them.
    pub(crate) fn is_missing(&mut self) -> bool {
        self.find().is_none() && text(self.proc.join("1/comm")).is_some()
    }

    fn is(&self, pid: u32) -> bool {
        let read = |file| text(self.proc.join(pid.to_string()).join(file));
        // A pod can run a process of the same name, as Docker in Docker does.
        let in_pod = || read("cgroup").is_some_and(|cgroup| cgroup.contains("kubepods"));
        read("comm").is_some_and(|name| self.names.contains(&name.as_str()))
            && !(self.host_only && in_pod())
    }
}
