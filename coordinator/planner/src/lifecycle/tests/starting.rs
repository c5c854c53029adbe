use std::sync::Arc;

use drover_api::Taint;
use drover_api::nodeclaim::Phase;

use super::NOTHING;
use super::world::World;
use crate::cluster::{DaemonSet, Owner, Pod};

#[test]
fn claims_with_one_token_share_one_call() {
    let mut world = World::new();
    world.add_claim("a");
    world.add_claim("b");
    assert_eq!(world.settle(), ["call fleet ours-1"]);
}

#[test]
fn a_launch_with_no_answer_is_given_up_and_a_late_instance_is_not_leaked() {
    let mut world = World::new();
    world.add_claim("a");
    world.add_instance("late", "ours-1");
    assert_eq!(world.after(299).settle(), ["call fleet ours-1"]);
    assert_eq!(world.after(1).settle(), ["retire a: LaunchFailed", "release a", "terminate late"]);
}

#[test]
fn a_node_is_labelled_when_it_joins_and_opened_for_its_pods_when_ready() {
    let mut world = World::new();
    world.add_booting("a");
    world.room.awaited.insert("a", vec![Arc::new(Pod::default())]);
    assert_eq!((world.settle().len(), world.waiting_on("a").as_str()), (0, "Join"));
    world.join("a");
    assert_eq!(world.settle(), ["register a"]);
    world.node("a").ready = true;
    assert_eq!(world.settle(), ["open a for 1"]);
    assert_eq!(world.status("a").phase, Phase::Running);
}

#[test]
fn a_node_that_should_have_an_agent_stays_closed_without_one() {
    let mut world = World::new();
    world.add_booting("a");
    world.claim("a").spec.agent = true;
    world.join("a");
    world.node("a").ready = true;
    assert_eq!(world.settle(), ["register a"]);
    assert_eq!(world.waiting_on("a"), "HardwareCheck");
}

#[test]
fn a_node_is_not_running_until_its_start_up_taints_have_gone() {
    let mut world = World::new();
    world.add_booting("a");
    world.claim("a").spec.startup_taints = vec![Taint::no_schedule("cni")];
    world.join("a");
    world.node("a").taints.push(Taint::no_schedule("cni"));
    world.node("a").ready = true;
    world.settle();
    assert_eq!(world.waiting_on("a"), "StartupTaint");
    world.node("a").taints.clear();
    world.settle();
    assert_eq!(world.status("a").phase, Phase::Running);
}

#[test]
fn an_instance_that_never_joins_is_terminated() {
    let mut world = World::new();
    world.add_booting("a");
    assert_eq!(world.after(899).settle(), NOTHING);
    assert_eq!(world.after(1).settle(), ["retire a: NeverStarted", "terminate a"]);
}

#[test]
fn time_with_no_coordinator_does_not_count_against_a_node() {
    let mut world = World::new();
    world.add_booting("a");
    world.snapshot.observer.since = world.after(3600).now;
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn a_new_instance_that_is_not_listed_yet_is_not_taken_as_gone() {
    let mut world = World::new();
    world.add_booting("a");
    world.listing().instances.clear();
    assert_eq!(world.after(299).settle(), NOTHING);
    assert_eq!(world.after(1).settle(), ["retire a: InstanceTerminated", "release a"]);
}

#[test]
fn a_node_stays_closed_for_a_while_until_its_daemons_have_their_room() {
    let spec =
        serde_json::json!({"spec": {"containers": [], "tolerations": [{"operator": "Exists"}]}});
    let owner = Owner { kind: "DaemonSet".into(), name: "logs".into() };
    let template = Pod::from_template("ns", owner, &serde_json::from_value(spec).unwrap());
    let mut world = World::new();
    world.snapshot.cluster.daemon_sets.push(Arc::new(DaemonSet { template: template.clone() }));
    for name in ["a", "b"] {
        world.add_booting(name);
        world.join(name);
        world.node(name).ready = true;
    }
    assert_eq!(world.settle(), ["register a", "register b"]);
    *world.bind("a", "logs") = Pod { node: Some("a".into()), ..template };
    assert_eq!(world.settle(), ["open a for 0"]);
    world.room.needed.insert("a");
    assert_eq!(world.after(30).settle(), ["open b for 0"]);
}

#[test]
fn daemons_that_do_not_tolerate_the_starting_taint_are_let_in_first() {
    let owner = Owner { kind: "DaemonSet".into(), name: "logs".into() };
    let template = Pod::from_template("ns", owner, &Default::default());
    let mut world = World::new();
    world.snapshot.cluster.daemon_sets.push(Arc::new(DaemonSet { template: template.clone() }));
    for name in ["a", "b"] {
        world.add_booting(name);
        world.join(name);
        world.room.needed.insert(name);
    }
    assert_eq!(world.settle(), ["register a", "register b"]);
    // Their time counts from when they are let in.
    world.after(60);
    for name in ["a", "b"] {
        world.node(name).ready = true;
    }
    assert_eq!(world.settle(), ["admit daemons to a", "admit daemons to b"]);
    *world.bind("a", "logs") = Pod { node: Some("a".into()), ..template };
    assert_eq!(world.after(29).settle(), ["open a for 0"]);
    assert_eq!(world.after(1).settle(), ["open b for 0"]);
}

#[test]
fn a_node_that_is_kept_past_its_time_for_the_pods_that_it_has_is_opened() {
    let mut world = World::new();
    world.add_booting("a");
    world.claim("a").spec.agent = true;
    world.join("a");
    world.node("a").ready = true;
    world.bind("a", "tolerant");
    assert_eq!(world.settle(), ["register a"]);
    assert_eq!(world.after(900).settle(), ["open a for 0"]);
    assert_eq!(world.status("a").phase, Phase::Running);
}
