//! Rolls at a pool's limits, under repeated edits, and of changes that are bad.

use drover_api::rollout::{NodeRolloutSpec, RolloutPhase};
use serde_json::json;

use super::pool_of;
use super::sim::Sim;
use crate::cluster::{PodBudget, Selector};

fn is_rolled(sim: &Sim) -> bool {
    sim.phases().last() == Some(&RolloutPhase::Succeeded)
}

#[test]
fn a_pool_at_its_limits_rolls_one_node_at_a_time_and_keeps_its_replacements() {
    for limits in [json!({"cpu": 6}), json!({"nodes": 3})] {
        let rollout = json!({"maxSurge": "100%", "bakeTime": "5s"});
        let spec = json!({"weight": 10, "limits": limits, "rollout": rollout, "disruption": {"budgets": []}});
        let mut sim = pool_of(3, spec);
        let old = sim.names();
        sim.add_spare_pool();
        sim.start_rollout(NodeRolloutSpec { all: true, ..Default::default() });
        sim.run_until("it is rolled", is_rolled);
        sim.settle();
        assert!(sim.names().is_disjoint(&old));
        assert_eq!((sim.pools(), sim.most_nodes), (vec!["pool"; 3], 4), "{limits}");
    }
}

#[test]
fn a_roll_keeps_its_replacements_in_its_pool_though_another_weighs_more() {
    let mut sim = pool_of(1, json!({"rollout": {"bakeTime": "5s"}}));
    sim.add_spare_pool();
    std::sync::Arc::make_mut(&mut sim.snapshot.pools[1]).spec.weight = Some(100);
    sim.start_rollout(NodeRolloutSpec { all: true, ..Default::default() });
    sim.run_until("it is rolled", is_rolled);
    assert_eq!(sim.launched.len(), 2);
    assert!(sim.pools().iter().all(|it| *it == "pool"));
}

#[test]
fn moved_pods_bake_though_they_needed_no_new_node() {
    let spec = json!({"rollout": {"maxSurge": 0, "bakeTime": "5m"}, "disruption": {"consolidateAfter": "Never"}});
    let mut sim = pool_of(2, spec);
    let nodes = sim.names().into_iter().collect();
    sim.add_pods("gone", 1, "1");
    sim.settle();
    sim.snapshot.cluster.pods.retain(|it| it.workload != "gone");
    sim.start_rollout(NodeRolloutSpec { nodes, ..Default::default() });
    sim.run_until("both are moved", |sim| sim.evictions.len() == 2);
    assert!(sim.evictions[1].1.duration_since(sim.evictions[0].1).as_secs() >= 300);
}

#[test]
fn repeated_edits_never_add_more_than_the_surge() {
    for gap in [3, 7, 12, 25] {
        let spec =
            json!({"rollout": {"bakeTime": "1m"}, "disruption": {"consolidateAfter": "10m"}});
        let mut sim = pool_of(3, spec);
        for edit in 2..10 {
            sim.release(&format!("ami-{edit}"));
            sim.run(gap);
        }
        sim.run_until("it is rolled", |sim| is_rolled(sim) && sim.images() == ["ami-9"; 3]);
        assert_eq!(sim.most_nodes, 4, "{gap} s apart");
    }
}

#[test]
fn a_template_that_strands_the_pods_fails_at_the_canary_and_the_pool_still_grows() {
    let taints = json!({"taints": [{"key": "typo", "effect": "NoSchedule"}]});
    let requirement = json!({"requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]});
    for mistake in [taints, requirement] {
        let mut sim = pool_of(2, json!({}));
        let old = sim.names();
        sim.edit_pool(json!({"template": {"spec": mistake}}));
        sim.add_pods("more", 1, "1");
        sim.run(120);
        assert_eq!(sim.phases(), [RolloutPhase::Failed], "{mistake}");
        assert!(sim.rollout().state().message.contains("last good template"));
        assert!(sim.snapshot.cluster.pods.iter().all(|it| it.ready), "{mistake}");
        assert!(sim.names().is_superset(&old) && sim.evictions.is_empty());
    }
}

#[test]
fn a_changed_template_reaches_only_pods_that_need_it_until_its_canary_has_passed() {
    let mut sim = pool_of(1, json!({"rollout": {"trigger": "Manual", "bakeTime": "5s"}}));
    let labelled = |sim: &Sim| {
        sim.snapshot.claims.iter().filter(|it| it.spec.labels.contains_key("team")).count()
    };
    sim.edit_pool(json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
    sim.add_pods("any", 1, "1");
    sim.settle();
    assert_eq!((sim.names().len(), labelled(&sim)), (2, 0));
    sim.add_pods_with("picky", 1, "1", json!({"nodeSelector": {"team": "a"}}));
    sim.settle();
    assert_eq!((sim.names().len(), labelled(&sim)), (3, 1));
    sim.start_rollout(NodeRolloutSpec::default());
    sim.settle();
    assert_eq!((sim.names().len(), labelled(&sim)), (3, 3));
    let good = sim.snapshot.pools[0].status.as_ref().unwrap().last_good_template.as_ref();
    assert_eq!(good, Some(&sim.snapshot.pools[0].spec.template));
}

#[test]
fn a_last_good_class_on_which_no_pod_works_does_not_block_its_own_fix() {
    let mut sim = pool_of(2, json!({"rollout": {"bakeTime": "5s"}}));
    // It went bad after it had been proven, and the pods' budget lets none go.
    sim.jump_to("2027-01-05T00:00Z");
    let since = Some(sim.now);
    sim.edit_pods("web", |pod| (pod.ready, pod.unready_since) = (false, since));
    let budget = PodBudget {
        namespace: "default".into(),
        selector: Some(Selector::default()),
        ..PodBudget::default()
    };
    sim.snapshot.cluster.pod_budgets.push(budget.into());
    sim.release("ami-2");
    sim.run(60);
    assert_eq!(sim.evictions, []);
    sim.run_until("it is rolled", |sim| sim.images() == ["ami-2"; 2]);
}

#[test]
fn pools_that_roll_at_once_each_keep_their_replacements() {
    let mut sim = pool_of(2, json!({"rollout": {"bakeTime": "5s"}}));
    sim.add_spare_pool();
    std::sync::Arc::make_mut(&mut sim.snapshot.pools[1]).spec.weight = Some(50);
    sim.add_pods("more", 2, "1");
    sim.settle();
    sim.release("ami-2");
    sim.settle();
    assert_eq!(
        (sim.pools(), sim.images()),
        (vec!["pool", "pool", "spare", "spare"], vec!["ami-2"; 4])
    );
}

#[test]
fn a_pod_that_could_never_move_does_not_get_a_template_rejected() {
    let mut sim = pool_of(2, json!({"rollout": {"bakeTime": "5s"}}));
    let node = std::sync::Arc::make_mut(&mut sim.snapshot.cluster.nodes[0]);
    node.labels.insert("disk".into(), "local".into());
    sim.add_pods_with("pinned", 1, "100m", json!({"nodeSelector": {"disk": "local"}}));
    sim.run(2);
    sim.edit_pool(json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
    sim.run(200);
    let status = sim.rollout().state().clone();
    assert_eq!((status.failure, status.replaced, sim.evictions.len()), (None, 1, 1));
    assert!(status.message.contains("default/pinned has nowhere else to go"), "{}", status.message);
}
