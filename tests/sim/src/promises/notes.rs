//! What the checks note down as it happens, because it is no longer to be seen when they need it.

use std::collections::BTreeMap;

use drover_api::labels;

use super::departures::SLACK;
use crate::api::{NODES, items, name};
use crate::faults::{Injected, Server};
use crate::world::{MINUTE, Seconds, World};

/// No deadline that is further off excuses anything.
const AT_HAND: Seconds = 15 * MINUTE + SLACK;
const LONG_SILENCE: Seconds = 30 * MINUTE - SLACK;
/// How long drover may go on believing what has stopped being so.
const LATELY: Seconds = MINUTE + SLACK;

impl World {
    pub fn take_notes(&mut self) {
        let now = self.now();
        for (id, machine) in self.ec2.machines.iter().filter(|(_, it)| it.is_live()) {
            let is_in_touch = self.is_in_touch(machine);
            let evidence = &mut self.evidence;
            let notes = [
                (
                    &mut evidence.without_api,
                    !is_in_touch || self.faults.has(&Injected::Down(Server::Kubernetes)),
                ),
                (&mut evidence.without_link, !is_in_touch || self.faults.has(&Injected::NoLinks)),
                (&mut evidence.without_add_on, !machine.add_ons.is_empty()),
                (&mut evidence.doomed, machine.doom().is_some_and(|(at, _)| at < now + AT_HAND)),
                (
                    &mut evidence.long_silent,
                    !is_in_touch && now > machine.last_heard + LONG_SILENCE,
                ),
            ];
            for (times, _) in notes.into_iter().filter(|(_, holds)| *holds) {
                times.insert(id.clone(), now);
            }
        }
        let excluded = self.objects.all(NODES).filter(|node| {
            !node["metadata"]["labels"][labels::EXCLUDE_FROM_LOAD_BALANCERS].is_null()
        });
        let since = |node: &str| self.evidence.excluded.get(node).copied().unwrap_or(now);
        self.evidence.excluded =
            excluded.map(|it| (name(it).to_owned(), since(name(it)))).collect();
        if !self.faults.has(&Injected::NoMetadata) {
            self.evidence.with_metadata = now;
        }
        if self.faults.active.keys().any(|it| matches!(it, Injected::PoolDeleted(_))) {
            self.evidence.without_pool = now;
        }
        if !self.faults.active.is_empty() || self.faults.coordinator.is_none() {
            self.evidence.last_fault = now;
        }
    }

    pub fn note_binding(&mut self, pod: &str, node: &str) {
        let taints =
            self.objects.get(NODES, node).map_or(&[][..], |it| items(&it["spec"]["taints"]));
        self.evidence.returns +=
            usize::from(taints.iter().any(|it| it["key"] == labels::LEAVING_TAINT));
        self.evidence.room_changed = self.now();
        self.evidence.bound.insert(pod.to_owned(), self.now());
    }

    pub(super) fn lately(&self, times: &BTreeMap<String, Seconds>, of: &str) -> bool {
        times.get(of).is_some_and(|at| self.now() < at + LATELY)
    }

    /// Whether drover has had a true view of the cluster for this long.
    pub(super) fn is_calm_for(&self, period: Seconds) -> bool {
        self.faults.active.is_empty() && self.now() > self.evidence.last_fault + period
    }
}
