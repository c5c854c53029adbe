use std::sync::Arc;

use drover_api::Taint;
use drover_api::nodeclaim::Phase;

use super::NOTHING;
use super::world::World;
use crate::cluster::{DaemonSet, Owner, Pod, PodRequirements};
use crate::feedback::Backoff;
use crate::snapshot::InstanceState;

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
    world.inputs.awaited.insert("a", vec![Arc::new(Pod::default())]);
    assert_eq!((world.settle().len(), world.waiting_on("a").as_str()), (0, "Join"));
    world.join("a");
    assert_eq!(world.settle(), ["register a"]);
    world.node("a").ready = true;
    assert_eq!(world.settle(), ["open a"]);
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

fn joined(name: &str) -> World {
    let mut world = World::new();
    world.add_booting(name);
    world.join(name);
    world.node(name).ready = true;
    world
}

fn pod_that_needs(resource: &str, node: Option<&str>) -> Arc<Pod> {
    let needs = PodRequirements {
        requests: [(resource, 1)].into_iter().collect(),
        ..PodRequirements::default()
    };
    Arc::new(Pod { needs: Arc::new(needs), node: node.map(Into::into), ..Pod::default() })
}

#[test]
fn a_node_stays_closed_until_its_start_up_and_passing_taints_have_gone() {
    let passing = [
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ebs.csi.aws.com/agent-not-ready",
        "readiness.k8s.io/network",
    ];
    for key in ["declared"].into_iter().chain(passing) {
        let mut world = joined("a");
        world.claim("a").spec.startup_taints = vec![Taint::no_schedule("declared")];
        world.node("a").taints.push(Taint::no_schedule(key));
        assert_eq!(world.settle(), ["register a"], "{key}");
        assert_eq!(world.waiting_on("a"), "StartupTaint");
        world.node("a").taints.pop();
        assert_eq!(world.settle(), ["open a"]);
        assert_eq!(world.status("a").phase, Phase::Running);
    }
}

#[test]
fn a_node_stays_closed_until_it_offers_the_devices_that_it_is_for() {
    const GPU: &str = "nvidia.com/gpu";
    for is_stored in [true, false] {
        let mut world = joined("a");
        if is_stored {
            world.claim("a").spec.devices = vec![GPU.into()];
        } else {
            world.inputs.awaited.insert("a", vec![pod_that_needs(GPU, Some("leaving"))]);
        }
        assert_eq!(world.settle(), ["register a"]);
        assert_eq!(world.after(600).settle(), NOTHING);
        assert_eq!(world.waiting_on("a"), "Device");
        world.node("a").allocatable.set(GPU, 1);
        assert_eq!(world.settle(), ["open a"]);
    }
}

#[test]
fn a_node_whose_device_never_comes_is_kept_only_for_pods_that_can_do_without() {
    for (resource, first) in [("cpu", "open a"), ("nvidia.com/gpu", "retire a: NeverStarted")] {
        let mut world = joined("a");
        world.claim("a").spec.devices = vec!["nvidia.com/gpu".into()];
        world.inputs.awaited.insert("a", vec![pod_that_needs(resource, None)]);
        world.settle();
        assert_eq!(world.after(900).settle()[0], first);
    }
}

#[test]
fn an_instance_that_ends_before_it_joins_is_a_failed_launch_with_the_reason_that_ec2_gives() {
    let mut world = World::new();
    world.add_booting("a");
    (world.status("a").instance_type, world.status("a").zone) =
        (Some("m5.large".into()), Some("z".into()));
    world.set_state("a", InstanceState::ShuttingDown);
    let instance = world.listing().instances.get_mut("a").unwrap();
    instance.state_reason = Some("Client.InvalidKMSKey.InvalidState".into());
    assert_eq!(world.settle(), ["retire a: NeverStarted"]);
    let mut backoff = Backoff::default();
    backoff.depart(world.claim("a"));
    let outages = backoff.outages(world.now);
    let scopes: Vec<_> = outages.iter().map(|it| it.scope.to_string()).collect();
    assert_eq!(scopes, ["m5.large for class ", "pool pool"]);
    assert!(outages[1].cause.contains("Client.InvalidKMSKey.InvalidState; if its volumes"));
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
    assert_eq!(world.after(1).settle(), ["retire a: NeverStarted", "release a"]);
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
    assert_eq!(world.settle(), ["open a"]);
    world.inputs.needed.insert("a");
    assert_eq!(world.after(30).settle(), ["open b"]);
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
        world.inputs.needed.insert(name);
    }
    // One of them may be the network plugin, without which no node turns Ready.
    assert_eq!(world.settle()[2..], ["admit daemons to a", "admit daemons to b"]);
    world.after(60);
    for name in ["a", "b"] {
        world.node(name).ready = true;
    }
    assert_eq!(world.settle(), NOTHING);
    *world.bind("a", "logs") = Pod { node: Some("a".into()), ..template };
    assert_eq!(world.after(29).settle(), ["open a"]);
    assert_eq!(world.after(1).settle(), ["open b"]);
}

