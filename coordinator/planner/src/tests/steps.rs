//! How a consolidation step is judged, stored and measured.

use drover_api::consolidation::ConsolidationResult;
use serde_json::json;

use super::consolidation::{half_used, set_price};
use super::sim::{STOPS_SLOWLY, Sim};
use crate::output::Action;
use crate::plan;

fn last_result(sim: &Sim) -> Option<&ConsolidationResult> {
    sim.snapshot.pools[0].status.as_ref()?.last_consolidation.as_ref()
}

#[test]
fn a_step_is_stored_and_its_saving_measured() {
    let mut sim = half_used(2, json!({}));
    let steps = |sim: &Sim| sim.snapshot.pools[0].status.clone().unwrap().consolidating;
    sim.run_until("a step is stored", |sim| !steps(sim).is_empty());
    let step = steps(&sim).remove(0);
    // An m5.large, and its 20 GiB of gp3.
    let whole = 0.096 + 20.0 * 0.08 / 730.0;
    assert_eq!((step.nodes.len(), step.expected_saving), (1, whole));
    assert_eq!(step.workloads, ["default/web"]);
    sim.settle();
    let result = last_result(&sim).unwrap();
    assert_eq!((result.saving, result.failures, &result.retry_at), (whole, 0, &None));
    assert_eq!(steps(&sim), []);
}

#[test]
fn only_a_launch_for_the_moved_workloads_makes_a_step_fall_short() {
    for (workload, failures) in [("web", 1), ("other", 0)] {
        let mut sim = half_used(2, json!({}));
        sim.run_until("a pod has moved", |sim| sim.evictions.len() == 1);
        sim.add_pods(workload, 1, "900m");
        sim.run_until("the step is measured", |sim| last_result(sim).is_some());
        assert_eq!(last_result(&sim).unwrap().failures, failures, "{workload}");
    }
}

#[test]
fn after_a_step_that_fell_short_its_like_waits_for_a_new_pod_or_an_edit() {
    for is_edited in [true, false] {
        let mut sim = half_used(2, json!({}));
        sim.run_until("a pod has moved", |sim| sim.evictions.len() == 1);
        sim.add_pods("web", 1, "900m");
        sim.run_until("the step is measured", |sim| last_result(sim).is_some());
        sim.snapshot.cluster.pods.remove(0);
        sim.jump_to("2027-01-04T05:00Z");
        sim.run(60);
        sim.jump_to("2027-01-04T09:00Z");
        sim.run(60);
        assert_eq!(sim.evictions.len(), 1);
        if is_edited {
            sim.edit_pool(json!({}));
        } else {
            sim.add_pods("new", 1, "1m");
        }
        sim.run_until("the nodes are merged", |sim| sim.types().len() == 1);
    }
}

#[test]
fn a_pod_that_takes_hours_to_stop_holds_up_no_other_step() {
    let mut sim = half_used(4, json!({"disruption": {"budgets": [{"nodes": 0}]}}));
    sim.edit_pods("web", |pod| pod.workload = STOPS_SLOWLY.to_owned());
    sim.edit_pool(json!({"disruption": {"budgets": [{"nodes": 1}]}}));
    sim.run_until("a pod has moved", |sim| sim.evictions.len() == 1);
    sim.edit_pool(json!({"disruption": {"budgets": [{"nodes": 2}]}}));
    sim.run_until("a second has", |sim| sim.evictions.len() == 2);
}

#[test]
fn only_the_budget_limits_the_size_of_a_step() {
    let mut sim =
        Sim::new(&["m5.large", "m5a.large"], json!({"disruption": {"budgets": [{"nodes": 40}]}}));
    set_price(&mut sim, "m5a.large", 2.0);
    sim.add_pods("web", 50, "1");
    sim.settle();
    set_price(&mut sim, "m5a.large", 0.01);
    (sim.snapshot.observer.seeks_savings, sim.snapshot.trends) = (true, Default::default());
    let actions = plan(&sim.snapshot, sim.now).actions;
    assert_eq!(actions.iter().filter(|it| matches!(it, Action::Disrupt { .. })).count(), 40);
}

