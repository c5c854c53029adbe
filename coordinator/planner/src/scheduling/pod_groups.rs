//! The pods that need room, gathered into groups that planning cannot tell apart.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::devices::Devices;
use super::pools::Pool;
use super::view::View;
use super::volumes::{Mounts, Volumes};
use crate::cluster::{
    Cluster, EBS_DRIVER, Pod, PodRequirements, Resources, Selector, attachments_of,
};
use crate::output::UnschedulableReason;
use crate::snapshot::Refusal;
use crate::state::Asker;
use drover_cloud::digest::fingerprint;

/// Pods of one workload with the same needs and volumes, and the same labels where any matter.
pub(super) struct EquivalentPods<'a> {
    /// Names the group in `plannedPods`. A pod's replacement has the same key as the pod.
    pub key: String,
    /// `NAMESPACE/NAME`.
    pub workload: String,
    /// One of the pods, which stands for all.
    pub pod: &'a Pod,
    /// Those that exist, by name.
    pub pods: Vec<&'a Arc<Pod>>,
    pub count: u32,
    pub mounts: Mounts<'a>,
    /// With the volumes' attachments.
    pub requests: Resources,
    /// The scheduler has not tried these yet. They take room that there is, but cause no launch.
    pub awaits_scheduler: bool,
    /// They are yet to be evicted, to save money.
    pub is_consolidated: bool,
    /// The last time that the scheduler kept them from their room.
    pub refusal: Option<&'a Refusal>,
    /// Whether they are still waiting that out.
    is_backing_off: bool,
    pub asker: Asker,
    /// The key of their gang, if that has yet to start.
    pub waiting_gang: Option<&'a str>,
    /// The ResourceClaims that they share with other pods, each with whether these bring its devices.
    pub shared_devices: Vec<(&'a str, bool)>,
    /// What is wrong with their claims for devices, or with their gang.
    fault: Option<UnschedulableReason>,
}

impl<'a> EquivalentPods<'a> {
    pub fn needs(&self) -> &'a PodRequirements {
        &self.pod.needs
    }

    /// Whether it has a pod that is yet to be evicted.
    pub fn is_moving(&self) -> bool {
        self.pods.iter().any(|pod| pod.node.is_some())
    }

    pub fn is_buffer(&self) -> bool {
        self.asker == Asker::Buffer
    }

    /// Why no node would do.
    pub fn blocked(&self) -> Option<UnschedulableReason> {
        let refusal = || {
            self.refusal.filter(|_| self.is_backing_off).cloned().map(UnschedulableReason::Refused)
        };
        let unmodelled = self.needs().unmodelled.clone().map(UnschedulableReason::Unmodelled);
        unmodelled.or_else(|| self.fault.clone()).or_else(|| self.mounts.reason()).or_else(refusal)
    }

    /// Lists of node selectors. In each list, one must match.
    pub fn required(&self) -> impl Iterator<Item = &'a [Selector]> + '_ {
        own_selectors(self.needs()).chain(self.mounts.reach.iter().copied())
    }
}

/// A pod's node selector and required node affinity, as lists of which one must match.
pub(super) fn own_selectors(needs: &PodRequirements) -> impl Iterator<Item = &[Selector]> {
    std::iter::once(std::slice::from_ref(&needs.node_selector)).chain(needs.node_terms.as_deref())
}

/// Makes the keys of groups, hashing each shared copy of needs once.
#[derive(Default)]
pub(super) struct Keys(HashMap<*const PodRequirements, u64>);

impl Keys {
    fn needs(&mut self, pod: &Pod) -> u64 {
        *self.0.entry(Arc::as_ptr(&pod.needs)).or_insert_with(|| fingerprint(&pod.needs))
    }

    pub fn of(&mut self, pod: &Pod, mounts: &Mounts) -> String {
        let hash = fingerprint(&(self.needs(pod), &mounts.reach));
        format!("{}/{}/{:08x}", pod.namespace, pod.workload, hash >> 32)
    }
}

/// `NAMESPACE/NAME` of a key of `plannedPods`, or `headroom`.
pub(crate) fn workload_in(key: &str) -> &str {
    key.rsplit_once('/').map_or(key, |it| it.0)
}

/// Whether a key of `plannedPods` names this pod's workload.
pub(crate) fn is_key_of(key: &str, pod: &Pod) -> bool {
    key.split('/').take(2).eq([pod.namespace.as_str(), pod.workload.as_str()])
}

