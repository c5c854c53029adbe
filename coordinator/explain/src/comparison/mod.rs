//! What a cluster costs now, beside what drover would run for the same pods.
//!
//! The saving must be one that can be had. So both sides are priced from one catalog, pending pods
//! count on neither, and a node stays in the bill if one of its pods could run on no new node.

mod groups;
mod prices;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::{CapacityType, NodePool};
use drover_planner::Snapshot;
use drover_planner::class::NodeClass;
use drover_planner::cluster::{DaemonSet, Node, Phase, Pod};
use drover_planner::output::Provisioning;
use drover_planner::scheduling::schedule;
use jiff::Timestamp;
use serde::Serialize;

use prices::{Machine, Prices};

pub use zones::{for_cluster, for_pools};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Comparison {
    /// Every node that has a price.
    pub current: Bill,
    /// The launches, and the nodes that stay.
    pub proposed: Bill,
    /// US dollars. Below 0 if drover would cost more, as with headroom that is not there today.
    pub saving_per_hour: f64,
    pub saving_from: Sources,
    /// There was no pool, so one was made in the likeness of each group of nodes.
    pub pools_assumed: bool,
    /// The nodes that stay as they are.
    pub kept: Vec<Kept>,
    /// How many pods have no node now.
    pub pending_pods: usize,
    /// The launches, and the pods that keep their nodes from being replaced.
    #[serde(skip)]
    pub plan: Provisioning,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Bill {
    pub nodes: usize,
    pub vcpus: u64,
    /// Of the vCPUs, from 0 to 1.
    pub spot_share: Option<f64>,
    /// US dollars.
    pub cost_per_hour: f64,
    /// The same with commitments, which are paid for whether they are used or not.
    pub paid_per_hour: f64,
    /// The same at on-demand prices.
    #[serde(skip)]
    list_per_hour: f64,
}

/// The parts of a saving, in US dollars an hour. Any may be below 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sources {
    /// Fewer or cheaper instances, at on-demand prices.
    pub packing: f64,
    pub spot: f64,
    pub commitments: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kept {
    pub node: String,
    pub reason: String,
}

/// Some nodes, and what may be launched in their place.
struct Trial<'a> {
    nodes: Vec<&'a Node>,
    pools: Vec<Arc<NodePool>>,
    classes: Vec<Arc<NodeClass>>,
}

impl Comparison {
    pub fn of(snapshot: &Snapshot, now: Timestamp) -> Self {
        Self::keeping(snapshot, BTreeMap::new(), now)
    }

    /// `kept` gives, by name, more nodes that stay and why.
    pub(crate) fn keeping(
        snapshot: &Snapshot,
        mut kept: BTreeMap<String, String>,
        now: Timestamp,
    ) -> Self {
        let prices = Prices::new(snapshot, now);
        let nodes: Vec<&Node> = snapshot.cluster.nodes.iter().map(Arc::as_ref).collect();
        let pools_assumed = snapshot.pools.is_empty();
        let only_pooled = !pools_assumed && nodes.iter().any(|it| groups::pool_of(it).is_some());
        let excused = nodes
            .iter()
            .filter_map(|node| Some((node.name.clone(), why_kept(node, &prices, only_pooled)?)));
        kept.extend(excused);
        let candidates: Vec<_> =
            nodes.iter().copied().filter(|it| !kept.contains_key(&it.name)).collect();
        let trials = match pools_assumed {
            true => groups::like_for_like(&candidates),
            false => vec![Trial {
                nodes: candidates,
                pools: snapshot.pools.clone(),
                classes: snapshot.classes.clone(),
            }],
        };
        let mut plan = Provisioning::default();
        for trial in &trials {
            replace(snapshot, trial, &mut kept, &mut plan, now);
        }
        let staying = nodes
            .iter()
            .filter(|it| kept.contains_key(&it.name))
            .filter_map(|it| prices.of_node(it));
        let launched = plan.launches.iter().filter_map(|it| prices.of_launch(it));
        let current = Bill::of(nodes.iter().filter_map(|it| prices.of_node(it)), &prices);
        let proposed = Bill::of(staying.chain(launched), &prices);
        let [packing, on_instances, saving_per_hour] = [
            current.list_per_hour - proposed.list_per_hour,
            current.cost_per_hour - proposed.cost_per_hour,
            current.paid_per_hour - proposed.paid_per_hour,
        ]
        .map(crate::dollars);
        let [spot, commitments] =
            [on_instances - packing, saving_per_hour - on_instances].map(crate::dollars);
        let waiting =
            snapshot.cluster.pods.iter().filter(|it| it.node.is_none() && it.is_workload());
        let from_files = snapshot.cluster.replicas.iter().map(|it| it.count as usize);
        Self {
            saving_per_hour,
            saving_from: Sources { packing, spot, commitments },
            current,
            proposed,
            pools_assumed,
            kept: kept.into_iter().map(|(node, reason)| Kept { node, reason }).collect(),
            pending_pods: waiting.count() + from_files.sum::<usize>(),
            plan,
        }
    }
}

