//! What holds a node that drover would otherwise remove: its pods, a pause, or want of room.

use std::sync::Arc;

use drover_api::DisruptionPause;
use drover_api::condition::stored_time;
use drover_api::pause::DisruptionPauseSpec;
use drover_api::rollout::RolloutPhase;
use serde_json::json;

use super::pool_of;
use super::sim::Sim;
use crate::cluster::{DoNotDisrupt, NodeCondition};
use crate::snapshot::Unreadable;

fn messages(sim: &Sim) -> String {
    let waits = sim.snapshot.claims.iter().filter_map(|it| it.state().waiting_on.as_ref());
    waits.map(|it| it.message.clone()).collect::<Vec<_>>().join("; ")
}

fn is_all_open(sim: &Sim) -> bool {
    sim.snapshot.claims.iter().all(|it| !it.is_leaving())
}

#[test]
fn a_deleted_pools_nodes_stay_while_their_pods_have_nowhere_to_go_and_if_it_comes_back() {
    let mut sim = pool_of(3, json!({}));
    let (before, pool) = (sim.names(), sim.snapshot.pools.remove(0));
    sim.run(600);
    assert!(messages(&sim).contains("has nowhere else to go"), "{}", messages(&sim));
    assert!(is_all_open(&sim));
    sim.snapshot.pools.push(pool);
    sim.settle();
    assert_eq!((sim.names(), sim.evictions.len()), (before, 0));
    assert!(sim.snapshot.cluster.nodes.iter().all(|it| it.taints.is_empty()));
}

#[test]
fn a_deleted_pools_nodes_leave_within_the_budgets_that_it_had() {
    for (budget, left, at_once) in [("0", 4, 0), ("2", 0, 2)] {
        let mut sim =
            pool_of(4, json!({"weight": 10, "disruption": {"budgets": [{"nodes": budget}]}}));
        sim.add_spare_pool();
        sim.snapshot.pools.remove(0);
        sim.run(300);
        let kept = sim.pools().iter().filter(|it| **it == "pool").count();
        assert_eq!((kept, sim.most_leaving, sim.moved_twice), (left, at_once, false), "{budget}");
    }
}

#[test]
fn a_pool_that_cannot_be_read_is_not_taken_for_deleted() {
    let mut sim = pool_of(2, json!({"weight": 10}));
    sim.add_spare_pool();
    let pool = sim.snapshot.pools.remove(0);
    sim.snapshot.unreadable.push(Unreadable::new("NodePool", &pool.metadata, "bad"));
    sim.snapshot.cluster.pods.pop();
    sim.run(300);
    assert_eq!((sim.pools(), is_all_open(&sim)), (vec!["pool"; 2], true));
}

#[test]
fn a_pause_stops_every_removal_and_no_launch_until_it_ends() {
    let mut sim = pool_of(3, json!({"template": {"spec": {"expireAfter": "1h"}}}));
    let until = Some(stored_time("2027-01-04T05:00Z".parse().unwrap()));
    let pause = DisruptionPauseSpec { node_pool: None, until, reason: "an incident".into() };
    sim.release("ami-2");
    sim.run_until("a node is closed", |sim| !is_all_open(sim));
    sim.snapshot.pauses.push(Arc::new(DisruptionPause::new("all", pause)));
    sim.snapshot.cluster.pods.pop();
    sim.run(30);
    let before = sim.names();
    sim.jump_to("2027-01-04T04:00Z");
    sim.add_pods("more", 4, "1");
    sim.run(120);
    assert!(
        sim.names().is_superset(&before) && sim.names().len() > before.len() && is_all_open(&sim)
    );
    assert_eq!(sim.evictions, []);
    sim.jump_to("2027-01-04T05:00Z");
    sim.run_until("the old nodes go", |sim| sim.names().is_disjoint(&before));
}