#[test]
fn the_cordon_that_lets_daemons_in_lasts_no_longer_than_they_take() {
    let owner = Owner { kind: "DaemonSet".into(), name: "plugin".into() };
    let template = Pod::from_template("ns", owner, &Default::default());
    let too_large = PodRequirements {
        requests: [("cpu", 9000)].into_iter().collect(),
        ..PodRequirements::default()
    };
    let too_large =
        Pod { workload: "large".into(), needs: Arc::new(too_large), ..template.clone() };
    let mut world = joined("a");
    let sets = [template.clone(), too_large].map(|template| Arc::new(DaemonSet { template }));
    world.snapshot.cluster.daemon_sets.extend(sets);
    world.claim("a").spec.devices = vec!["nvidia.com/gpu".into()];
    assert_eq!(world.settle(), ["register a", "admit daemons to a"]);
    *world.bind("a", "plugin") = Pod { node: Some("a".into()), ..template };
    assert_eq!(world.settle(), ["shut daemons out of a"]);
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
    assert_eq!(world.after(900).settle(), ["open a"]);
    assert_eq!(world.status("a").phase, Phase::Running);
}

/// A booting node with two pods meant for it, of three that are pending.
fn contested() -> World {
    let mut world = World::new();
    world.add_booting("a");
    world.inputs.awaited.insert("a", vec![Arc::default(), Arc::default()]);
    world.inputs.pending_pods = 3;
    world
}

#[test]
fn a_node_that_other_pods_want_is_reserved_until_its_own_are_bound_or_for_30_seconds() {
    for are_bound in [true, false] {
        let mut world = contested();
        assert_eq!(world.settle(), ["admit 2 to a"]);
        world.join("a");
        world.node("a").ready = true;
        assert_eq!(world.settle(), ["register a", "reserve a"]);
        assert_eq!(
            (world.after(29).settle().len(), world.waiting_on("a").as_str()),
            (0, "PlannedPods")
        );
        if are_bound {
            world.inputs.awaited.clear();
        } else {
            world.after(1);
        }
        assert_eq!(world.settle(), ["open a"]);
        assert_eq!(world.status("a").phase, Phase::Running);
    }
}

#[test]
fn a_reservation_lasts_longer_while_a_slow_scheduler_binds_other_pods() {
    let mut world = contested();
    world.settle();
    world.join("a");
    world.node("a").ready = true;
    world.settle();
    let is_opened = |_: &u32| {
        world.snapshot.pacing.last_unschedulable = world.now;
        !world.after(10).settle().is_empty()
    };
    assert_eq!((10..300).step_by(10).find(is_opened), Some(120));
}

#[test]
fn a_node_stays_closed_until_its_pods_have_their_toleration() {
    let mut world = contested();
    let contested = std::mem::take(&mut world.inputs);
    world.join("a");
    world.settle();
    world.inputs = contested;
    world.node("a").ready = true;
    assert_eq!(world.settle(), ["admit 2 to a", "reserve a"]);
    // Its pods have been bound to another node that they tolerate, whose own pod is sent here.
    world.inputs.awaited.insert("a", vec![Arc::default()]);
    assert_eq!(world.settle(), ["admit 1 to a"]);
}

#[test]
fn a_node_opens_plainly_if_its_pods_cannot_be_given_the_toleration() {
    let mut world = contested();
    world.refuses_pod_patches = true;
    world.join("a");
    world.node("a").ready = true;
    let mut done = world.settle();
    done.retain(|it| it != "admit 2 to a");
    assert_eq!(done, ["register a", "open a"]);
}
