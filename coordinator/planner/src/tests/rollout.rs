use std::sync::Arc;

use drover_api::rollout::RolloutPhase::{
    Aborted, Canary, Failed, Paused, Succeeded, Superseded, Undone,
};
use drover_api::rollout::{DesiredState, NodeRolloutSpec};
use serde_json::{Value, json};

use super::sim::{BREAKS_PODS, NEVER_JOINS, Sim};
use crate::cluster::{DoNotDisrupt, Pod, PodBudget, Selector};

fn pool_of(nodes: usize, spec: Value) -> Sim {
    let mut sim = super::pool_of(nodes, json!({"rollout": {"bakeTime": "20s"}}));
    sim.edit_pool(spec);
    sim
}

fn launches_of(sim: &Sim, image: &str) -> usize {
    sim.launched.iter().filter(|(_, launched)| launched == image).count()
}

#[test]
fn a_good_image_goes_to_one_canary_and_then_to_batches_within_the_budget() {
    let mut sim = pool_of(
        7,
        json!({"disruption": {"budgets": [{"nodes": 3}]}, "rollout": {"maxSurge": "100%"}}),
    );
    sim.release("ami-2");
    sim.run_until("the canary passes", |sim| {
        sim.snapshot.rollouts.iter().any(|it| it.state().canary_passed)
    });
    assert_eq!((launches_of(&sim, "ami-2"), sim.evictions.len()), (1, 1));
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-2"; 7], vec![Succeeded]));
    assert_eq!((sim.most_leaving, sim.evictions.len(), sim.moved_twice), (3, 7, false));
    assert_eq!((sim.rollout().state().replaced, sim.rollout().state().batches), (7, 3));
}

#[test]
fn new_capacity_is_sized_to_the_pods() {
    let mut sim = Sim::new(
        &["m5.large", "m5.2xlarge"],
        json!({"disruption": {"consolidationPolicy": "WhenEmpty"}, "rollout": {"bakeTime": "5s"}}),
    );
    sim.add_pods("big", 1, "6");
    sim.add_pods("small", 1, "1");
    sim.settle();
    sim.snapshot.cluster.pods.retain(|pod| pod.workload == "small");
    sim.release("ami-2");
    sim.settle();
    assert_eq!((sim.types(), sim.images()), (vec!["m5.large"], vec!["ami-2"]));
}

#[test]
fn an_image_that_never_joins_stops_at_the_canary_and_new_demand_gets_the_old_one() {
    let mut sim = pool_of(3, json!({}));
    let old = sim.names();
    sim.release(NEVER_JOINS);
    sim.run(10);
    sim.add_pods("during", 1, "1");
    sim.settle();
    sim.add_pods("after", 1, "1");
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-1"; 5], vec![Failed]));
    assert_eq!((launches_of(&sim, NEVER_JOINS), sim.evictions.len()), (1, 0));
    assert!(sim.names().is_superset(&old));
    assert!(
        sim.rollout().state().message.contains("has not joined"),
        "{}",
        sim.rollout().state().message
    );

    sim.release("ami-3");
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-3"; 5], vec![Failed, Succeeded]));
}

#[test]
fn an_image_that_breaks_the_workload_is_rolled_back_and_the_old_node_is_kept_until_then() {
    let mut sim = pool_of(3, json!({}));
    let old = sim.names();
    sim.release(BREAKS_PODS);
    sim.run_until("the roll fails", |sim| sim.phases().contains(&Failed));
    assert!(sim.names().is_superset(&old));
    assert!(
        sim.rollout().state().message.contains("default/web has 2 ready pods"),
        "{}",
        sim.rollout().state().message
    );
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-1"; 3], vec![Failed, Succeeded]));
    assert!(sim.snapshot.cluster.pods.iter().all(|pod| pod.ready));
    assert_eq!(launches_of(&sim, BREAKS_PODS), 1);
}

