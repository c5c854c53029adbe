//! Keeps a new node for the pods that it was launched for.
//!
//! kube-scheduler would give it to whichever pods are first in its queue, and a tight plan would
//! then leave others over. So the node opens with a taint that only its own pods tolerate. The
//! scheduler still runs every plugin on them. If no pod could be given the toleration, the node
//! opens plainly.

use std::sync::Arc;

use drover_api::{Duration, labels};
use jiff::Timestamp;

use super::LifecycleInputs;
use crate::cluster::{Node, Pod};
use crate::output::Action;
use crate::snapshot::{ActionState, Pacing, time_to_work_off};

/// Three times the scheduler's longest back-off. Its queue adds to this.
const LONGEST: u32 = 30;
/// A scheduler that is slower than that, and still at work, gets up to this many seconds more.
const OVERTIME: u32 = 90;

pub(super) struct Reservation<'a> {
    claim: &'a str,
    /// The pending pods that are meant for the node. None if no other pod could take their room.
    pods: Vec<&'a Arc<Pod>>,
    /// In seconds.
    longest: u32,
}

impl<'a> Reservation<'a> {
    pub fn new(claim: &'a str, inputs: &'a LifecycleInputs) -> Self {
        let awaited = inputs.awaited.get(claim).into_iter().flatten();
        let mut pods: Vec<_> = awaited.filter(|pod| pod.node.is_none()).collect();
        if pods.len() >= inputs.pending_pods {
            pods.clear();
        }
        let longest = LONGEST.saturating_add(time_to_work_off(inputs.pending_pods));
        Self { claim, pods, longest }
    }

    /// Nothing takes a toleration away again, so it is given while the node boots.
    pub fn admission(&self) -> Option<Action> {
        let lacking = self.pods.iter().filter(|pod| !pod.is_admitted_to(self.claim));
        let pods: Vec<_> = lacking.map(|pod| Arc::clone(pod)).collect();
        (!pods.is_empty()).then(|| Action::AddTolerations { claim: self.claim.to_owned(), pods })
    }

    /// For a node that is fit for pods. `None` while it waits for its own.
    pub fn opening(
        &self,
        node: &Node,
        fit_since: Timestamp,
        pacing: &Pacing,
        now: Timestamp,
    ) -> Option<Action> {
        let after = |seconds, time| Duration::from_secs(seconds).after(time);
        let ends = |since| {
            let overtime = after(self.longest.saturating_add(OVERTIME), since);
            after(self.longest, since).max(after(LONGEST, pacing.last_unschedulable).min(overtime))
        };
        let is_awaited = self.pods.iter().any(|pod| pod.is_admitted_to(self.claim));
        let is_admitting = self
            .admission()
            .is_some_and(|it| pacing.state_of(&it.key()) != Some(ActionState::Failed));
        let name = node.name.clone();
        match node.reserved_since {
            None if is_awaited && node.has_taint(labels::STARTING_TAINT) => {
                Some(Action::Reserve { node: name, claim: self.claim.to_owned() })
            }
            None if is_admitting
                && node.has_taint(labels::STARTING_TAINT)
                && now < ends(fit_since) =>
            {
                None
            }
            Some(since) if (is_awaited || is_admitting) && now < ends(since) => None,
            _ => Some(Action::RemoveStartupTaints { node: name }),
        }
    }
}
