//! The nodes that exist or are on their way, each with the room that it has or will have.
//!
//! A claim and its Node are one host. Until the node is open, the host is what the claim says it
//! will be, so the pods that it was launched for fit it in every round in between. From then on it
//! is only what its Node reports.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_api::labels::{self, HOSTNAME};
use drover_api::nodeclaim::{INITIALIZED, Offering, Phase};
use drover_api::{CapacityType, NodeClaim, Taint};
use drover_cloud::resources::EFA;
use jiff::Timestamp;

use super::daemons::Daemon;
use super::devices::Devices;
use super::offering_labels;
use super::pod_groups::{own_selectors, with_attachments};
use super::pools::Pool;
use super::resource_vec::{self, ResourceIndex, ResourceVec, UNLIMITED};
use super::view::View;
use super::volumes::Volumes;
use crate::catalog::{InstanceType, canonical_key};
use crate::cluster::{
    EBS_DRIVER, Labels, NO_PODS, Node, NodePods, Pod, PodDigest, PodRequirements, Resources,
    Selector, attachments_of,
};
use crate::pricing::{PricedNode, Prices};
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, departure_of};

pub(super) struct ExistingNode<'a> {
    pub claim: Option<&'a NodeClaim>,
    pub node: Option<&'a Node>,
    /// For a node of a fixed-size pool that this plan launches, its place among the new nodes.
    pub new_node: Option<usize>,
    pub pool: Option<usize>,
    pub labels: Cow<'a, Labels>,
    pub taints: Vec<Taint>,
    pub stage: Stage,
    pub bound: &'a NodePods,
    /// The pods that are nominated for it, and the daemons that it will get.
    pub expected: Vec<&'a Pod>,
    pub free: ResourceVec,
    pub allocatable: ResourceVec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Schedulable,
    InFlight,
    /// It keeps its pods and takes no more.
    Unschedulable,
    MarkedForDeletion,
}

