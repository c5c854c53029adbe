//! The pods that the scheduler has found no node for.

use std::collections::BTreeMap;

use drover_planner::Snapshot;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pending {
    /// `NAMESPACE/NAME`.
    pub workload: String,
    pub count: usize,
    /// The one that has waited longest.
    pub pod: String,
    pub since: Option<Timestamp>,
    /// The scheduler's reason for that one.
    pub message: String,
}

/// From the workload that has waited longest.
pub(super) fn by_workload(snapshot: &Snapshot) -> Vec<Pending> {
    let pods = snapshot.cluster.pods.iter();
    let mut waiting: Vec<_> =
        pods.filter(|it| it.node.is_none() && it.unschedulable && it.deleting.is_none()).collect();
    waiting.sort_by_key(|pod| (pod.created, &pod.namespace, &pod.name));
    let (mut all, mut places) = (Vec::new(), BTreeMap::new());
    for pod in waiting {
        let place = *places.entry((&pod.namespace, &pod.workload)).or_insert_with(|| {
            all.push(Pending {
                workload: format!("{}/{}", pod.namespace, pod.workload),
                count: 0,
                pod: pod.name.clone(),
                since: pod.created,
                message: pod.scheduler_message.as_deref().unwrap_or_default().to_owned(),
            });
            all.len() - 1
        });
        all[place].count += 1;
    }
    all
}
