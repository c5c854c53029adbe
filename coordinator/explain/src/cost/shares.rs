//! Splits one node among its pods, by what they request.

use std::collections::HashMap;

use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use drover_planner::cluster::{NVIDIA_DRIVER, Pod, Resources};
use drover_planner::state::StateNode;

/// What a core and a GiB cost in a general-purpose type, on demand. Accelerators are taken to cost
/// the rest of their type's price.
const CORE: f64 = 0.0333;
const GIB: f64 = CORE / 9.0;
/// Each counts all of a node's accelerators, in its own unit.
const ACCELERATORS: [&str; 5] = [
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
];

pub(super) struct Shares<'a> {
    catalog: &'a Catalog,
    /// By the namespace and name of a ResourceClaim.
    claimed_gpus: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> Shares<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let claims = snapshot.cluster.resource_claims.iter();
        let claims =
            claims.map(|it| ((it.namespace.as_str(), it.name.as_str()), it.holds(NVIDIA_DRIVER)));
        Self { catalog: &snapshot.catalog, claimed_gpus: claims.collect() }
    }

    /// Each pod with its part of the node. The parts add up to at most 1.
    pub fn on<'n>(&self, it: &StateNode<'n>) -> Vec<(&'n Pod, f64)> {
        let Some(node) = it.node else { return Vec::new() };
        let kind = it.claim.state().instance_type.as_ref().and_then(|name| self.catalog.get(name));
        let cpu = CORE * node.capacity.get(Resources::CPU) as f64 / 1e3;
        let memory = GIB * node.capacity.get(Resources::MEMORY) as f64 / f64::from(1 << 30);
        let accelerators = kind
            .filter(|it| it.has_accelerator())
            .map_or(0.0, |it| (it.on_demand - cpu - memory).max(0.0));
        let gpus = kind.and_then(|it| it.gpu.as_ref()).map_or(1, |it| it.count.max(1));
        let part = |pod: &Pod, resource: &str| match node.allocatable.get(resource) {
            0 => 0.0,
            all => pod.needs.requests.get(resource) as f64 / all as f64,
        };
        let accelerated = |pod: &Pod| {
            let claims = pod.device_claims.iter().filter_map(|it| it.claim.as_deref());
            let claimed: usize = claims
                .filter_map(|name| self.claimed_gpus.get(&(pod.namespace.as_str(), name)))
                .sum();
            ACCELERATORS.iter().map(|it| part(pod, it)).sum::<f64>()
                + claimed as f64 / f64::from(gpus)
        };
        let mut shares: Vec<_> =
            it.pods.iter().filter(|it| !it.is_finished()).map(|it| (it.as_ref(), 0.0)).collect();
        let mut split = |weight: f64, part: &dyn Fn(&Pod) -> f64| {
            if weight > 0.0 {
                // Pods that share a device each claim all of it.
                let whole = shares.iter().map(|it| part(it.0)).sum::<f64>().max(1.0);
                let weight = weight / (cpu + memory + accelerators);
                shares.iter_mut().for_each(|it| it.1 += weight * part(it.0) / whole);
            }
        };
        split(cpu, &|pod| part(pod, Resources::CPU));
        split(memory, &|pod| part(pod, Resources::MEMORY));
        split(accelerators, &accelerated);
        shares
    }
}
