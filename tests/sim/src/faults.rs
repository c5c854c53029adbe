//! What goes wrong between a process and the servers that it calls.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::PAUSES;
use crate::scenario::one_in;
use crate::world::{Seconds, Shared, World};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// By the number of its run.
    Coordinator(u32),
    /// By its instance.
    Agent(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Kubernetes,
    Aws,
}

/// A fault that lasts for a while.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Injected {
    Down(Server),
    /// A third of the calls fail, half of them after they have taken effect.
    Flaky(Server),
    Slow(Server),
    Throttling,
    /// EC2's listings lag.
    LateConsistency,
    SoldOut {
        instance_type: &'static str,
    },
    NoSpot,
    /// No more than this many instances may run.
    Quota(usize),
    /// The watches of this kind lag.
    StaleWatch(&'static str),
    /// The machine reaches nothing but its metadata service.
    CutOff(String),
    /// No agent reaches the coordinator.
    NoLinks,
    /// The metadata service does not answer.
    NoMetadata,
    /// The coordinator is killed, and does not start.
    NoCoordinator,
    /// No device plugin starts.
    NoDevices,
    /// EC2 ends each new instance before it boots.
    EndsLaunches,
    /// Something taints each node that joins, until the faults stop.
    TaintsNewNodes,
    /// The scheduler binds no pod of this workload, for a reason that drover does not model.
    Refuses(&'static str),
    PoolDeleted(&'static str),
    Paused,
}

#[derive(Default)]
pub struct Faults {
    /// When each ends.
    pub active: BTreeMap<Injected, Seconds>,
    /// The run of the coordinator that is alive.
    pub coordinator: Option<u32>,
    /// It dies at the last of this many more writes.
    pub crash_after: Option<u32>,
}

impl Faults {
    pub fn has(&self, fault: &Injected) -> bool {
        self.active.contains_key(fault)
    }
}

/// The caller cannot tell whether the call took effect.
pub struct NoAnswer;

struct Fate {
    delay: Duration,
    takes_effect: bool,
    is_answered: bool,
}

impl World {
    pub fn end_spells(&mut self) {
        for (fault, end) in self.faults.active.clone() {
            if self.is_due(end) {
                self.narrate(format_args!("over: {fault:?}"));
                self.faults.active.remove(&fault);
                match fault {
                    Injected::PoolDeleted(_) => self.apply_manifests(),
                    Injected::Paused => self.remove(PAUSES, "all"),
                    _ => {}
                }
                self.stir("a spell ends");
            }
        }
    }

    fn is_dead(&self, caller: &Caller) -> bool {
        matches!(caller, Caller::Coordinator(run) if self.faults.coordinator != Some(*run))
    }

    fn fate(&mut self, caller: &Caller, server: Server, is_write: bool) -> Fate {
        let longest = if self.faults.has(&Injected::Slow(server)) { 2500 } else { 20 };
        let delay = Duration::from_millis(self.rng.u64(1..longest));
        let is_cut_off = match caller {
            Caller::Agent(instance) => self.faults.has(&Injected::CutOff(instance.clone())),
            Caller::Coordinator(_) => self.is_dead(caller),
        };
        if is_cut_off || self.faults.has(&Injected::Down(server)) {
            return Fate { delay, takes_effect: false, is_answered: false };
        }
        if let (Caller::Coordinator(_), true, Some(left)) =
            (caller, is_write, self.faults.crash_after)
        {
            self.faults.crash_after = left.checked_sub(1);
            if left == 0 {
                self.faults.coordinator = None;
                return Fate { delay, takes_effect: self.rng.bool(), is_answered: false };
            }
        }
        let fails = self.faults.has(&Injected::Flaky(server)) && one_in(&mut self.rng, 3);
        Fate { delay, takes_effect: !fails || self.rng.bool(), is_answered: !fails }
    }
}

impl Shared {
    /// A call that has been sent takes effect even if its caller gives up or dies.
    pub async fn call<T: Send + 'static>(
        &self,
        caller: &Caller,
        server: Server,
        is_write: bool,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, NoAnswer> {
        let Fate { delay, takes_effect, is_answered } = {
            let mut world = self.lock();
            world.calls_in_flight += 1;
            world.fate(caller, server, is_write)
        };
        let shared = self.clone();
        let reply = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let mut world = shared.lock();
            world.calls_in_flight -= 1;
            takes_effect.then(|| effect(&mut world))
        });
        let reply =
            reply.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if self.lock().is_dead(caller) {
            std::future::pending().await
        }
        reply.filter(|_| is_answered).ok_or(NoAnswer)
    }
}
