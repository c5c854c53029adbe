//! Accelerators that a node in service has stopped offering, or that its agent finds faulty.

use drover_api::{Duration, labels};
use jiff::Timestamp;

use crate::cluster::Resources;
use crate::output::Action;
use crate::snapshot::{Fault, Remedy, Snapshot, checked};
use crate::state::StateNode;

/// Longer than a device plugin takes to restart, or a driver to load.
const MISSING_FOR: Duration = Duration::from_secs(10 * 60);

/// A resource of which the Node offers less than it has, or none though it was launched for it.
pub(crate) fn missing_device<'a>(state_node: &StateNode<'a>) -> Option<&'a str> {
    // A driver's upgrade cordons the node for as long as it takes the devices away.
    let node = state_node
        .node
        .filter(|it| state_node.claim.is_initialized() && it.ready && !it.cordoned)?;
    let vendor = |name: &'a str| name.split('/').next();
    // Partitioning or sharing a GPU offers it under another name.
    let is_renamed = |name: &'a str| {
        node.allocatable.iter().any(|(other, count)| count > 0 && vendor(other) == vendor(name))
    };
    let is_missing = |name: &&'a str| match state_node.offers(name) {
        0 => !is_renamed(name),
        offered => offered < node.capacity.get(name),
    };
    let has = node.capacity.iter().filter(|(_, count)| *count > 0).map(|(name, _)| name);
    let expected = has.chain(state_node.claim.spec.devices.iter().map(String::as_str));
    expected.filter(|name| Resources::is_accelerator(name)).find(is_missing)
}

pub(crate) fn withdrawn(
    state_node: &StateNode,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Fault> {
    let since = state_node.claim.state().devices_missing_since.as_ref()?.0;
    let name = missing_device(state_node)?;
    (now >= snapshot.observer.after(MISSING_FOR, since)).then(|| Fault {
        reason: "DeviceWithdrawn".to_owned(),
        message: format!("for {MISSING_FOR} the node has not offered all of its {name}; see its driver and device plugin"),
        remedy: Some(Remedy::Replace),
        in_device: true,
    })
}

/// Whether or not a repair follows. While the agent is away, its last word stands.
pub(crate) fn mark_device_fault(state_node: &StateNode, snapshot: &Snapshot) -> Option<Action> {
    let node = state_node.node.filter(|_| state_node.claim.is_initialized())?;
    let is_faulty = checked(state_node.claim, snapshot)?.faults.iter().any(|it| it.in_device);
    (is_faulty != node.has_taint(labels::DEVICE_FAULT_TAINT))
        .then(|| Action::MarkDeviceFault { node: node.name.clone(), is_faulty })
}
