//! Instances and Nodes that something other than drover has ended.

use drover_api::nodeclaim::{Departure, REGISTERED};
use jiff::Timestamp;

use crate::reason::DepartureReason;
use crate::snapshot::{InstanceState, Snapshot};
use crate::state::{InstanceObservation, StateNode};

impl StateNode<'_> {
    /// The departure that follows if something outside drover has ended the instance or its Node.
    pub(super) fn loss(&self, snapshot: &Snapshot, now: Timestamp) -> Option<Departure> {
        let state = self.claim.state();
        let room_first = |reason: DepartureReason, why| Some(reason.replacing_first(why, now));
        let (reason, how) = match self.instance {
            InstanceObservation::Seen(InstanceState::Stopped) => {
                (DepartureReason::InstanceStopped, "was stopped")
            }
            InstanceObservation::Seen(InstanceState::ShuttingDown | InstanceState::Terminated) => {
                (DepartureReason::InstanceTerminated, "was terminated")
            }
            _ if self.is_gone() => {
                (DepartureReason::InstanceTerminated, "vanished from EC2's listing")
            }
            _ if self.node.map_or(state.conditions.is_true(REGISTERED), |node| node.deleting) => {
                return room_first(DepartureReason::NodeDeleted, "the Node was deleted");
            }
            // The new Node has the starting taint, and none of the labels that drover adds.
            _ if self
                .node
                .zip(state.node_name.as_ref())
                .is_some_and(|(it, had)| it.name != *had) =>
            {
                return room_first(
                    DepartureReason::NodeRenamed,
                    "its kubelet has registered under another name",
                );
            }
            _ => return None,
        };
        let listed = state.instance_id.as_deref().and_then(|id| snapshot.instance(id));
        let given = listed.and_then(|it| it.state_reason.as_deref());
        let (reason, when) = match given {
            Some(it) if it.starts_with("Server.SpotInstance") => {
                (DepartureReason::SpotInterruption, "by EC2")
            }
            _ if self.claim.is_initialized() => (reason, "outside drover"),
            _ => (DepartureReason::NeverStarted, "before it was fit for pods"),
        };
        let given = given.map(|it| format!(": {it}{}", advice(it))).unwrap_or_default();
        Some(reason.departure(format!("the instance {how} {when}{given}"), now))
    }
}

fn advice(state_reason: &str) -> &'static str {
    // EC2 gives the second when it may not use a volume's key.
    if state_reason.contains("KMS") || state_reason.starts_with("Client.InternalError") {
        "; if its volumes are encrypted with a key of your own, add that to the stack's KmsKeyArns"
    } else {
        ""
    }
}