impl<'a> ExistingNode<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.with_expected(self.bound)
    }

    /// Some of its bound pods, and all that it expects.
    pub fn with_expected(&self, bound: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Pod> + Clone {
        bound.iter().map(Arc::as_ref).chain(self.expected.iter().copied())
    }

    /// In the order of [`Self::pods`].
    pub fn digests(&self) -> impl Iterator<Item = PodDigest> {
        let expected = self.expected.iter().map(|pod| PodDigest::of(pod));
        self.bound.totals().digests.iter().copied().chain(expected)
    }

    pub fn workloads(&self) -> usize {
        self.bound.totals().workloads + self.expected.iter().filter(|pod| pod.is_workload()).count()
    }

    pub fn takes_pods(&self) -> bool {
        self.stage <= Stage::InFlight
    }

    pub fn name(&self) -> &str {
        self.node.map(|it| it.name.as_str()).or(self.claim.map(NodeClaim::name)).unwrap_or_default()
    }

    /// Whether the scheduler had tried it by then.
    pub fn was_open_at(&self, at: Timestamp) -> bool {
        let opened = match self.claim {
            Some(claim) => claim.state().conditions.true_since(INITIALIZED),
            None => self.node.and_then(|node| node.created),
        };
        self.stage == Stage::Schedulable && opened <= Some(at)
    }

    /// Whether it leaves only once its pods run elsewhere, so that the scheduler sees both at once.
    pub fn waits_for_replacement(&self) -> bool {
        let waits = |claim: &NodeClaim| {
            claim.state().phase != Phase::Terminating
                && departure_of(claim).is_none_or(|it| it.replace_first)
        };
        self.stage == Stage::MarkedForDeletion
            && self.node.is_some_and(|it| it.ready)
            && self.claim.is_none_or(waits)
    }

    /// Since when it has been leaving in a way that calls for a replacement first. A consolidation
    /// does not: it must fit the limits as they are.
    pub fn replaced_since(&self) -> Option<Timestamp> {
        let Some(claim) = self.claim else { return self.node?.closed_since };
        let departure =
            departure_of(claim).filter(|it| it.replace_first && it.price_ceiling.is_none());
        departure.map(|it| it.since.0)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let own = self.labels.get(key).or_else(|| self.labels.get(canonical_key(key)));
        own.map(String::as_str)
            .or_else(|| matches!(key, HOSTNAME | Selector::NODE_NAME).then(|| self.name()))
    }

    pub fn matches_one(&self, selectors: &[Selector]) -> bool {
        selectors.iter().any(|selector| selector.0.iter().all(|it| it.admits(self.label(&it.key))))
    }

    pub fn suits(&self, needs: &PodRequirements) -> bool {
        needs.barred_by(&self.taints).is_none()
            && own_selectors(needs).all(|it| self.matches_one(it))
    }

    /// `None` for a node of no pool.
    pub fn priced(
        &self,
        prices: &Prices<'a>,
        cluster: &'a ClusterState<'a>,
    ) -> Option<PricedNode<'a>> {
        if let Some(claim) = self.claim {
            return Some(prices.of_claim(&cluster.node_of_claim(claim)));
        }
        let labels = &self.pool.and(self.node)?.labels;
        let kind = cluster.snapshot.catalog.get(labels.get(labels::INSTANCE_TYPE)?)?;
        let is_on_demand = labels
            .get(labels::CAPACITY_TYPE)
            .is_none_or(|it| it == CapacityType::OnDemand.as_str());
        let zone = labels.get(labels::ZONE).map_or("", String::as_str);
        is_on_demand.then(|| {
            PricedNode::new(Some(kind), zone, CapacityType::OnDemand, labels, kind.on_demand)
        })
    }

    /// The offering that its claim got, or is likeliest to get.
    pub fn offering(claim: &NodeClaim) -> Offering {
        let status = claim.state();
        match (&status.instance_type, &status.zone) {
            (Some(name), Some(zone)) => {
                Offering { instance_type: name.clone(), zone: zone.clone(), ..Offering::default() }
            }
            _ => claim.spec.offerings.first().cloned().unwrap_or_default(),
        }
    }
}

/// The hosts with no room worked out yet: open ones first, each kind from the oldest.
pub(super) fn hosts<'a>(
    view: &View<'a>,
    pools: &[Pool],
    emptied: &[&str],
) -> Vec<ExistingNode<'a>> {
    let snapshot = view.snapshot;
    let nodes = snapshot.cluster.nodes.iter().map(Arc::as_ref);
    let node_of = |claim| view.cluster.node_of_claim(claim).node;
    let mut hosts: Vec<_> =
        snapshot.claims.iter().map(|it| of_claim(it, node_of(it), snapshot)).collect();
    let claimed: HashSet<_> = hosts.iter().filter_map(|it| Some(it.node?.name.as_str())).collect();
    hosts.extend(nodes.filter(|node| !claimed.contains(node.name.as_str())).map(|node| {
        // Only an orphan has the taint and no claim.
        let is_orphan = node.has_taint(labels::LEAVING_TAINT);
        let host = of_node(node);
        ExistingNode {
            stage: if is_orphan { Stage::MarkedForDeletion } else { host.stage },
            ..host
        }
    }));
    for host in &mut hosts {
        let is_left_out = |claim: &NodeClaim| {
            claim.is_leaving()
                && view.only_pods_of.as_ref().is_some_and(|it| !it.contains(claim.name()))
        };
        if let Some(node) = host.node.filter(|_| !host.claim.is_some_and(is_left_out)) {
            host.bound = snapshot.cluster.pods.on(&node.name);
        }
        let is_cordoned = host.claim.is_some_and(|it| view.cordoned.contains(it.name()));
        if is_cordoned && host.node.is_some_and(|it| !it.admits_only_daemons()) {
            host.stage = host.stage.max(Stage::Unschedulable);
        }
        if host.claim.is_some_and(|claim| emptied.contains(&claim.name())) {
            host.stage = Stage::MarkedForDeletion;
        }
        let name =
            host.claim.map(|it| it.spec.node_pool.as_str()).or(host.label(labels::NODE_POOL));
        host.pool = pools.iter().position(|pool| Some(pool.name) == name);
    }
    let created = |host: &ExistingNode| match host.claim {
        Some(claim) => claim.metadata.creation_timestamp.as_ref().map(|it| it.0),
        None => host.node.and_then(|it| it.created),
    };
    hosts.sort_by_cached_key(|it| (it.stage, created(it), it.name().to_owned()));
    hosts
}

