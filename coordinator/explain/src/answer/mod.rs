//! Why a pod, a node or a pool is as it is. An answer quotes the planner, and decides nothing itself.

mod node;
mod pod;
mod pool;

pub use node::why_removed;

use drover_api::NodeClaim;
use drover_planner::cluster::Resources;
use serde::{Deserialize, Serialize};

const MOST_NODES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Answer {
    /// Of the pod, after its namespace, or of the node.
    pub name: String,
    /// The gist, as one word in CamelCase.
    pub reason: String,
    pub summary: String,
    pub sections: Vec<Section>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Section {
    pub heading: String,
    pub lines: Vec<String>,
}

impl Answer {
    fn new(reason: &str, summary: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), summary: summary.into(), ..Self::default() }
    }

    /// A section with nothing to say is left out.
    fn with(mut self, heading: &str, lines: impl IntoIterator<Item = String>) -> Self {
        let lines: Vec<_> = lines.into_iter().collect();
        if !lines.is_empty() {
            self.sections.push(Section { heading: heading.to_owned(), lines });
        }
        self
    }
}

/// Such as `m5.large, spot, in us-east-1a, at $0.0326 an hour`.
fn instance(claim: &NodeClaim) -> String {
    let (state, bought) = (claim.state(), claim.spec.capacity_type);
    match (&state.instance_type, &state.zone) {
        (Some(name), Some(zone)) => {
            format!(
                "{name}, {bought}, in {zone}, at ${:.4} an hour",
                state.price_per_hour.unwrap_or(0.0)
            )
        }
        _ => format!("{bought}, of a type that EC2 has yet to choose"),
    }
}

fn amounts(resources: &Resources) -> String {
    let quantities = resources.to_quantities();
    let each = quantities.iter().filter(|(name, _)| *name != Resources::PODS);
    let each: Vec<_> = each.map(|(name, amount)| format!("{name} {amount}")).collect();
    if each.is_empty() { "nothing".to_owned() } else { each.join(", ") }
}