/// The pods of the first of three nodes would fit on the others. With gaps of 3.1 and 4.5 vCPUs, the
/// one of 3 vCPUs would have to take the smaller, and the scheduler gives it the larger.
#[test]
fn pods_that_would_fit_are_not_evicted_if_the_scheduler_would_leave_one_over() {
    for (on_third, evictions) in [("3400m", 0), ("1400m", 3)] {
        let mut sim =
            Sim::new(&["m5.2xlarge"], json!({"disruption": {"consolidateAfter": "Never"}}));
        let loads = [
            vec![("a", "3"), ("b", "2200m"), ("c", "2200m")],
            vec![("fixed", "4800m"), ("gone", "3")],
            vec![("fixed", on_third)],
        ];
        for load in loads {
            load.into_iter().for_each(|(workload, cpu)| sim.add_pods(workload, 1, cpu));
            sim.settle();
        }
        sim.snapshot.cluster.pods.retain(|pod| pod.workload != "gone");
        sim.edit_pods("fixed", |pod| pod.do_not_disrupt = crate::cluster::DoNotDisrupt::Always);
        sim.edit_pool(json!({"disruption": {"consolidateAfter": "0s"}}));
        sim.run(600);
        assert_eq!((sim.launched.len(), sim.evictions.len()), (3, evictions), "{on_third}");
    }
}

#[test]
fn no_more_nodes_are_replaced_than_a_ratio_needs() {
    let mut sim = Sim::new(&["m5.large"], json!({"template": {"spec": {"requirements": []}}}));
    sim.add_pods("web", 10, "1");
    sim.settle();
    sim.edit_pool(json!({"spot": {"percentage": 80}, "disruption": {"budgets": []}}));
    sim.settle();
    sim.run(600);
    assert!((1..=2).contains(&sim.evictions.len()), "{:?}", sim.evictions);
}

#[test]
fn after_a_change_a_plainly_wasted_node_goes_at_once_and_a_small_saving_waits() {
    for (gone, cheaper, is_replaced) in [("6500m", 0.096, true), ("5500m", 0.34, false)] {
        let mut sim = Sim::new(&["m5.large", "m5.2xlarge"], json!({}));
        sim.add_pods("web", 1, "500m");
        sim.add_pods("gone", 1, gone);
        set_price(&mut sim, "m5.large", cheaper);
        sim.settle();
        sim.snapshot.cluster.pods.retain(|pod| pod.workload == "web");
        sim.run(40);
        assert_eq!(sim.types() == ["m5.large"], is_replaced);
        sim.settle_for_good();
        assert_eq!(sim.types(), ["m5.large"]);
    }
}

#[test]
fn a_ratio_holds_if_the_large_on_demand_node_can_be_the_base() {
    let spot = json!({"percentage": 70, "onDemandBase": 1});
    let spec = json!({"spot": spot, "template": {"spec": {"requirements": []}}});
    let mut sim = Sim::new(&["m5.large", "m5.4xlarge"], spec);
    sim.add_pods("large", 1, "15500m");
    sim.settle();
    sim.add_pods("web", 10, "1800m");
    set_price(&mut sim, "m5.4xlarge", 2.0);
    sim.settle_for_good();
    assert_eq!((sim.launched.len(), sim.evictions.len()), (11, 0));
}

#[test]
fn a_pod_that_is_stranded_on_a_deleted_node_holds_up_no_step() {
    let mut sim = half_used(3, json!({"disruption": {"budgets": []}}));
    let selector = json!({"nodeSelector": {"no": "such-label"}});
    sim.add_pods_with("stuck", 1, "10m", selector);
    let first = sim.names().pop_first();
    sim.edit_pods("stuck", |pod| (pod.node, pod.ready) = (first.clone(), true));
    sim.snapshot.cluster.pods.retain(|pod| pod.workload == "stuck" || pod.node != first);
    let deleted = Some(drover_api::condition::stored_time(sim.now));
    std::sync::Arc::make_mut(&mut sim.snapshot.claims[0]).metadata.deletion_timestamp = deleted;
    sim.run_until("the other two are merged", |sim| sim.types().len() == 1);
    assert!(sim.evictions.iter().all(|it| it.0 == "web"));
}