impl Bill {
    fn of<'a>(machines: impl Iterator<Item = Machine<'a>>, prices: &Prices) -> Self {
        let (mut bill, mut spot_vcpus, mut priced) = (Self::default(), 0, Vec::new());
        for machine in machines {
            bill.vcpus += machine.vcpus;
            bill.cost_per_hour += machine.priced.instance;
            bill.list_per_hour += machine.list_price;
            if machine.capacity_type == CapacityType::Spot {
                spot_vcpus += machine.vcpus;
            }
            priced.push(machine.priced);
        }
        bill.nodes = priced.len();
        bill.spot_share = (bill.vcpus > 0).then(|| spot_vcpus as f64 / bill.vcpus as f64);
        bill.cost_per_hour = crate::dollars(bill.cost_per_hour);
        bill.paid_per_hour = crate::dollars(prices.paid(&priced));
        bill
    }
}

fn why_kept(node: &Node, prices: &Prices, only_pooled: bool) -> Option<String> {
    let has = |label: &str| node.labels.contains_key(label);
    let reason = if prices.of_node(node).is_none() {
        return Some(match prices::type_of(node) {
            Some(name) => format!("the catalog has no price for {name}, so neither side counts it"),
            None => "it has no EC2 instance type, so neither side counts it".to_owned(),
        });
    } else if has("node-role.kubernetes.io/control-plane") || has("node-role.kubernetes.io/master")
    {
        "it runs the control plane"
    } else if only_pooled && groups::pool_of(node).is_none() {
        "it belongs to no pool"
    } else if prices::capacity_type(node) == CapacityType::Reserved {
        "it fills a capacity reservation, which is paid for anyway"
    } else {
        return None;
    };
    Some(reason.to_owned())
}

/// Plans for the pods of the trial's nodes, keeping more of those until every pod has a place.
fn replace(
    snapshot: &Snapshot,
    trial: &Trial,
    kept: &mut BTreeMap<String, String>,
    whole: &mut Provisioning,
    now: Timestamp,
) {
    let mut going: BTreeSet<&str> = trial.nodes.iter().map(|it| it.name.as_str()).collect();
    let pods = snapshot.cluster.pods.iter();
    let homes: BTreeMap<_, _> =
        pods.filter_map(|it| Some(((&it.namespace, &it.name), it.node.as_deref()?))).collect();
    loop {
        let plan = schedule(&without(snapshot, trial, &going), now);
        let before = going.len();
        for stuck in &plan.unschedulable {
            let homes =
                stuck.pods.pods.iter().filter_map(|it| homes.get(&(&it.namespace, &it.name)));
            for home in homes.filter(|it| going.remove(**it)) {
                kept.insert(
                    (*home).to_owned(),
                    format!("no new node would take a pod of {}", stuck.pods.workload),
                );
            }
        }
        whole.unschedulable.extend(plan.unschedulable);
        if going.len() == before {
            whole.launches.extend(plan.launches);
            return whole.shortfalls.extend(plan.shortfalls);
        }
    }
}

/// The cluster with the `going` nodes gone and their pods pending. The rest take no more pods.
fn without(snapshot: &Snapshot, trial: &Trial, going: &BTreeSet<&str>) -> Snapshot {
    let (pools, classes) = (trial.pools.clone(), trial.classes.clone());
    let mut emptied =
        Snapshot { pools, classes, claims: Vec::new(), outages: Vec::new(), ..snapshot.clone() };
    let cluster = &mut emptied.cluster;
    cluster.replicas.clear();
    cluster.provisioning_requests.clear();
    // The pods are planned one by one, and take their devices anew.
    cluster.pod_groups.clear();
    cluster.resource_claims.iter_mut().for_each(|it| Arc::make_mut(it).release());
    cluster.nodes.retain(|it| !going.contains(it.name.as_str()));
    cluster.nodes.iter_mut().for_each(|it| Arc::make_mut(it).cordoned = true);
    let mut static_pods = BTreeMap::new();
    cluster.pods.retain_mut(|pod| {
        let Some(node) = pod.node.clone() else { return false };
        if !going.contains(node.as_str()) {
            return true;
        }
        if pod.mirror {
            let name = pod.name.strip_suffix(&node).unwrap_or(&pod.name).to_owned();
            static_pods.entry(name.clone()).or_insert_with(|| Pod {
                workload: name.clone(),
                name,
                node: None,
                ..Pod::clone(pod)
            });
        }
        if pod.is_workload() {
            *pod = Arc::new(Pod {
                node: None,
                nominated_node: None,
                phase: Phase::Pending,
                unschedulable: true,
                ..Pod::clone(pod)
            });
        }
        // The pods of a DaemonSet show what its next ones will really request.
        !pod.mirror
    });
    // A new node would run them too, as it would a DaemonSet's.
    cluster
        .daemon_sets
        .extend(static_pods.into_values().map(|template| Arc::new(DaemonSet { template })));
    emptied
}
