//! Commitments, shutdown hours, gangs and zonal shifts, over time.

use std::sync::Arc;

use drover_api::commitment::Commitment;
use drover_api::labels;
use jiff::Timestamp;
use serde_json::json;

use super::pool_of;
use super::sim::Sim;
use crate::cluster::PodGroup;
use crate::outage::{Outage, Scope};

fn used(sim: &Sim) -> Option<u32> {
    sim.snapshot.commitments[0].status.as_ref()?.used_percentage
}

#[test]
fn consolidation_moves_onto_an_idle_commitment_and_stays_there() {
    let bought =
        json!([{"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand", "spot"]}]);
    let mut sim = pool_of(6, json!({"template": {"spec": {"requirements": bought}}}));
    let spec =
        json!({"type": "ComputeSavingsPlan", "dollarsPerHour": 0.216, "discountPercentage": 25});
    sim.snapshot
        .commitments
        .push(Arc::new(Commitment::new("plan", serde_json::from_value(spec).unwrap())));
    sim.settle_for_good();
    assert_eq!((used(&sim), sim.evictions.len()), (Some(100), 3));
    sim.settle_for_good();
    assert_eq!((used(&sim), sim.evictions.len()), (Some(100), 3));
    sim.release("ami-2");
    sim.settle_for_good();
    assert_eq!((used(&sim), sim.images()), (Some(100), vec!["ami-2"; 6]));
    sim.snapshot.cluster.pods.extract_if(..3, |_| true).count();
    sim.settle_for_good();
    assert_eq!((used(&sim), sim.images().len()), (Some(100), 3));
}

#[test]
fn a_pool_is_empty_during_its_shutdown_hours_but_for_protected_pods() {
    let mut sim =
        pool_of(3, json!({"shutdownHours": [{"schedule": "0 20 * * *", "duration": "4h"}]}));
    sim.add_pods("bare", 1, "1");
    sim.edit_pods("bare", |pod| pod.irreplaceable = true);
    sim.settle();
    sim.jump_to("2027-01-04T20:00Z");
    sim.run(600);
    assert_eq!(sim.images().len(), 1);
    sim.jump_to("2027-01-05T00:00Z");
    sim.settle();
    assert_eq!(sim.images().len(), 4);
}

#[test]
fn nothing_rolls_in_a_zone_while_it_is_shifted() {
    let mut sim = pool_of(2, json!({}));
    let scope = Scope::ZonalShift("us-east-1a".to_owned());
    sim.snapshot.outages.push(Outage { scope, until: Timestamp::MAX, cause: String::new() });
    sim.release("ami-2");
    sim.run(300);
    assert_eq!((sim.launched.len(), sim.evictions.len()), (2, 0));
    sim.snapshot.outages.clear();
    sim.run_until("rolled", |it| it.images() == ["ami-2"; 2]);
}

#[test]
fn the_running_members_of_a_gang_are_not_consolidated() {
    for (min_pods, is_moved) in [(2, false), (1, true)] {
        let mut sim = Sim::new(&["m5.large", "m5.4xlarge"], json!({}));
        sim.snapshot.cluster.pod_groups.push(Arc::new(PodGroup {
            key: "default/PodGroup/job".into(),
            min_pods,
            topology_key: None,
        }));
        sim.add_pods("big", 1, "12");
        sim.settle();
        sim.add_pods("job", 2, "1");
        sim.edit_pods("job", |pod| pod.gang = Some("PodGroup/job".into()));
        sim.settle();
        sim.snapshot.cluster.pods.retain(|it| it.workload == "job");
        sim.settle_for_good();
        assert_eq!(!sim.evictions.is_empty(), is_moved);
    }
}