/// What becomes of the pods of a node that is leaving.
#[derive(Clone, Copy)]
pub(super) struct Eviction {
    pub takes_protected_pods: bool,
    pub is_consolidation: bool,
}

/// The groups, in the order in which they choose: by priority, then from the largest.
///
/// `preempting` holds the pods for which the scheduler is clearing a node.
pub(super) fn groups<'a>(
    view: &View<'a>,
    volumes: &Volumes<'a>,
    devices: &mut Devices<'a>,
    pools: &[Pool],
    leaving: &HashMap<&str, Eviction>,
    preempting: &HashSet<*const Pod>,
) -> Vec<EquivalentPods<'a>> {
    let (View { snapshot, now, .. }, cluster) = (view, &view.snapshot.cluster);
    let now = *now;
    let mut leaving_nodes: Vec<_> = leaving.iter().collect();
    leaving_nodes.sort_unstable_by_key(|it| it.0);
    let evicted = leaving_nodes.into_iter().flat_map(|(node, it)| {
        let pods = cluster.pods.on(node).iter().filter(|pod| pod.awaits_successor());
        pods.filter(move |pod| it.takes_protected_pods || !pod.is_protected(now))
    });
    let pending = view.pending_pods().iter().filter(|pod| {
        pod.is_workload()
            && pod.deleting.is_none()
            && !pod.gated
            && !preempting.contains(&Arc::as_ptr(pod))
    });
    let wanting = pending.chain(evicted);
    let existing = wanting.map(|pod| (pod, 1, true, Asker::Themselves));
    let asked = view.cluster.virtual_pods().sets.iter().filter(|_| view.only_pods_of.is_none());
    let templates = cluster
        .replicas
        .iter()
        .map(|it| (it, Asker::Themselves))
        .chain(asked.map(|it| (&it.0, it.1)));
    // The first of each stands apart, as it may bring a volume or a device for all.
    let templates = templates.flat_map(|(it, asker)| {
        [it.count.min(1), it.count.saturating_sub(1)]
            .map(|count| (&it.template, count, false, asker))
    });
    let wanted: Vec<_> = existing.chain(templates.filter(|it| it.1 > 0)).collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    let mut selected = selected_keys(cluster);
    selected.extend(
        view.cluster.virtual_pods().sets.iter().flat_map(|it| it.0.template.needs.selected_keys()),
    );
    let mut keys = Keys::default();
    let mut groups = BTreeMap::new();
    let shared = shared_claims(wanted.iter().map(|it| it.0), volumes);
    let device_users = shared_devices(wanted.iter().map(|it| it.0));
    let not_started = super::gangs::not_started(view.cluster);
    let waiting_gang = |pod: &Pod| {
        not_started.get(pod.gang_key()?.as_str()).copied().filter(|_| pod.node.is_none())
    };
    // A gang's scheduler may give its verdict on only one of the pods.
    let tried: HashSet<_> =
        wanted.iter().filter(|it| it.0.unschedulable).filter_map(|it| waiting_gang(it.0)).collect();
    for (index, (pod, count, exists, asker)) in wanted.into_iter().enumerate() {
        let mut mounts = volumes.mounts(pod, exists);
        let first_user = |claim| device_users.get(&(pod.namespace.as_str(), claim)).copied();
        let demand = devices
            .demand(pod, pools, |claim| first_user(claim).is_some_and(|first| first != index));
        let named = pod
            .device_claims
            .iter()
            .filter_map(|it| it.shareable())
            .filter(|_| demand.reach.is_empty());
        let shared_devices: Vec<_> =
            named.filter_map(|claim| Some((claim, first_user(claim)? == index))).collect();
        mounts.reach.extend(demand.reach);
        let waiting_gang = waiting_gang(pod);
        let held = waiting_gang
            .and_then(|key| view.held_gangs.get(key))
            .cloned()
            .map(UnschedulableReason::Gang);
        let fault = demand.fault.or(held);
        for claim in &pod.volume_claims {
            let Some(first) = shared.get(&(pod.namespace.as_str(), claim.as_str())) else {
                continue;
            };
            mounts.shared.push(claim);
            if let Some(at) =
                mounts.drivers.iter().position(|it| *it == EBS_DRIVER && *first != index)
            {
                mounts.drivers.remove(at);
            }
        }
        let is_tried = pod.unschedulable || waiting_gang.is_some_and(|it| tried.contains(it));
        let awaits_scheduler =
            asker == Asker::CapacityCheck || (exists && pod.node.is_none() && !is_tried);
        let labels: Vec<_> =
            pod.labels.iter().filter(|(key, _)| selected.contains(key.as_str())).collect();
        let refusal = snapshot.refusals.get(&pod.uid);
        let eviction = pod.node.as_deref().and_then(|node| leaving.get(node));
        let is_consolidated = eviction.is_some_and(|it| it.is_consolidation);
        let standing = (awaits_scheduler, is_consolidated, refusal.map(|it| (it.at, it.retry_at)));
        let others = (
            asker,
            view.cluster.gang_of(pod).map(|it| &it.key),
            waiting_gang,
            demand.requests.clone(),
            shared_devices.clone(),
            fault.is_some(),
        );
        let likeness = (
            &pod.namespace,
            &pod.workload,
            keys.needs(pod),
            mounts.clone(),
            labels,
            standing,
            others,
        );
        let group = groups.entry(likeness).or_insert_with(|| EquivalentPods {
            key: keys.of(pod, &mounts),
            workload: format!("{}/{}", pod.namespace, pod.workload),
            pod,
            pods: Vec::new(),
            count: 0,
            requests: with_attachments(&pod.needs.requests, &mounts.drivers)
                .iter()
                .chain(demand.requests.iter())
                .collect(),
            asker,
            waiting_gang,
            shared_devices,
            fault,
            mounts,
            awaits_scheduler,
            is_consolidated,
            refusal,
            is_backing_off: refusal.is_some_and(|it| now < it.retry_at),
        });
        group.count = group.count.saturating_add(count);
        group.pods.extend(exists.then_some(pod));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.pods.sort_by_key(|pod| &pod.name));
    devices.share_gpus(&mut groups);
    groups.sort_by_cached_key(|it| {
        let size = [Resources::CPU, Resources::MEMORY].map(|name| it.requests.get(name));
        std::cmp::Reverse((!it.awaits_scheduler, it.needs().priority, size))
    });
    groups
}

