use drover_api::condition::stored_time;
use drover_api::nodeclaim::{INITIALIZED, REGISTERED};
use drover_api::{Duration, DurationOrNever};

use super::NOTHING;
use super::world::World;
use crate::cluster::{DoNotDisrupt, Owner};
use crate::snapshot::InstanceState;

fn busy_node() -> World {
    let mut world = World::with_running("a");
    world.bind("a", "web");
    world.settle();
    world
}

fn delete(world: &mut World) {
    world.claim("a").metadata.deletion_timestamp = Some(stored_time(world.now));
}

#[test]
fn a_settled_cluster_plans_nothing() {
    let mut world = busy_node();
    world.after(86_400);
    assert_eq!(world.plan(), []);
}

#[test]
fn an_empty_node_is_closed_then_terminated_and_its_claim_outlives_the_instance() {
    let mut world = World::with_running("a");
    world.bind("a", "logs").owner = Some(Owner { kind: "DaemonSet".into(), name: "logs".into() });
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.after(10).settle(), ["retire a: Empty", "close a"]);
    assert_eq!(world.after(14).settle(), NOTHING);
    assert_eq!(world.after(1).settle(), ["terminate a if vacant"]);
    assert_eq!(world.after(600).settle(), NOTHING);
    world.set_state("a", InstanceState::Terminated);
    assert_eq!(world.settle(), ["remove node a", "release a"]);
}

#[test]
fn a_pod_that_arrives_as_an_empty_node_is_closed_keeps_the_node() {
    let mut world = World::with_running("a");
    world.settle();
    world.after(10).settle();
    world.bind("a", "late");
    assert_eq!(world.after(3).settle(), ["keep a", "reopen a"]);
}

#[test]
fn an_empty_node_stays_for_each_reason_that_it_has_to() {
    type Arrange = fn(&mut World);
    let reasons: [(&str, Arrange); 4] = [
        ("ConsolidationOff", |world| {
            world.pool().disruption.consolidate_after = Some(DurationOrNever::Never)
        }),
        ("ConsolidateAfter", |world| {
            world.pool().disruption.consolidate_after =
                Some(DurationOrNever::After(Duration::from_secs(601)))
        }),
        ("DoNotDisrupt", |world| world.node("a").do_not_disrupt = true),
        ("Needed", |world| assert!(world.inputs.needed.insert("a"))),
    ];
    for (reason, arrange) in reasons {
        let mut world = World::with_running("a");
        arrange(&mut world);
        world.settle();
        assert_eq!(world.after(600).settle(), NOTHING);
        assert_eq!(world.waiting_on("a"), reason);
    }
}

#[test]
fn a_deleted_claim_is_drained_for_as_long_as_it_takes() {
    let mut world = busy_node();
    delete(&mut world);
    assert_eq!(world.settle(), ["close a", "drain a"]);
    assert_eq!(world.after(86_400).settle(), ["drain a"]);
    world.snapshot.cluster.pods.clear();
    assert_eq!(world.settle(), ["terminate a if vacant"]);
}

#[test]
fn a_termination_grace_period_ends_a_drain_that_pods_hold_up() {
    let mut world = busy_node();
    world.bind("a", "job").do_not_disrupt = DoNotDisrupt::Always;
    world.claim("a").spec.termination_grace_period = Some(Duration::from_secs(300));
    delete(&mut world);
    assert_eq!(world.settle(), ["close a", "drain a within 5m"]);
    // Whenever the coordinator gets there, pods are told to stop before the power goes.
    assert_eq!(world.after(300).settle(), ["drain a within 0s"]);
    assert_eq!(world.after(120).settle(), ["terminate a"]);
}

#[test]
fn termination_waits_a_while_for_volumes_to_detach() {
    let mut world = World::with_running("a");
    world.node("a").volumes_attached = 1;
    delete(&mut world);
    assert_eq!(world.settle(), ["close a"]);
    assert_eq!(world.after(120).settle(), ["terminate a if vacant"]);
}

#[test]
fn a_termination_that_fails_is_tried_again_with_no_new_wait_even_under_a_slower_clock() {
    let mut empty = World::with_running("a");
    empty.settle();
    empty.after(10).settle();
    let mut with_volume = World::with_running("a");
    with_volume.node("a").volumes_attached = 1;
    delete(&mut with_volume);
    with_volume.settle();
    for (mut world, wait) in [(empty, 15), (with_volume, 120)] {
        assert_eq!(world.after(wait).settle(), ["terminate a if vacant"]);
        world.set_state("a", InstanceState::Up);
        assert_eq!(world.after(-20).settle(), ["terminate a if vacant"]);
    }
}

#[test]
fn deleting_the_node_drains_it_too() {
    let mut world = busy_node();
    world.node("a").deleting = true;
    assert_eq!(world.settle(), ["retire a: NodeDeleted", "close a", "drain a"]);
}

#[test]
fn an_instance_terminated_from_outside_takes_its_node_and_claim_along() {
    let mut world = busy_node();
    world.set_state("a", InstanceState::Terminated);
    assert_eq!(world.settle(), ["retire a: InstanceTerminated", "remove node a", "release a"]);
}

#[test]
fn a_listing_may_lag_behind_a_warm_start_however_late_that_was() {
    let mut world = World::new();
    world.add_booting("a");
    world.after(240).join("a");
    world.node("a").ready = true;
    world.bind("a", "web");
    world.reach("a", REGISTERED);
    world.reach("a", INITIALIZED);
    world.settle();
    world.set_state("a", InstanceState::Stopped);
    assert_eq!(world.after(299).settle(), NOTHING);
    assert_eq!(world.after(1).settle()[0], "retire a: InstanceStopped");
}

#[test]
fn lost_contact_destroys_nothing() {
    let mut world = busy_node();
    world.listing().instances.clear();
    assert_eq!(world.after(3600).settle(), NOTHING, "a Ready node outvotes the listing");
    world.snapshot.instances = None;
    world.node("a").ready = false;
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn an_orphan_is_drained_before_it_is_terminated() {
    let mut world = busy_node();
    world.snapshot.claims.clear();
    assert_eq!(world.after(29).settle(), NOTHING);
    assert_eq!(world.after(1).settle(), ["close a", "drain a"]);
    world.snapshot.cluster.pods.clear();
    assert_eq!(world.after(15).settle(), ["terminate a if vacant"]);
    world.set_state("a", InstanceState::Terminated);
    assert_eq!(world.settle(), ["remove node a"]);
}

#[test]
fn instances_of_another_cluster_with_the_same_name_are_left_alone() {
    let mut world = World::new();
    world.add_instance("theirs", "other-1");
    assert_eq!(world.after(3600).settle(), NOTHING);
}

#[test]
fn a_node_that_is_marked_as_next_starts_to_leave_as_soon_as_it_is_empty() {
    let mut world = World::with_running("a");
    world.add_running("b");
    let effect = drover_api::TaintEffect::PreferNoSchedule;
    let mark = drover_api::Taint::no_schedule(drover_api::labels::NEXT_TAINT);
    world.node("a").taints.push(drover_api::Taint { effect, ..mark });
    assert_eq!(world.settle(), ["retire a: Empty", "close a"]);
    assert_eq!(world.waiting_on("b"), "ConsolidateAfter");
}
