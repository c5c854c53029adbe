//! The promises, checked against what is true at the moment of each effect. Nothing here calls
//! the planner, and it reads objects as plain JSON.

mod departures;
mod instances;
mod notes;
mod settling;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use drover_protocol::NoticeKind;

use crate::world::{Seconds, World, timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broken {
    /// Its number in docs/reliability.md.
    pub promise: u8,
    pub at: jiff::Timestamp,
    pub how: String,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "promise {} broken at {}: {}", self.promise, self.at, self.how)
    }
}

/// What the checks remember of the past.
#[derive(Default)]
pub struct Evidence {
    pub broken: Option<Broken>,
    /// The instances that a claim has named.
    claimed: BTreeSet<String>,
    /// The tokens of launches that were given up on for want of an answer.
    abandoned: BTreeSet<String>,
    /// The instances that have had a hardware fault.
    pub faulty: BTreeSet<String>,
    /// By instance: when it last could not reach the API server, or else the coordinator.
    without_api: BTreeMap<String, Seconds>,
    without_link: BTreeMap<String, Seconds>,
    /// When the metadata service last answered.
    with_metadata: Seconds,
    /// The instances whose agent has read a spot notice from the queue.
    pub warned: BTreeSet<String>,
    /// The instances whose spot notice the coordinator has taken from the queue.
    pub taken_by_coordinator: BTreeSet<String>,
    /// By claim: when it last began to leave voluntarily.
    departed: BTreeMap<String, Seconds>,
    /// By claim: the instances that have been ordered for its pods since then.
    replacements: BTreeMap<String, Vec<String>>,
    /// By claim: the workloads of its pods that were fully available when it began to leave.
    moved: BTreeMap<String, Vec<String>>,
    /// When a pod was last bound, or an event befell the cluster.
    pub room_changed: Seconds,
    pub scaled: Seconds,
    pub failed_starts: u32,
    /// When the pause in force began.
    pub paused_since: Seconds,
    /// When there was last any fault, or a new coordinator; and when a pool was last absent.
    pub last_fault: Seconds,
    without_pool: Seconds,
    /// The instances that AWS has announced something for.
    pub notified: BTreeSet<(String, NoticeKind)>,
    /// By instance: when it last had a true deadline at hand, had been silent for half an hour, and
    /// lacked an add-on.
    doomed: BTreeMap<String, Seconds>,
    long_silent: BTreeMap<String, Seconds>,
    without_add_on: BTreeMap<String, Seconds>,
    /// By node: since when it has been out of load balancers.
    excluded: BTreeMap<String, Seconds>,
    /// By pod: when it was bound.
    bound: BTreeMap<String, Seconds>,
    /// How many pods have been bound to a node that was closed.
    pub returns: usize,
    /// When each instance was launched for pods, from the oldest.
    launches: Vec<Seconds>,
    /// The pods that have been told why no node can hold them.
    explained: BTreeSet<String>,
    is_settled: bool,
}

impl World {
    pub fn broke(&mut self, promise: u8, how: String) {
        let broken = Broken { promise, at: timestamp(self.now()), how };
        self.narrate(&broken);
        self.evidence.broken.get_or_insert(broken);
    }

    fn require(&mut self, promise: u8, holds: bool, how: impl fmt::Display) {
        if !holds {
            self.broke(promise, how.to_string());
        }
    }
}