/// The EBS claims that several of these pods mount, each with the place of the pod that stands for
/// its one attachment.
fn shared_claims<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    volumes: &Volumes<'a>,
) -> HashMap<(&'a str, &'a str), usize> {
    let mut users: HashMap<_, Vec<_>> = HashMap::new();
    for (index, pod) in pods.enumerate() {
        for claim in &pod.volume_claims {
            users
                .entry((pod.namespace.as_str(), claim.as_str()))
                .or_default()
                .push((&pod.name, index));
        }
    }
    users.retain(|claim, users| users.len() > 1 && volumes.driver(*claim) == Some(EBS_DRIVER));
    users.into_iter().filter_map(|(claim, users)| Some((claim, users.iter().min()?.1))).collect()
}

/// The ResourceClaims that several of these pods name, each with the place of the first.
fn shared_devices<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
) -> HashMap<(&'a str, &'a str), usize> {
    let mut users: HashMap<_, Vec<_>> = HashMap::new();
    for (index, pod) in pods.enumerate() {
        for claim in pod.device_claims.iter().filter_map(|it| it.shareable()) {
            users.entry((pod.namespace.as_str(), claim)).or_default().push(index);
        }
    }
    users.into_iter().filter(|it| it.1.len() > 1).map(|(claim, users)| (claim, users[0])).collect()
}

pub(super) fn with_attachments(requests: &Resources, drivers: &[&str]) -> Resources {
    let mut all = requests.clone();
    for name in drivers.iter().map(|driver| attachments_of(driver)) {
        all.set(&name, all.get(&name) + 1);
    }
    all
}

/// The pod labels that any selector looks at. Others, such as a StatefulSet's index, split no
/// group.
fn selected_keys(cluster: &Cluster) -> HashSet<&str> {
    let templates = cluster.replicas.iter().map(|it| it.template.as_ref());
    let daemons = cluster.daemon_sets.iter().map(|it| &it.template);
    let bound = cluster.pods.of_each_node().flat_map(|it| &it.totals().selected_keys);
    let pods = cluster.pods.pending().iter().map(AsRef::as_ref).chain(templates).chain(daemons);
    pods.flat_map(|pod| pod.needs.selected_keys()).chain(bound.map(String::as_str)).collect()
}
