//! Packing by the pods' own coming and going, and buying for a load that changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_api::labels;
use serde_json::{Value, json};

use super::consolidation::half_used;
use super::sim::Sim;
use crate::cluster::{DeletionCost, Pod};

fn when_empty() -> Value {
    json!({"disruption": {"consolidationPolicy": "WhenEmpty", "budgets": []}})
}

/// As a ReplicaSet does.
fn scale_down(sim: &mut Sim, workload: &str, replicas: usize) {
    let cost =
        |pod: &Pod| if let DeletionCost::Drover(cost) = pod.deletion_cost { cost } else { 0 };
    let pods = &mut sim.snapshot.cluster.pods;
    let mut own: Vec<_> = pods.extract_if(.., |it| it.workload == workload).collect();
    own.sort_by_key(|it| std::cmp::Reverse(cost(it)));
    pods.extend(own.into_iter().take(replicas));
}

fn nodes_with_pods(sim: &Sim) -> usize {
    sim.snapshot.cluster.pods.iter().map(|it| &it.node).collect::<BTreeSet<_>>().len()
}

/// Six nodes, each with two pods of each of two workloads.
fn mixed(spec: Value) -> Sim {
    let mut sim = Sim::new(&["m5.large"], when_empty());
    for _ in 0..6 {
        ["a", "b"].into_iter().for_each(|it| sim.add_pods_with(it, 2, "450m", spec.clone()));
        sim.settle();
    }
    sim
}

#[test]
fn a_scale_down_empties_whole_nodes() {
    let mut sim = mixed(json!({}));
    ["a", "b"].into_iter().for_each(|it| scale_down(&mut sim, it, 6));
    assert_eq!(nodes_with_pods(&sim), 3);
}

#[test]
fn the_last_two_replicas_do_not_share_a_node_and_a_spread_is_kept() {
    let mut sim = mixed(json!({}));
    scale_down(&mut sim, "b", 0);
    scale_down(&mut sim, "a", 2);
    assert_eq!(nodes_with_pods(&sim), 2);

    let spread = json!({"maxSkew": 1, "topologyKey": labels::NODE_CLAIM, "whenUnsatisfiable": "ScheduleAnyway"});
    let mut sim = mixed(json!({"topologySpreadConstraints": [spread]}));
    scale_down(&mut sim, "b", 0);
    scale_down(&mut sim, "a", 6);
    assert_eq!(nodes_with_pods(&sim), 6);
}

#[test]
fn a_replica_set_with_a_cost_of_its_users_has_none_of_drovers() {
    let mut sim = mixed(json!({}));
    let first = sim.snapshot.cluster.pods.iter_mut().find(|it| it.workload == "a").unwrap();
    Arc::make_mut(first).deletion_cost = DeletionCost::User;
    sim.settle();
    let count = |workload: &str, is: fn(DeletionCost) -> bool| {
        sim.snapshot
            .cluster
            .pods
            .iter()
            .filter(|it| it.workload == workload && is(it.deletion_cost))
            .count()
    };
    let is_drovers = |it| matches!(it, DeletionCost::Drover(_));
    assert_eq!(
        [count("a", is_drovers), count("a", |it| it == DeletionCost::User), count("b", is_drovers)],
        [0, 1, 12]
    );
    sim.edit_pods("a", |pod| pod.deletion_cost = DeletionCost::Unset);
    sim.settle();
    assert!(
        !sim.snapshot
            .cluster
            .pods
            .iter()
            .any(|it| it.workload == "a" && is_drovers(it.deletion_cost))
    );
}

#[test]
fn the_nodes_that_can_be_spared_are_marked_but_never_the_last_three() {
    for (nodes, marked) in [(3, 0), (4, 1), (8, 4)] {
        let mut sim = half_used(nodes, when_empty());
        sim.settle();
        let all = sim.snapshot.cluster.nodes.iter();
        assert_eq!(all.filter(|it| it.has_taint(labels::NEXT_TAINT)).count(), marked, "{nodes}");
    }
}

#[test]
fn a_short_job_does_not_buy_and_drop_a_node_every_minute() {
    for headroom in [json!([]), json!([{"units": 1, "requests": {"cpu": "900m"}}])] {
        let mut sim = Sim::new(&["m5.large"], json!({"headroom": headroom}));
        sim.add_pods("web", 1, if headroom == json!([]) { "1500m" } else { "900m" });
        sim.settle();
        for run in 0..20 {
            sim.add_pods(&format!("report-{run}"), 1, "900m");
            sim.run(25);
            sim.snapshot.cluster.pods.retain(|it| it.workload == "web");
            sim.run(35);
        }
        assert_eq!((sim.launched.len(), sim.evictions.len()), (3, 0), "{headroom}");
        sim.run(330);
        assert_eq!(sim.types().len(), 1, "{headroom}");
    }
}

#[test]
fn room_is_bought_ahead_of_a_climb_and_not_of_a_burst_and_then_goes() {
    for (steps, each, is_ahead) in [(6, 4, true), (1, 24, false)] {
        let mut sim = Sim::new(&["m5.large"], when_empty());
        sim.add_pods("web", 40, "900m");
        sim.settle();
        let mut was_ahead = false;
        for step in 0..8 {
            sim.add_pods("web", if step < steps { each } else { 0 }, "900m");
            sim.run(15);
            was_ahead |= 2 * sim.types().len() > sim.snapshot.cluster.pods.len() + 1;
        }
        assert_eq!(was_ahead, is_ahead);
        sim.settle();
        assert_eq!(sim.types().len(), nodes_with_pods(&sim));
    }
}

#[test]
fn a_slow_climb_buys_nodes_for_more_than_the_pod_that_waits() {
    let mut sim = Sim::new(&["m5.large", "m5.2xlarge"], when_empty());
    sim.add_pods("web", 400, "900m");
    sim.settle();
    let mut launched = Vec::new();
    for minutes in [10, 16] {
        launched.push(sim.launched.len());
        for _ in 0..minutes {
            sim.add_pods("web", 1, "900m");
            sim.run(60);
        }
    }
    assert!(sim.launched.len() - launched[1] <= 3, "{:?}", &sim.launched[launched[0]..]);
}
