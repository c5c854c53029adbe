//! The DaemonSets, which take room on each node before any other pod does.

use crate::cluster::{Cluster, FastMap, Pod, Resources};

pub(super) struct Daemon<'a> {
    /// Its template. The name is the DaemonSet's.
    pub pod: &'a Pod,
    pub requests: Resources,
}

/// Admission may give a pod more than its template asks, through a LimitRange or an injected
/// sidecar, so a daemon is taken to need at least what its newest pod has.
pub(super) fn daemons(cluster: &Cluster) -> Vec<Daemon<'_>> {
    let mut newest: FastMap<(&str, &str), &Pod> = FastMap::default();
    let bound = cluster.pods.of_each_node().flat_map(|it| &it.totals().daemons);
    for pod in bound.chain(cluster.pods.pending().iter().filter(|pod| pod.is_daemon())) {
        let known = newest.entry((&pod.namespace, &pod.workload)).or_insert(pod);
        if (pod.created, &pod.name) > (known.created, &known.name) {
            *known = pod;
        }
    }
    let mut daemons: Vec<_> = (cluster.daemon_sets.iter().map(|set| &set.template))
        .map(|pod| {
            let mut requests = pod.needs.requests.clone();
            if let Some(real) = newest.get(&(pod.namespace.as_str(), pod.workload.as_str())) {
                requests.raise_to(&real.needs.requests);
            }
            Daemon { pod, requests }
        })
        .collect();
    daemons.sort_by_key(|it| (&it.pod.namespace, &it.pod.name));
    daemons
}
