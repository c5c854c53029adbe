use std::sync::Arc;

use drover_api::CapacityType;
use serde_json::{Value, json};

use super::sim::Sim;
use crate::cluster::DoNotDisrupt;

/// Nodes with two pods each, of which every other one is then deleted.
pub(super) fn half_used(nodes: usize, spec: Value) -> Sim {
    let mut sim = Sim::new(&["m5.large"], spec);
    for _ in 0..nodes {
        sim.add_pods("web", 1, "900m");
        sim.add_pods("gone", 1, "900m");
        sim.run(12);
    }
    sim.settle();
    sim.snapshot.cluster.pods.retain(|pod| pod.workload == "web");
    for node in sim.names() {
        sim.snapshot.last_pod_change.insert(node, sim.now);
    }
    sim
}

pub(super) fn set_price(sim: &mut Sim, name: &str, price: f64) {
    let catalog = Arc::make_mut(&mut sim.snapshot.catalog);
    catalog.instance_types.iter_mut().find(|it| it.name == name).unwrap().on_demand = price;
}

#[test]
fn half_used_nodes_are_merged_within_the_budget_and_no_pod_moves_twice() {
    let mut sim = half_used(8, json!({"disruption": {"budgets": [{"nodes": 2}]}}));
    sim.settle();
    assert_eq!(
        (sim.types().len(), sim.evictions.len(), sim.most_leaving, sim.moved_twice),
        (4, 4, 2, false)
    );
    sim.run(1200);
    assert_eq!(sim.evictions.len(), 4);
}

#[test]
fn each_policy_that_forbids_it_is_kept() {
    let window = json!({"schedule": "0 2 * * sat", "duration": "1h", "reasons": ["Underutilized"]});
    for policy in [
        json!({"consolidationPolicy": "WhenEmpty"}),
        json!({"consolidateAfter": "Never"}),
        json!({"consolidateAfter": "10m"}),
        json!({"budgets": [{"nodes": 0}]}),
        json!({"windows": [window]}),
    ] {
        let mut sim = half_used(2, json!({"disruption": policy}));
        sim.settle();
        assert_eq!(sim.evictions, [], "{policy}");
    }
    let mut sim = half_used(2, json!({}));
    sim.edit_pods("web", |pod| pod.do_not_disrupt = DoNotDisrupt::Always);
    sim.settle();
    assert_eq!(sim.evictions, []);
}

#[test]
fn headroom_and_the_least_size_are_kept() {
    for spec in
        [json!({"minNodes": 2}), json!({"headroom": [{"units": 2, "requests": {"cpu": "900m"}}]})]
    {
        let mut sim = half_used(2, json!({}));
        sim.edit_pool(spec);
        sim.settle();
        assert_eq!((sim.types().len(), sim.evictions.len()), (2, 0));
    }
}

#[test]
fn one_large_node_is_split_in_two_if_that_saves_enough() {
    for (least, expected) in [(5, vec!["m5dn.xlarge"; 2]), (8, vec!["m5dn.2xlarge"])] {
        let mut sim = Sim::new(
            &["m5dn.xlarge", "m5dn.2xlarge"],
            json!({"disruption": {"minSavingPercentage": least}}),
        );
        set_price(&mut sim, "m5dn.2xlarge", 0.2903);
        sim.add_pods("web", 2, "3");
        sim.settle();
        assert_eq!(sim.types(), ["m5dn.2xlarge"]);
        set_price(&mut sim, "m5dn.xlarge", 0.1348);
        sim.settle_for_good();
        assert_eq!(sim.types(), expected);
    }
}

#[test]
fn a_cheaper_type_that_is_sold_out_costs_no_eviction_and_is_tried_less_and_less() {
    let mut sim = Sim::new(&["x2gd.4xlarge", "r6g.8xlarge"], json!({}));
    sim.sold_out = vec!["x2gd.4xlarge"];
    set_price(&mut sim, "r6g.8xlarge", 2.0);
    sim.add_pods("web", 1, "15");
    let mut attempts = Vec::new();
    for _ in 0..1500 {
        let was_leaving =
            sim.snapshot.claims.iter().any(|claim| claim.is_initialized() && claim.is_leaving());
        sim.run(1);
        if !was_leaving
            && sim.snapshot.claims.iter().any(|claim| claim.is_initialized() && claim.is_leaving())
        {
            attempts.push(sim.now.as_second());
        }
    }
    assert_eq!((sim.launched.len(), sim.evictions.len()), (1, 0));
    assert!(sim.snapshot.cluster.nodes[0].taints.is_empty());
    let gaps: Vec<_> = attempts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.len() >= 2 && gaps.is_sorted_by(|a, b| a < b), "{gaps:?}");
    sim.sold_out.clear();
    sim.run_until("the cheaper type runs", |sim| {
        sim.types() == ["x2gd.4xlarge"] && sim.evictions.len() == 1
    });
}

