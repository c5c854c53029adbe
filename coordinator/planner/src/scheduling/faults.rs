//! What is wrong with a NodePool. The API server refuses most of these, but a file may hold any.

use drover_api::labels::{HOSTNAME, KARPENTER_NODE_POOL};
use drover_api::nodepool::NodePoolSpec;
use drover_api::{Operator, Requirement};

use super::pools::is_well_known;

const MOST_LABELS: usize = 500;

/// A mistake in a pool's spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolFault {
    /// Such as `spec.template.spec.requirements[2]`.
    pub field: String,
    /// The cause and the fix.
    pub message: String,
}

/// Every mistake in a pool's spec. A pool with any launches nothing.
pub fn pool_faults(spec: &NodePoolSpec) -> Vec<PoolFault> {
    let mut found = Vec::new();
    let mut note = |field: &str, message: Option<String>| {
        found.extend(message.map(|message| PoolFault { field: format!("spec.{field}"), message }));
    };
    for (index, requirement) in spec.template.spec.requirements.iter().enumerate() {
        note(&format!("template.spec.requirements[{index}]"), of_requirement(requirement));
    }
    let is_crowded = spec.template.metadata.labels.len() > MOST_LABELS;
    note(
        "template.metadata.labels",
        is_crowded
            .then(|| format!("user data has no room for over {MOST_LABELS} labels; remove some")),
    );
    spec.hours_faults()
        .into_iter()
        .for_each(|(field, error)| note(&field, Some(error.to_string())));
    for key in spec.template.metadata.labels.keys() {
        note("template.metadata.labels", of_key(key));
    }
    let spot = spec.spot.clone().unwrap_or_default();
    note("weight", out_of_range(spec.weight, 1, 100));
    note("share", out_of_range(spec.share, 1, 1_000_000));
    note("minNodes", out_of_range(spec.min_nodes, 0, 10_000));
    note("replicas", out_of_range(spec.replicas, 0, 10_000));
    note("spot.percentage", out_of_range(spot.percentage, 0, 100));
    note("spot.onDemandBase", out_of_range(spot.on_demand_base, 0, 10_000));
    let grows = spec.weight.or(spec.share).or(spec.min_nodes).is_some()
        || !spec.headroom.is_empty()
        || !spec.scheduled_min_nodes.is_empty();
    let clash = "replicas fixes the number of nodes; remove weight, share, minNodes and headroom, or remove replicas";
    note("replicas", (spec.replicas.is_some() && grows).then(|| clash.to_owned()));
    for (index, it) in spec.headroom.iter().enumerate() {
        let by_units = it.units.is_some();
        let unclear = by_units == it.percentage.is_some() || by_units == it.requests.is_empty();
        let fix = "set units and requests together, or percentage alone";
        note(&format!("headroom[{index}]"), unclear.then(|| fix.to_owned()));
        note(&format!("headroom[{index}].units"), out_of_range(it.units, 0, 100_000));
        note(&format!("headroom[{index}].percentage"), out_of_range(it.percentage, 0, 1000));
    }
    found
}

fn out_of_range(value: Option<u32>, least: u32, most: u32) -> Option<String> {
    let wrong = value.filter(|value| !(least..=most).contains(value))?;
    Some(format!("{wrong} is out of range; use a number from {least} to {most}"))
}

fn of_requirement(it: &Requirement) -> Option<String> {
    let compares =
        matches!(it.operator, Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte);
    let is_one_number = matches!(it.values.as_slice(), [only] if only.parse::<u32>().is_ok());
    if it.operator == Operator::In && it.values.is_empty() {
        Some("operator In needs at least one value".to_owned())
    } else if compares && !is_one_number {
        Some(format!("operator {:?} takes one whole number, as in values: [\"4\"]", it.operator))
    } else if it.operator == Operator::In
        && it.min_values.is_some_and(|least| least as usize > it.values.len())
    {
        Some("minValues is larger than the number of values; add values or lower it".to_owned())
    } else {
        out_of_range(it.min_values, 1, 50)
            .map(|why| format!("minValues {why}"))
            .or_else(|| of_key(&it.key))
    }
}

fn of_key(key: &str) -> Option<String> {
    let reserved =
        ["karpenter.sh/", "karpenter.k8s.aws/", "drover.dev/"].iter().any(|it| key.starts_with(it));
    if key == HOSTNAME || key == KARPENTER_NODE_POOL {
        Some(format!("a pool cannot choose {key}; remove it"))
    } else if reserved && !is_well_known(key) {
        Some(format!(
            "{key} is not a label that drover knows; check its spelling, or use a domain of your own"
        ))
    } else {
        None
    }
}
