//! When a silent machine is taken for dead.

use drover_api::Duration;
use jiff::Timestamp;

use crate::snapshot::{Fault, Remedy, Snapshot};
use crate::state::StateNode;

/// With EC2 as a second witness. A reboot fails its checks too, and is mostly over by then.
const IMPAIRED_FOR: Duration = Duration::from_secs(2 * 60);
/// With none.
const SILENT_FOR: Duration = Duration::from_secs(30 * 60);

pub(crate) fn death(state_node: &StateNode, snapshot: &Snapshot, now: Timestamp) -> Option<Fault> {
    let (since, instance) =
        (state_node.node?.silent_since()?, state_node.claim.state().instance_id.as_ref()?);
    if snapshot.agents.contains_key(instance) {
        return None;
    }
    let since = snapshot.agents_last_heard.get(instance).map_or(since, |heard| since.max(*heard));
    let has_lasted = |wait| now >= snapshot.observer.after(wait, since);
    let is_impaired = snapshot.status_of(state_node.claim, now).is_some_and(|it| it.is_impaired);
    let (reason, message) = if is_impaired && has_lasted(IMPAIRED_FOR) {
        ("InstanceImpaired", "the node is silent, and fails EC2's status checks".to_owned())
    } else if has_lasted(SILENT_FOR) {
        ("NodeSilent", format!("neither the kubelet nor an agent has been heard for {SILENT_FOR}"))
    } else {
        return None;
    };
    Some(Fault {
        reason: reason.to_owned(),
        message,
        remedy: Some(Remedy::Replace),
        in_device: false,
    })
}
