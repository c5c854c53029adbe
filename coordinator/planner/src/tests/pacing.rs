use jiff::SignedDuration;
use serde_json::json;

use super::consolidation::half_used;
use super::sim::Sim;
use crate::cluster::DoNotDisrupt;
use crate::output::Action;
use crate::snapshot::ActionState;
use crate::{plan, search_for_savings};

/// Two nodes that could be one, and the result of a search that says so.
fn with_a_step_found() -> Sim {
    let mut sim = half_used(2, json!({}));
    sim.now += SignedDuration::from_hours(2);
    let savings = search_for_savings(&sim.snapshot, sim.now);
    assert_eq!(savings.step.len(), 1);
    (sim.snapshot.savings, sim.snapshot.observer.seeks_savings) = (Some(savings), false);
    sim
}

fn disruptions(sim: &Sim) -> Vec<Action> {
    let mut actions = plan(&sim.snapshot, sim.now).actions;
    actions.retain(|it| matches!(it, Action::Disrupt { .. }));
    actions
}

#[test]
fn a_step_that_a_search_found_is_checked_against_the_cluster_as_it_is_now() {
    assert_eq!(disruptions(&with_a_step_found()).len(), 1);
    let changes: [fn(&mut Sim); 3] = [
        |sim| sim.edit_pods("web", |pod| pod.do_not_disrupt = DoNotDisrupt::Always),
        |sim| sim.edit_pool(json!({"disruption": {"budgets": [{"nodes": 0}]}})),
        |sim| sim.edit_pool(json!({"disruption": {"consolidationPolicy": "WhenEmpty"}})),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut sim = with_a_step_found();
        change(&mut sim);
        assert!(disruptions(&sim).is_empty(), "change {index}");
    }
}

#[test]
fn no_budgeted_disruption_starts_while_another_is_being_stored() {
    let mut sim = with_a_step_found();
    let (verb, _) = disruptions(&sim)[0].key();
    for (state, starting) in [(ActionState::BackingOff, 1), (ActionState::Running, 0)] {
        let other = [("another claim".to_owned(), state)];
        sim.snapshot.pacing.in_progress.insert(verb.to_owned(), other.into());
        assert_eq!(disruptions(&sim).len(), starting, "{state:?}");
    }
}

#[test]
fn during_a_relist_pending_pods_get_nodes_and_nothing_else_is_done() {
    let mut sim = with_a_step_found();
    sim.add_pods("new", 1, "1500m");
    sim.snapshot.pacing.is_relisting = true;
    let plan = plan(&sim.snapshot, sim.now);
    assert_eq!((plan.claims.len(), plan.actions.len(), plan.wants_search), (1, 0, false));
}

#[test]
fn a_launch_waits_for_a_pause_in_pending_pods_and_the_plan_says_until_when() {
    let mut sim = Sim::new(&["m5.large"], json!({}));
    sim.add_pods("web", 1, "1");
    sim.snapshot.pacing.last_unschedulable = sim.now;
    let held = plan(&sim.snapshot, sim.now);
    let wait = held.next_wakeup.duration_since(sim.now);
    assert_eq!((held.claims.len(), wait.as_millis()), (0, 600));
    sim.snapshot.pacing.batch_since = held.batch_since;
    assert_eq!(plan(&sim.snapshot, held.next_wakeup).claims.len(), 1);
}
