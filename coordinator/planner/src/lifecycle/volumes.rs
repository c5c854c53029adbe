//! Whether a drained node still has volumes that other nodes may be waiting for.

use crate::cluster::{Cluster, Node};
use crate::state::StateNode;

/// Those of the pods that end with the node, such as a DaemonSet's, are never detached.
pub(super) fn are_attached(state_node: &StateNode, node: &Node, cluster: &Cluster) -> bool {
    let staying = state_node.pods.iter().filter(|pod| !pod.is_finished());
    let claims: Vec<_> =
        staying.flat_map(|pod| pod.volume_claims.iter().map(|it| (&pod.namespace, it))).collect();
    let kept =
        cluster.volume_claims.iter().filter(|it| claims.contains(&(&it.namespace, &it.name)));
    let kept: Vec<_> = kept.filter_map(|it| it.volume.as_ref()).collect();
    let mut attachments = cluster.volume_attachments.iter().filter(|it| it.node == node.name);
    node.volumes_attached > claims.len()
        || attachments.any(|it| it.volume.as_ref().is_none_or(|volume| !kept.contains(&volume)))
}