#[test]
fn neither_a_roll_nor_expiry_ends_a_pod_that_has_no_controller() {
    let mut sim = pool_of(1, json!({"template": {"spec": {"expireAfter": "10h"}}}));
    sim.add_pods("bare", 1, "100m");
    sim.run(2);
    sim.edit_pods("bare", |pod| (pod.owner, pod.irreplaceable) = (None, true));
    sim.release("ami-2");
    sim.run(120);
    assert!(is_all_open(&sim) && messages(&sim).contains("has no controller"));
    sim.jump_to("2027-01-05T00:00Z");
    sim.run(120);
    assert!(!sim.evictions.is_empty() && sim.evictions.iter().all(|it| it.0 == "web"));
    assert!(messages(&sim).contains("has no controller"), "{}", messages(&sim));
}

#[test]
fn a_protected_pod_on_an_expired_node_holds_no_other_pod_no_new_node_and_no_budget() {
    let mut sim = pool_of(2, json!({"template": {"spec": {"expireAfter": "10h"}}}));
    let kept = sim.snapshot.cluster.pods[0].uid.clone();
    Arc::make_mut(&mut sim.snapshot.cluster.pods[0]).do_not_disrupt = DoNotDisrupt::Always;
    sim.jump_to("2027-01-05T00:00Z");
    sim.run(200);
    assert_eq!((sim.evictions.len(), sim.names().len()), (1, 2));
    sim.snapshot.cluster.pods.retain(|it| it.uid == kept);
    sim.run_until("the empty node goes", |sim| sim.names().len() == 1);
}

#[test]
fn a_dead_node_holds_no_budget() {
    let mut sim = pool_of(2, json!({"repair": {"enabled": false}}));
    let (since, node) = (Some(sim.now), Arc::make_mut(&mut sim.snapshot.cluster.nodes[0]));
    let silent = NodeCondition { status: "Unknown".into(), reason: String::new(), since };
    (node.ready, node.conditions) = (false, [("Ready".to_owned(), silent)].into());
    let dead = Some(node.name.clone());
    sim.snapshot.cluster.pods.retain(|it| it.node == dead);
    sim.run(120);
    assert_eq!(sim.names().len(), 2);
    sim.jump_to("2027-01-04T01:00Z");
    sim.run_until("the empty node goes", |sim| sim.names().len() == 1);
}

fn with_tolerant_pods(spec: serde_json::Value) -> Sim {
    let mut sim = Sim::new(&["m5.large", "m5.4xlarge"], spec);
    sim.add_pods("filler", 1, "12");
    sim.settle();
    sim.add_pods_with("tolerant", 2, "400m", json!({"tolerations": [{"operator": "Exists"}]}));
    sim.run(2);
    sim.snapshot.cluster.pods.retain(|it| it.workload != "filler");
    sim
}

#[test]
fn pods_that_tolerate_every_taint_are_not_moved_to_save_money() {
    let mut sim = with_tolerant_pods(json!({}));
    sim.run(300);
    assert_eq!((sim.types(), sim.evictions.len()), (vec!["m5.4xlarge"], 0));
}

#[test]
fn a_roll_whose_pods_come_back_is_called_off_and_tried_ever_less_often() {
    let mut sim = with_tolerant_pods(json!({"rollout": {"bakeTime": "10s"}}));
    let old = sim.names();
    sim.release("ami-2");
    for (time, evictions) in [("00:10", 2), ("00:50", 2), ("01:20", 4), ("02:40", 4), ("03:30", 6)]
    {
        sim.jump_to(&format!("2027-01-04T{time}Z"));
        sim.run(150);
        assert_eq!(
            (sim.names(), sim.evictions.len(), is_all_open(&sim)),
            (old.clone(), evictions, true),
            "{time}"
        );
    }
    assert_eq!(sim.phases(), [RolloutPhase::Canary]);
    assert!(messages(&sim).contains("came to the node after it was closed"), "{}", messages(&sim));
}