fn of_node(node: &Node) -> ExistingNode<'_> {
    let open = node.ready && !is_unschedulable(node) && !node.is_starting();
    ExistingNode {
        claim: None,
        node: Some(node),
        new_node: None,
        pool: None,
        labels: Cow::Borrowed(&node.labels),
        taints: node.taints_of_others(),
        stage: if open { Stage::Schedulable } else { Stage::Unschedulable },
        bound: &NO_PODS,
        expected: Vec::new(),
        free: ResourceVec::new(),
        allocatable: ResourceVec::new(),
    }
}

fn is_unschedulable(node: &Node) -> bool {
    (node.cordoned && !node.admits_only_daemons())
        || node.deleting
        || node.has_taint(labels::LEAVING_TAINT)
}

fn of_claim<'a>(
    claim: &'a NodeClaim,
    node: Option<&'a Node>,
    snapshot: &Snapshot,
) -> ExistingNode<'a> {
    // The claim and the Node are watched apart, so either may be the first to show it open.
    let mut host = match node.filter(|node| claim.is_initialized() && !node.is_starting()) {
        Some(node) => of_node(node),
        None => {
            let (class, spec) =
                (snapshot.class(&claim.spec.node_class).map(AsRef::as_ref), &claim.spec);
            let mut labels = node.map(|it| it.labels.clone()).unwrap_or_default();
            labels.extend(offering_labels(
                &snapshot.catalog,
                class,
                &ExistingNode::offering(claim),
                spec.capacity_type,
            ));
            labels.extend(spec.labels.clone());
            let stage = if node.is_some_and(is_unschedulable) {
                Stage::Unschedulable
            } else {
                Stage::InFlight
            };
            let (labels, taints) = (Cow::Owned(labels), spec.taints.clone());
            ExistingNode {
                claim: None,
                node,
                new_node: None,
                pool: None,
                labels,
                taints,
                stage,
                bound: &NO_PODS,
                expected: Vec::new(),
                free: ResourceVec::new(),
                allocatable: ResourceVec::new(),
            }
        }
    };
    host.claim = Some(claim);
    if claim.is_leaving() {
        host.stage = Stage::MarkedForDeletion;
    }
    host
}

/// Pods that wait for their victims to end count as bound to their nominated nodes. Returns them.
pub(super) fn add_nominated_pods<'a>(
    hosts: &mut [ExistingNode<'a>],
    pending: &'a [Arc<Pod>],
) -> HashSet<*const Pod> {
    let mut preempting = HashSet::new();
    for pod in pending.iter().filter(|pod| pod.deleting.is_none()) {
        let Some(name) = &pod.nominated_node else { continue };
        let is_victim = |it: &Pod| it.deleting.is_some() && it.needs.priority < pod.needs.priority;
        let host = hosts.iter_mut().find(|it| it.stage == Stage::Schedulable && it.name() == name);
        if let Some(host) = host.filter(|it| it.pods().any(is_victim)) {
            host.expected.push(pod);
            preempting.insert(Arc::as_ptr(pod));
        }
    }
    preempting
}

/// What is needed to work out the room on a host.
pub(super) struct AvailableResources<'s, 'a> {
    pub snapshot: &'a Snapshot,
    pub types: &'s HashMap<&'a str, &'a InstanceType>,
    pub pools: &'s [Pool<'a>],
    pub daemons: &'s [Daemon<'a>],
    pub volumes: &'s Volumes<'a>,
    pub devices: &'s Devices<'a>,
    pub cluster: &'a ClusterState<'a>,
    pub dims: &'s ResourceIndex,
}