#[test]
fn a_scale_up_on_old_nodes_does_not_hide_that_the_canary_breaks_pods() {
    for stage in ["waiting for the new nodes", "waiting: workload default/web"] {
        let mut sim = pool_of(3, json!({}));
        sim.release(BREAKS_PODS);
        sim.run_until(stage, |sim| {
            sim.snapshot.rollouts.iter().any(|it| it.state().message.starts_with(stage))
        });
        let staying = sim.snapshot.claims.iter().find(|it| !it.is_leaving()).unwrap();
        let node = Some(staying.name().to_owned());
        let pods = &mut sim.snapshot.cluster.pods;
        let like = pods.iter().find(|pod| pod.ready).unwrap();
        let (name, uid, needs) = ("extra".into(), "extra".into(), Arc::default());
        let pod = Arc::new(Pod { name, uid, node, needs, ..Pod::clone(like) });
        pods.push(pod);
        sim.settle();
        assert_eq!(sim.phases()[0], Failed);
        assert_eq!(launches_of(&sim, BREAKS_PODS), 1, "{stage}");
    }
}

#[test]
fn a_workload_that_arrives_while_the_canary_boots_is_judged_too() {
    let mut sim = pool_of(1, json!({"minNodes": 1}));
    let web = sim.snapshot.cluster.pods.pop().unwrap();
    let old = sim.names();
    sim.release(BREAKS_PODS);
    sim.run_until("the canary is launched", |sim| launches_of(sim, BREAKS_PODS) == 1);
    sim.snapshot.cluster.pods.push(web);
    sim.settle();
    assert_eq!((sim.phases()[0], sim.names()), (Failed, old));
}

#[test]
fn a_pool_with_no_nodes_falls_back_when_its_first_new_node_fails() {
    let mut sim = pool_of(1, json!({}));
    sim.snapshot.cluster.pods.clear();
    sim.settle();
    sim.release(NEVER_JOINS);
    sim.add_pods("web", 1, "1");
    sim.run_until("the pod runs", |sim| sim.snapshot.cluster.pods[0].ready);
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-1"], vec![Failed]));
}

#[test]
fn an_image_on_which_no_pod_has_been_ready_is_not_fallen_back_on() {
    for (image, fallback) in [(BREAKS_PODS, "ami-1"), ("ami-2", "ami-2")] {
        let mut sim = pool_of(1, json!({"rollout": {"trigger": "Manual"}}));
        sim.snapshot.cluster.pods.clear();
        sim.settle();
        sim.release(image);
        sim.add_pods("web", 1, "1");
        sim.settle();
        assert_eq!(sim.images(), [image]);

        sim.release("ami-3");
        sim.add_pods("api", 1, "1");
        sim.settle();
        assert_eq!(sim.launched.last().unwrap().1, fallback);
    }
}

#[test]
fn a_canary_that_passed_for_want_of_ready_pods_does_not_make_its_class_the_last_good() {
    let mut sim = pool_of(1, json!({}));
    let last_good = |sim: &Sim| sim.snapshot.pools[0].status.clone().unwrap().last_good.unwrap();
    let before = last_good(&sim);
    sim.edit_pods("web", |pod| pod.ready = false);
    sim.release(BREAKS_PODS);
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec![BREAKS_PODS], vec![Succeeded]));
    assert_eq!(last_good(&sim), before);
}

#[test]
fn an_empty_node_that_the_pool_must_have_is_not_given_up_for_a_bad_image() {
    for spec in [
        json!({"minNodes": 2}),
        json!({"replicas": 2}),
        json!({"headroom": [{"units": 2, "requests": {"cpu": "1"}}]}),
    ] {
        let mut sim = pool_of(0, spec);
        sim.settle();
        let old = sim.names();
        sim.release(NEVER_JOINS);
        sim.settle();
        assert_eq!((sim.names(), sim.phases()), (old, vec![Failed]));
        sim.release("ami-3");
        sim.settle();
        assert_eq!(sim.images(), ["ami-3"; 2]);
    }
}

#[test]
fn a_failure_can_pause_the_roll_until_it_is_resumed() {
    let mut sim = pool_of(2, json!({"rollout": {"onFailure": "Pause"}}));
    sim.release(NEVER_JOINS);
    sim.settle();
    sim.run(300);
    assert_eq!((sim.phases(), launches_of(&sim, NEVER_JOINS)), (vec![Paused], 1));
    sim.rollout().spec.attempt += 1;
    sim.settle();
    assert_eq!((sim.phases(), launches_of(&sim, NEVER_JOINS)), (vec![Paused], 2));
    sim.release("ami-3");
    sim.settle();
    assert_eq!(sim.phases(), [Superseded, Succeeded]);
}

