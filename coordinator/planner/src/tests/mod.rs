//! Stories of rolls, expiry and consolidation, told through the whole planner.

mod bill;
mod churn;
mod consolidation;
mod drift;
mod expiry;
mod hard_rolls;
mod pacing;
mod restraint;
mod rollout;
mod sim;
mod steps;

use serde_json::Value;

use sim::Sim;

/// A settled pool with one pod to each of its nodes.
fn pool_of(nodes: usize, spec: Value) -> Sim {
    let mut sim = Sim::new(&["m5.large"], spec);
    sim.add_pods("web", nodes, "1");
    sim.settle();
    assert_eq!(sim.images(), vec!["ami-1"; nodes]);
    sim
}
