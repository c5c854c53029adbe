use std::sync::Arc;

use drover_api::CapacityType;
use drover_api::nodeclaim::LAUNCHED;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::sim::Sim;
use crate::cluster::DoNotDisrupt;

/// Nodes with two pods each, of which every other one is then deleted.
fn half_used(nodes: usize, spec: Value) -> Sim {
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

fn set_price(sim: &mut Sim, name: &str, price: f64) {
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
        sim.settle();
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
fn after_moves_that_seem_to_have_cost_a_node_only_an_edit_restores_a_ratio() {
    let mut sim = Sim::new(&["m5.large"], json!({"template": {"spec": {"requirements": []}}}));
    sim.add_pods("web", 4, "1");
    sim.settle();
    sim.edit_pool(json!({"spot": {"percentage": 75}}));
    sim.run_until("a pod has moved", |sim| sim.evictions.len() == 1);
    sim.add_pods("unplanned", 1, "1");
    sim.settle();
    let before = spot_nodes(&sim);
    assert!(before >= 3);

    // With the generation as it was, this stands for a ratio that has merely drifted.
    sim.pool().spot.as_mut().unwrap().percentage = Some(0);
    sim.run(1200);
    assert_eq!(spot_nodes(&sim), before);
    sim.edit_pool(json!({}));
    sim.run_until("no spot node is left", |sim| spot_nodes(sim) == 0);
}

#[test]
fn pods_are_not_moved_onto_headroom_for_a_ratio_that_its_refill_would_undo() {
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
    assert_eq!((sim.launched.len(), sim.evictions.len()), (3, 0));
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
    sim.settle();
    assert_eq!(sim.types(), ["m5.2xlarge"]);
    let (first, second) = (&sim.evictions[0], &sim.evictions[1]);
    assert!(first.0 == "large" && first.1 < second.1, "{:?}", sim.evictions);
}

#[test]
fn a_search_waits_for_the_whole_fleet_to_be_quiet_but_not_for_ever() {
    let mut sim = half_used(3, json!({}));
    let (began, busy) = (sim.now, sim.names().pop_first().unwrap());
    while sim.evictions.is_empty() && sim.now.duration_since(began).as_secs() < 300 {
        sim.snapshot.last_pod_change.insert(busy.clone(), sim.now);
        sim.run(1);
    }
    assert!((120..150).contains(&sim.now.duration_since(began).as_secs()), "{}", sim.now);
}

#[test]
fn new_nodes_are_left_alone_until_the_scale_up_has_ended() {
    let mut sim = half_used(2, json!({}));
    sim.snapshot.observer.start_timeout = drover_api::Duration::from_secs(3600);
    sim.add_pods("late", 1, "1500m");
    sim.run(1);
    // It never boots.
    let late = Arc::make_mut(sim.snapshot.claims.last_mut().unwrap());
    let launched = drover_api::Condition::met(LAUNCHED, sim.now - SignedDuration::from_mins(1));
    let conditions = &mut late.status.as_mut().unwrap().conditions;
    conditions.remove(LAUNCHED);
    conditions.set(launched);
    sim.run(300);
    assert_eq!(sim.evictions, []);
    sim.run(400);
    assert_eq!(sim.evictions.len(), 1);
}

#[test]
fn moved_pods_move_again_for_a_small_saving_only_once_pods_have_come_or_gone() {
    let mut sim = Sim::new(&["m5.large", "m5a.large", "m6a.large"], json!({}));
    for (name, price) in [("m5.large", 1.0), ("m5a.large", 2.0), ("m6a.large", 2.0)] {
        set_price(&mut sim, name, price);
    }
    sim.add_pods("web", 1, "1");
    sim.add_pods("fixed", 9, "1");
    sim.edit_pods("fixed", |pod| pod.do_not_disrupt = DoNotDisrupt::Always);
    sim.settle();
    set_price(&mut sim, "m5a.large", 0.8);
    sim.settle();
    set_price(&mut sim, "m6a.large", 0.6);
    sim.run(1200);
    assert_eq!(sim.evictions.len(), 1);
    sim.snapshot.last_pod_change.insert("elsewhere".to_owned(), sim.now);
    sim.settle();
    assert_eq!(sim.evictions.len(), 2);
}

#[test]
fn later_moves_do_not_let_the_pods_of_earlier_ones_move_again_for_a_small_saving() {
    let small = [("m5.large", 1.0), ("m5a.large", 2.0), ("m6a.large", 2.0)];
    let large = [("m5.xlarge", 6.0), ("m5a.xlarge", 7.0), ("m6a.xlarge", 7.0)];
    let prices = [small, large].concat();
    let mut sim = Sim::new(&prices.iter().map(|it| it.0).collect::<Vec<_>>(), json!({}));
    for (name, price) in prices {
        set_price(&mut sim, name, price);
    }
    sim.add_pods("web", 1, "1");
    sim.add_pods("big", 1, "3");
    sim.add_pods("fixed", 9, "1");
    sim.edit_pods("fixed", |pod| pod.do_not_disrupt = DoNotDisrupt::Always);
    sim.settle();
    let moved = |sim: &Sim| sim.evictions.iter().map(|it| it.0.clone()).collect::<Vec<_>>();
    for (name, price) in [("m5a.large", 0.8), ("m5a.xlarge", 5.0), ("m6a.xlarge", 3.5)] {
        set_price(&mut sim, name, price);
        sim.run(1200);
    }
    assert_eq!(moved(&sim), ["web", "big", "big"]);
    set_price(&mut sim, "m6a.large", 0.6);
    sim.run(120);
    assert_eq!(moved(&sim), ["web", "big", "big"]);
    sim.snapshot.last_pod_change.insert("elsewhere".to_owned(), sim.now);
    sim.settle();
    assert_eq!(moved(&sim), ["web", "big", "big", "web"]);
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
    sim.settle();
    assert_eq!(sim.evictions.len(), 1);
}