impl<'a> AvailableResources<'_, 'a> {
    pub fn measure(&self, hosts: &mut [ExistingNode<'a>]) {
        let attachments = attachments_of("");
        let counts_volumes = self.dims.names().any(|name| name.starts_with(&attachments));
        let csi: HashMap<_, _> = self
            .snapshot
            .cluster
            .csi_nodes
            .iter()
            .map(|it| (it.name.as_str(), &it.limits))
            .collect();
        for host in hosts.iter_mut().filter(|host| host.takes_pods()) {
            let limits = csi.get(host.name());
            let amount = |name: &str| match name.strip_prefix(&attachments) {
                Some(driver) => {
                    let by_formula = || self.predicted(host, name).filter(|_| driver == EBS_DRIVER);
                    limits
                        .and_then(|it| it.get(driver).copied())
                        .or_else(by_formula)
                        .unwrap_or(UNLIMITED)
                }
                None => self
                    .devices
                    .on_host(name, host, self.pools)
                    .unwrap_or_else(|| self.allocatable(host, name)),
            };
            let mut free: ResourceVec = self.dims.names().map(amount).collect();
            host.allocatable = free.clone();
            let expected = host.expected.iter().map(|pod| &pod.needs.requests);
            for requests in expected.chain([&host.bound.totals().requests]) {
                resource_vec::add(&mut free, &self.dims.vector(requests), -1);
            }
            if counts_volumes {
                let attached = with_attachments(
                    &Resources::default(),
                    &self.volumes.attached(&Vec::from_iter(host.pods())),
                );
                resource_vec::add(&mut free, &self.dims.vector(&attached), -1);
            }
            for daemon in self.daemons {
                let is_its = |pod: &Pod| {
                    pod.is_daemon()
                        && pod.workload == daemon.pod.workload
                        && pod.namespace == daemon.pod.namespace
                };
                if !host.with_expected(&host.bound.totals().daemons).any(is_its)
                    && host.suits(&daemon.pod.needs)
                {
                    resource_vec::add(&mut free, &self.dims.vector(&daemon.requests), -1);
                    host.expected.push(daemon.pod);
                }
            }
            host.free = free;
        }
    }

    fn allocatable(&self, host: &ExistingNode, resource: &str) -> i64 {
        let published =
            |node: &Node| self.cluster.devices.counts(&node.name).map_or(0, |it| it.get(resource));
        match host.node.map_or(0, |node| {
            Some(node.allocatable.get(resource))
                .filter(|it| *it > 0)
                .unwrap_or_else(|| published(node))
        }) {
            // A device plugin lists its resource some time after the node joins, and at first as 0.
            0 if host.stage == Stage::InFlight => self.predicted(host, resource).unwrap_or(0),
            reported => reported,
        }
    }

    fn predicted(&self, host: &ExistingNode, resource: &str) -> Option<i64> {
        let (claim, pool) = (host.claim?, &self.pools[host.pool?]);
        if resource == EFA && pool.class.is_none_or(|it| !it.has_fixed_efas) {
            return host.label(labels::EFA_INTERFACES)?.parse().ok();
        }
        let name = claim.state().instance_type.as_ref().or(claim
            .spec
            .offerings
            .first()
            .map(|it| &it.instance_type))?;
        let it = self.types.get(name.as_str())?;
        let least = pool
            .class
            .filter(|_| resource == Resources::STORAGE)
            .and_then(|class| class.kind.least_storage(it));
        let asked = host
            .label(labels::EPHEMERAL_STORAGE)
            .and_then(|it| it.parse::<u32>().ok())
            .map_or(0, |gib| i64::from(gib) << 30);
        Some(
            pool.sizes
                .allocatable(it, resource)
                .min(least.map_or(i64::MAX, |least| least.max(asked))),
        )
    }
}