#[test]
fn a_roll_can_be_paused_resumed_and_aborted() {
    let mut sim = pool_of(4, json!({}));
    sim.release("ami-2");
    sim.run_until("a pod is evicted", |sim| sim.evictions.len() == 1);
    sim.rollout().spec.state = DesiredState::Paused;
    sim.settle();
    assert_eq!((sim.phases(), sim.evictions.len()), (vec![Paused], 1));
    sim.rollout().spec.state = DesiredState::Running;
    sim.run_until("another is evicted", |sim| sim.evictions.len() == 2);
    sim.rollout().spec.state = DesiredState::Aborted;
    sim.settle();
    assert_eq!(
        (sim.phases(), sim.images()),
        (vec![Aborted], vec!["ami-1", "ami-1", "ami-2", "ami-2"])
    );
    assert!(sim.snapshot.cluster.nodes.iter().all(|node| node.taints.is_empty()));
}

#[test]
fn a_finished_roll_can_be_undone_and_then_started_again() {
    let mut sim = pool_of(2, json!({}));
    sim.release("ami-2");
    sim.settle();
    sim.rollout().spec.state = DesiredState::Undone;
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-1"; 2], vec![Undone, Succeeded]));
    let says = |sim: &Sim| {
        let status = sim.snapshot.pools[0].status.clone().unwrap();
        [
            status.conditions.get("RolledOut").unwrap().reason.clone(),
            status.last_good.unwrap().status.amis[0].id.clone(),
        ]
    };
    assert_eq!(says(&sim), ["RolloutFailed", "ami-1"]);
    sim.start_rollout(NodeRolloutSpec::default());
    sim.settle();
    assert_eq!(says(&sim), ["RolledOut", "ami-2"]);
    assert_eq!(
        (sim.images(), sim.phases()),
        (vec!["ami-2"; 2], vec![Undone, Succeeded, Succeeded])
    );
}

#[test]
fn a_manual_pool_rolls_only_what_is_asked_for() {
    let mut sim = pool_of(3, json!({"rollout": {"trigger": "Manual"}}));
    sim.release("ami-2");
    sim.settle();
    assert_eq!(sim.phases(), []);
    let mut names = sim.names();
    let chosen = names.pop_last().unwrap();
    sim.start_rollout(NodeRolloutSpec { nodes: vec![chosen], ..Default::default() });
    sim.settle();
    assert_eq!(sim.images(), ["ami-1", "ami-1", "ami-2"]);
    assert!(sim.names().is_superset(&names));
    let before = sim.names();
    sim.start_rollout(NodeRolloutSpec { all: true, ..Default::default() });
    sim.settle();
    assert!(sim.names().is_disjoint(&before));
}

#[test]
fn a_window_that_closes_stops_the_evictions_and_the_next_one_goes_on() {
    let mut sim = pool_of(
        6,
        json!({"disruption": {"windows": [{"schedule": "0 2 * * *", "duration": "1m"}]}}),
    );
    sim.release("ami-2");
    sim.settle();
    assert_eq!((sim.phases(), launches_of(&sim, "ami-2")), (vec![Canary], 0));
    assert!(
        sim.rollout().state().message.contains("until 2027-01-04T02:00:00Z"),
        "{}",
        sim.rollout().state().message
    );
    sim.jump_to("2027-01-04T02:00Z");
    sim.settle();
    let closed = "2027-01-04T02:01Z".parse().unwrap();
    assert!(
        (1..6).contains(&sim.evictions.len()) && sim.evictions.iter().all(|(_, at)| *at < closed),
        "{:?}",
        sim.evictions
    );
    assert!(sim.snapshot.cluster.nodes.iter().all(|node| node.taints.is_empty()));
    let so_far = sim.evictions.len();
    sim.jump_to("2027-01-05T02:00Z");
    sim.settle();
    assert!(sim.evictions.len() > so_far);
}