fn spot_nodes(sim: &Sim) -> usize {
    sim.snapshot
        .claims
        .iter()
        .filter(|claim| claim.spec.capacity_type == CapacityType::Spot)
        .count()
}

#[test]
fn on_demand_nodes_return_to_spot_unless_the_pool_says_not_to() {
    for (return_to_spot, expected) in [(true, 2), (false, 0)] {
        let mut sim = super::pool_of(2, json!({"spot": {"returnToSpot": return_to_spot}}));
        sim.pool().template.spec.requirements.clear();
        sim.settle();
        assert_eq!(spot_nodes(&sim), expected);
    }
}

#[test]
fn the_spot_percentage_is_restored_even_at_a_cost_and_then_stays() {
    let mut sim = Sim::new(&["m5.large"], json!({"template": {"spec": {"requirements": []}}}));
    sim.add_pods("web", 4, "1");
    sim.settle();
    assert_eq!(spot_nodes(&sim), 4);
    sim.edit_pool(json!({"spot": {"percentage": 50}}));
    sim.settle();
    sim.run(1200);
    assert_eq!((spot_nodes(&sim), sim.evictions.len()), (2, 2));
}

#[test]
fn pods_that_land_on_headroom_do_not_go_round_between_it_and_a_ratio() {
    let mut sim = Sim::new(&["m5.large"], json!({"template": {"spec": {"requirements": []}}}));
    sim.add_pods("on-spot", 1, "1");
    sim.add_pods("gone", 1, "900m");
    sim.settle();
    sim.edit_pool(json!({
        "spot": {"percentage": 0},
        "disruption": {"consolidateAfter": "Never"},
        "headroom": [{"units": 1, "requests": {"cpu": "1"}}],
    }));
    sim.add_pods("on-demand", 2, "900m");
    sim.settle();
    assert_eq!((spot_nodes(&sim), sim.launched.len()), (1, 3));

    sim.snapshot.cluster.pods.retain(|pod| pod.workload != "gone");
    sim.edit_pool(json!({"spot": {"percentage": 50}, "disruption": {"consolidateAfter": "0s"}}));
    sim.run(1200);
    // This scheduler has no default spread, so the one move that is made lands on the headroom.
    assert_eq!((sim.types().len(), spot_nodes(&sim), sim.evictions.len()), (3, 2, 1));
    sim.settle_for_good();
    assert_eq!((sim.launched.len(), sim.evictions.len()), (4, 1));
}

#[test]
fn empty_nodes_go_within_the_budget() {
    let mut sim = super::pool_of(4, json!({"disruption": {"budgets": [{"nodes": 1}]}}));
    sim.snapshot.cluster.pods.clear();
    sim.run(12);
    assert_eq!(sim.types().len(), 3);
    sim.settle();
    assert_eq!(sim.types().len(), 0);
}

#[test]
fn large_pods_are_moved_before_small_ones() {
    let mut sim = Sim::new(&["m5.2xlarge", "m5.4xlarge"], json!({}));
    for (workload, count, cpu) in [("small", 4, "200m"), ("large", 1, "6"), ("gone", 1, "8")] {
        sim.add_pods(workload, count, cpu);
    }
    sim.settle();
    sim.snapshot.cluster.pods.retain(|pod| pod.workload != "gone");
    sim.run(150);
    assert_eq!(sim.types(), ["m5.2xlarge"]);
    let (first, second) = (&sim.evictions[0], &sim.evictions[1]);
    assert!(first.0 == "large" && first.1 < second.1, "{:?}", sim.evictions);
}

#[test]
fn a_node_that_was_launched_for_an_earlier_departure_does_not_count_against_the_ceiling() {
    let mut sim = Sim::new(&["m5.large", "m5a.large"], json!({}));
    set_price(&mut sim, "m5a.large", 2.0);
    sim.add_pods("fixed", 1, "1");
    sim.edit_pods("fixed", |pod| pod.do_not_disrupt = DoNotDisrupt::Always);
    sim.settle();
    sim.add_pods("web", 1, "1");
    sim.settle();
    let names: Vec<_> = sim.snapshot.claims.iter().map(|it| it.name().to_owned()).collect();
    sim.snapshot.claims.iter_mut().for_each(|it| Arc::make_mut(it).spec.replaces = names.clone());
    set_price(&mut sim, "m5a.large", 0.05);
    sim.settle_for_good();
    assert_eq!(sim.evictions.len(), 1);
}
