//! Room for the pods of a node counts only if the scheduler would use it while that Node exists.

use std::sync::Arc;

use drover_api::labels::{HOSTNAME, ZONE};
use serde_json::json;

use super::world::*;
use crate::cluster::{PodBudget, Selector};
use crate::output::Provisioning;
use crate::scheduling::schedule_without;

fn without(world: &World, claim: &str, has_budget: bool) -> Provisioning {
    let mut snapshot = world.snapshot();
    let budget = PodBudget {
        namespace: "default".into(),
        selector: Some(Selector::default()),
        ..PodBudget::default()
    };
    snapshot.cluster.pod_budgets.extend(has_budget.then(|| Arc::new(budget)));
    schedule_without(&snapshot, NOW, &[claim])
}

#[test]
fn pods_that_must_be_together_and_go_in_turns_must_stay_in_their_domain() {
    let together = |key, count| {
        let mut world = World::plain();
        world
            .pods("web", count, merged(cpu("100m"), required("podAffinity", term("web", key))))
            .settle();
        world
    };
    let is_stranded = |world: &World, has_budget| {
        !without(world, world.claims[0].name(), has_budget).unschedulable.is_empty()
    };
    assert!(is_stranded(&together(HOSTNAME, 3), true));
    assert!(
        !is_stranded(&together(HOSTNAME, 3), false) && !is_stranded(&together(HOSTNAME, 1), true)
    );

    let mut world = together(ZONE, 3);
    assert!(!is_stranded(&world, true));
    let zone = world.claims[0].state().zone.clone();
    let elsewhere = json!({"key": ZONE, "operator": "NotIn", "values": [zone]});
    world.pools[0].spec.template.spec.requirements.push(object(elsewhere));
    assert!(is_stranded(&world, true));
}

#[test]
fn a_leaving_node_keeps_its_zone_in_a_spread_unless_taints_are_honoured() {
    for (policy, stranded) in [("Ignore", true), ("Honor", false)] {
        let mut world = World::plain();
        let rule = spread("web", ZONE, json!({"nodeTaintsPolicy": policy}));
        world.pods("web", 6, merged(cpu("100m"), rule)).settle();
        let last = world
            .claims
            .iter()
            .find(|it| it.state().zone.as_deref() == Some(ZONES[2]))
            .unwrap()
            .clone();
        world.pools[0].spec.template.spec.requirements.push(object(is(ZONE, &ZONES[..2])));
        assert_eq!(
            !without(&world, last.name(), false).unschedulable.is_empty(),
            stranded,
            "{policy}"
        );
    }
}