#[test]
fn protected_pods_hold_their_nodes_unless_the_pool_says_otherwise() {
    let mut sim = pool_of(1, json!({}));
    sim.add_pods("job", 1, "1");
    sim.add_pods("db", 1, "1");
    sim.settle();
    sim.edit_pods("job", |pod| pod.do_not_disrupt = DoNotDisrupt::Always);
    let selector = Some(Selector::of_labels(Some(&[("app".into(), "db".into())].into())));
    sim.snapshot.cluster.pod_budgets.push(Arc::new(PodBudget {
        namespace: "default".into(),
        selector,
        ..Default::default()
    }));
    let evicted = |sim: &mut Sim| {
        sim.settle();
        sim.evictions.drain(..).map(|(workload, _)| workload).collect::<Vec<_>>()
    };
    sim.release("ami-2");
    assert_eq!(evicted(&mut sim), ["web"]);
    sim.edit_pool(json!({"rollout": {"respectDoNotDisrupt": false}}));
    assert_eq!(evicted(&mut sim), ["job"]);
    sim.edit_pool(json!({"rollout": {"respectPodDisruptionBudgets": false}}));
    assert_eq!(evicted(&mut sim), ["db"]);
}

#[test]
fn a_pool_at_its_limit_rolls_with_max_unavailable() {
    let mut sim = pool_of(3, json!({"limits": {"nodes": 3}, "rollout": {"maxSurge": 0}}));
    sim.release("ami-2");
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-2"; 3], vec![Succeeded]));
}

#[test]
fn a_lone_pod_that_asks_for_it_is_restarted_and_not_evicted() {
    let mut sim = pool_of(1, json!({}));
    sim.edit_pods("web", |pod| pod.surges = true);
    sim.release("ami-2");
    sim.run(40);
    assert!(
        !sim.evictions.is_empty() && sim.evictions.iter().all(|(what, _)| what == "restart web")
    );
}

#[test]
fn a_canary_counts_though_the_api_servers_clock_is_behind() {
    let mut sim = pool_of(2, json!({}));
    sim.release(NEVER_JOINS);
    sim.run_until("the canary is launched", |sim| launches_of(sim, NEVER_JOINS) == 1);
    let canary = Arc::make_mut(sim.snapshot.claims.last_mut().unwrap());
    canary.metadata.creation_timestamp.as_mut().unwrap().0 -= jiff::SignedDuration::from_secs(20);
    sim.settle();
    assert_eq!((launches_of(&sim, NEVER_JOINS), sim.phases()), (1, vec![Failed]));
}

#[test]
fn pods_that_the_canary_breaks_fail_the_roll_even_if_the_drain_is_called_off() {
    let mut sim = pool_of(2, json!({}));
    sim.release(BREAKS_PODS);
    sim.run_until("a pod has moved", |sim| !sim.evictions.is_empty());
    let old = sim.rollout().state().batch.as_ref().unwrap().surged[0].clone();
    sim.add_pods("latecomer", 1, "10m");
    sim.edit_pods("latecomer", |pod| {
        (pod.node, pod.do_not_disrupt) = (Some(old.clone()), DoNotDisrupt::Always);
    });
    sim.run_until("the roll fails", |sim| sim.phases()[0] == Failed);
    let message = &sim.snapshot.rollouts[0].state().message;
    assert!(message.contains("is not ready on a new node"), "{message}");
    assert_eq!(launches_of(&sim, BREAKS_PODS), 1);
}

#[test]
fn a_canary_that_is_lost_during_its_bake_sets_off_no_chain_of_launches() {
    let headroom = json!({"headroom": [{"units": 1, "requests": {"cpu": "1"}}]});
    let mut sim = Sim::new(&["m5.large"], headroom);
    sim.settle();
    sim.release("ami-2");
    sim.run_until("the canary bakes", |sim| {
        let mut batches = sim.snapshot.rollouts.iter().flat_map(|it| &it.state().batch);
        batches.any(|batch| batch.healthy_since.is_some())
    });
    let canary = Arc::make_mut(sim.snapshot.claims.last_mut().unwrap());
    canary.metadata.deletion_timestamp = Some(drover_api::condition::stored_time(sim.now));
    sim.settle();
    assert_eq!((sim.images(), sim.phases()), (vec!["ami-2"], vec![Succeeded]));
    assert!(sim.launched.len() <= 4, "{:?}", sim.launched);
}
