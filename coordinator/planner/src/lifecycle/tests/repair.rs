//! Stories of broken nodes, on a fake clock.

use std::sync::Arc;

use drover_api::repair::{NodeCount, Repair};
use drover_api::{ConditionStatus, Duration};

use super::world::World;
use crate::catalog::{Gpu, InstanceType, Neuron};
use crate::cluster::NodeCondition;
use crate::repair::{Preflight, UnhealthyNodes, preflight};
use crate::snapshot::{AgentHealth, Devices, Fault, Remedy};
use crate::state::ClusterState;

const NOTHING: [&str; 0] = [];
const MINUTE: i64 = 60;

/// Healthy nodes that each run a pod.
fn pool_of(names: &[&str]) -> World {
    let mut world = World::new();
    for name in names {
        world.add_running(name);
        world.status(name).node_name = Some((*name).into());
        world.bind(name, "web");
        boot(&mut world, name, "first");
    }
    world.settle();
    world
}

fn boot(world: &mut World, name: &str, boot_id: &str) {
    let health = AgentHealth { boot_id: boot_id.into(), checked: true, ..AgentHealth::default() };
    world.snapshot.agents.insert(name.into(), Arc::new(health));
}

fn health<'a>(world: &'a mut World, name: &str) -> &'a mut AgentHealth {
    Arc::make_mut(world.snapshot.agents.get_mut(name).unwrap())
}

fn fail(world: &mut World, name: &str, remedy: Option<Remedy>) {
    health(world, name).faults.push(Fault {
        reason: "Broken".into(),
        message: "it is".into(),
        remedy,
        in_device: true,
    });
}

/// Node `a`, drained and just told to reboot.
fn rebooting() -> World {
    let mut world = pool_of(&["a"]);
    world.after(MINUTE);
    fail(&mut world, "a", Some(Remedy::Reboot));
    assert_eq!(world.settle(), ["retire a: Reboot", "close a", "drain a"]);
    world.snapshot.cluster.pods.clear();
    assert_eq!(world.after(15).settle(), ["reboot a"]);
    world
}

#[test]
fn a_broken_node_that_still_works_is_drained_only_once_its_pods_have_room() {
    let mut world = pool_of(&["a"]);
    world.inputs.awaiting_room.insert("a");
    fail(&mut world, "a", Some(Remedy::Reboot));
    fail(&mut world, "a", Some(Remedy::Replace));
    assert_eq!(world.settle(), ["retire a: Unhealthy", "close a"]);
    world.inputs.awaiting_room.clear();
    assert_eq!(world.settle(), ["drain a"]);
    assert_eq!(
        world.after(600 * MINUTE).settle().last().unwrap(),
        "drain a",
        "a held drain is never forced"
    );
    world.snapshot.cluster.pods.clear();
    assert_eq!(world.settle(), ["terminate a if vacant"]);
}

#[test]
fn room_is_not_awaited_past_the_grace_period_nor_for_a_node_that_has_stopped_working() {
    let mut world = pool_of(&["a"]);
    world.inputs.awaiting_room.insert("a");
    world.claim("a").spec.termination_grace_period = Some(Duration::from_secs(3600));
    fail(&mut world, "a", Some(Remedy::Replace));
    world.settle();
    assert_eq!(world.after(44 * MINUTE).settle(), NOTHING);
    assert_eq!(world.after(MINUTE).settle(), ["drain a within 15m"]);

    let mut world = pool_of(&["a"]);
    world.inputs.awaiting_room.insert("a");
    world.node("a").ready = false;
    fail(&mut world, "a", Some(Remedy::Replace));
    assert_eq!(world.settle(), ["retire a: Unhealthy", "close a", "drain a"]);
}

#[test]
fn a_reboot_is_ordered_once_and_the_node_opens_when_a_new_boot_is_healthy() {
    let mut world = rebooting();
    assert_eq!(world.after(MINUTE).settle(), NOTHING, "the old boot still reports its fault");
    boot(&mut world, "a", "second");
    health(&mut world, "a").checked = false;
    assert_eq!(world.after(MINUTE).settle(), NOTHING);
    world.inputs.needed.insert("a");
    health(&mut world, "a").checked = true;
    assert_eq!(world.settle(), ["keep a", "reopen a"]);
    assert_eq!(world.after(600 * MINUTE).settle(), NOTHING);
}

#[test]
fn a_fault_that_outlasts_the_reboot_gets_the_node_replaced() {
    let mut world = rebooting();
    boot(&mut world, "a", "second");
    fail(&mut world, "a", Some(Remedy::Reboot));
    assert_eq!(world.after(MINUTE).settle(), ["retire a: Unhealthy", "terminate a if vacant"]);
    assert!(
        world.status("a").departure.as_ref().unwrap().cause.message.contains("despite a reboot")
    );
}

#[test]
fn a_fault_that_returns_within_a_day_is_not_rebooted_again() {
    for (hours, expected) in [(23, "retire a: Unhealthy"), (25, "retire a: Reboot")] {
        let mut world = rebooting();
        boot(&mut world, "a", "second");
        world.inputs.needed.insert("a");
        world.settle();
        fail(&mut world, "a", Some(Remedy::Reboot));
        let done = [world.after(hours * 60 * MINUTE).settle(), world.after(15).settle()].concat();
        assert_eq!(
            (done[0].as_str(), done.contains(&"reboot a".to_owned())),
            (expected, hours > 24)
        );
    }
}

#[test]
fn a_node_that_does_not_come_back_from_its_reboot_is_replaced() {
    let mut world = rebooting();
    world.snapshot.agents.clear();
    assert_eq!(world.after(14 * MINUTE).settle(), NOTHING);
    assert_eq!(world.after(MINUTE).settle().last().unwrap(), "terminate a if vacant");
}

#[test]
fn deleting_a_claim_that_is_being_rebooted_terminates_it() {
    let mut world = rebooting();
    world.claim("a").metadata.deletion_timestamp =
        Some(drover_api::condition::stored_time(world.now));
    assert_eq!(world.settle(), ["terminate a if vacant"]);
}

#[test]
fn a_silent_agent_doubt_and_faults_with_no_remedy_destroy_nothing() {
    let mut world = pool_of(&["silent", "blind", "reported", "starting"]);
    world.pool().repair =
        Some(Repair { max_unhealthy: Some(NodeCount::Percent(100)), enabled: None });
    world.snapshot.agents.remove("silent");
    health(&mut world, "blind").undecided = Some("no permission".into());
    fail(&mut world, "reported", None);
    fail(&mut world, "starting", Some(Remedy::Replace));
    health(&mut world, "starting").checked = false;
    assert_eq!(world.after(6000 * MINUTE).settle(), NOTHING);
}

#[test]
fn a_node_whose_kubelet_says_it_is_not_ready_is_replaced_after_half_an_hour() {
    let mut world = pool_of(&["a"]);
    let not_ready = NodeCondition {
        status: "False".into(),
        reason: "KubeletNotReady".into(),
        since: Some(world.now),
    };
    world.node("a").conditions.insert("Ready".into(), not_ready);
    world.node("a").ready = false;
    assert_eq!(world.after(29 * MINUTE).settle(), NOTHING);
    assert_eq!(world.after(MINUTE).settle(), ["retire a: Unhealthy", "close a", "drain a"]);
}

#[test]
fn repair_stops_and_says_so_above_max_unhealthy_and_resumes_below_it() {
    let mut world = pool_of(&["a", "b", "c", "d", "e", "f"]);
    fail(&mut world, "a", Some(Remedy::Replace));
    fail(&mut world, "b", Some(Remedy::Reboot));
    world.node("c").ready = false;
    assert_eq!((world.settle(), world.waiting_on("a")), (vec![], "Repair".to_owned()));
    let condition =
        UnhealthyNodes::new(&world.snapshot, &ClusterState::new(&world.snapshot), world.now)
            .condition("pool", world.now);
    assert_eq!(
        (condition.status, condition.reason.as_str()),
        (ConditionStatus::False, "TooManyUnhealthy")
    );

    world.node("c").ready = true;
    assert_eq!(world.settle()[..2], ["retire a: Unhealthy", "retire b: Reboot"]);
    fail(&mut world, "d", Some(Remedy::Replace));
    assert!(world.settle().contains(&"drain a".to_owned()), "repairs under way go on");
    assert_eq!(world.waiting_on("d"), "Repair", "and they count");
}

#[test]
fn switching_repair_off_or_an_early_recovery_calls_a_repair_off() {
    let changes: [fn(&mut World); 2] = [
        |world| world.pool().repair = Some(Repair { enabled: Some(false), max_unhealthy: None }),
        |world| health(world, "a").faults.clear(),
    ];
    for change in changes {
        let mut world = pool_of(&["a"]);
        world.inputs.awaiting_room.insert("a");
        fail(&mut world, "a", Some(Remedy::Replace));
        world.settle();
        change(&mut world);
        assert_eq!(world.settle(), ["keep a", "reopen a"]);
    }
}

fn gate_of(world: &World) -> Preflight {
    preflight(&world.snapshot.claims[0], &world.snapshot, world.now)
}

#[test]
fn a_node_opens_without_an_agent_whose_container_does_not_come() {
    let mut world = World::new();
    world.add_booting("a");
    world.claim("a").spec.labels.insert("drover.dev/agent".into(), "container".into());
    world.reach("a", drover_api::nodeclaim::REGISTERED);
    assert!(matches!(gate_of(world.after(89)), Preflight::Waiting(_)));
    assert_eq!(gate_of(world.after(1)), Preflight::Passed);
    boot(&mut world, "a", "first");
    fail(&mut world, "a", Some(Remedy::Replace));
    assert_eq!(gate_of(&world), Preflight::Failed("Broken: it is".into()));
}

#[test]
fn a_new_node_waits_for_its_agents_verdict_unless_it_has_no_agent() {
    let mut world = World::new();
    world.add_booting("a");
    assert_eq!(gate_of(&world), Preflight::Passed);
    world.claim("a").spec.agent = true;
    assert!(
        matches!(gate_of(&world), Preflight::Waiting(why) if why.contains("has not connected"))
    );
    boot(&mut world, "a", "first");
    health(&mut world, "a").undecided = Some("links are down".into());
    assert_eq!(gate_of(&world), Preflight::Waiting("links are down".into()));
    assert_eq!(gate_of(world.after(8 * MINUTE)), Preflight::Passed);
    fail(&mut world, "a", None);
    assert_eq!(gate_of(&world), Preflight::Waiting("Broken: it is".into()));
    health(&mut world, "a").faults[0].in_device = false;
    assert_eq!(gate_of(&world), Preflight::Passed);
    fail(&mut world, "a", Some(Remedy::Reboot));
    assert_eq!(gate_of(&world), Preflight::Failed("Broken: it is".into()));
}

#[test]
fn fewer_devices_than_the_type_has_is_a_fault_where_they_can_be_counted() {
    let gpus = |manufacturer: &str| {
        Some(Gpu { manufacturer: manufacturer.into(), count: 4, ..Gpu::default() })
    };
    let neuron = Some(Neuron { count: 1, ..Neuron::default() });
    let seen = |nvidia_gpus, amd_gpus| Some(Devices { nvidia_gpus, amd_gpus, neuron: 0 });
    for (name, gpu, neuron, devices, passes) in [
        ("g5.12xlarge", gpus("nvidia"), None, seen(4, 0), true),
        ("g5.12xlarge", gpus("nvidia"), None, seen(3, 0), false),
        ("g5.12xlarge", gpus("nvidia"), None, None, true),
        ("g4ad.16xlarge", gpus("amd"), None, seen(0, 3), false),
        ("dl1.24xlarge", gpus("habana"), None, seen(0, 0), true),
        ("inf2.xlarge", None, neuron.clone(), seen(0, 0), false),
        ("trn9.xlarge", None, neuron, seen(0, 0), true),
    ] {
        let mut world = pool_of(&["a"]);
        Arc::make_mut(&mut world.snapshot.catalog).instance_types =
            vec![InstanceType { name: name.into(), gpu, neuron, ..InstanceType::default() }];
        world.claim("a").spec.agent = true;
        world.status("a").instance_type = Some(name.into());
        health(&mut world, "a").devices = devices;
        assert_eq!(
            (gate_of(&world) == Preflight::Passed, world.settle().is_empty()),
            (passes, passes),
            "{name}"
        );
    }
}

fn fall_silent(world: &mut World, name: &str) {
    let since = Some(world.now);
    let silent = NodeCondition { status: "Unknown".into(), reason: String::new(), since };
    world.node(name).conditions.insert("Ready".into(), silent);
    world.node(name).ready = false;
    world.snapshot.agents.remove(name);
}

const WRITTEN_OFF: [&str; 3] = ["retire a: Unhealthy", "close a", "terminate a if vacant"];

#[test]
fn a_silent_node_goes_once_ec2_calls_it_impaired_or_after_half_an_hour() {
    let mut world = pool_of(&["a"]);
    fall_silent(&mut world, "a");
    assert_eq!(world.after(119).report_status("a", true, &[]).settle(), NOTHING);
    assert_eq!(world.after(1).settle(), WRITTEN_OFF);

    let mut world = pool_of(&["a"]);
    fall_silent(&mut world, "a");
    let heard = world.after(10 * MINUTE).now;
    world.snapshot.agents_last_heard.insert("a".into(), heard);
    assert_eq!(world.after(29 * MINUTE).report_status("a", false, &[]).settle(), NOTHING);
    assert_eq!(world.after(MINUTE).settle(), WRITTEN_OFF);
}

#[test]
fn a_partition_a_live_agent_or_the_users_word_keeps_a_silent_node() {
    let keepers: [fn(&mut World); 3] = [
        |world| fall_silent(world, "b"),
        |world| boot(world, "a", "first"),
        |world| world.node("a").do_not_repair = true,
    ];
    for keep in keepers {
        let mut world = pool_of(&["a", "b", "c"]);
        fall_silent(&mut world, "a");
        keep(&mut world);
        assert_eq!(world.after(600 * MINUTE).report_status("a", true, &[]).settle(), NOTHING);
    }
}

#[test]
fn only_a_budget_that_names_unhealthy_paces_repairs() {
    let retired = |budget: serde_json::Value| {
        let mut world = pool_of(&["a", "b"]);
        world.pool().repair =
            Some(Repair { max_unhealthy: Some(NodeCount::Percent(100)), ..Repair::default() });
        world.pool().disruption.budgets =
            serde_json::from_value(serde_json::json!([budget])).unwrap();
        ["a", "b"].into_iter().for_each(|name| fail(&mut world, name, Some(Remedy::Replace)));
        world.settle().iter().filter(|it| it.starts_with("retire")).count()
    };
    assert_eq!(retired(serde_json::json!({"nodes": "0"})), 2);
    assert_eq!(retired(serde_json::json!({"nodes": "1", "reasons": ["Unhealthy"]})), 1);
    assert_eq!(retired(serde_json::json!({"nodes": "0", "reasons": ["Unhealthy"]})), 0);
}

#[test]
fn a_gpu_that_is_withdrawn_for_good_or_never_offered_is_a_fault() {
    const GPU: &str = "nvidia.com/gpu";
    let is_replaced = |capacity: i64, offered: &[(&str, i64)]| {
        let mut world = pool_of(&["a"]);
        world.claim("a").spec.devices = vec![GPU.to_owned()];
        world.node("a").capacity.set(GPU, capacity);
        offered.iter().for_each(|(name, count)| world.node("a").allocatable.set(name, *count));
        world.settle();
        assert_eq!(world.after(9 * MINUTE).settle(), NOTHING);
        !world.after(MINUTE).settle().is_empty()
    };
    assert!(is_replaced(8, &[(GPU, 7)]) && is_replaced(0, &[]));
    assert!(!is_replaced(8, &[(GPU, 8)]) && !is_replaced(0, &[("nvidia.com/mig-1g.5gb", 7)]));
}

#[test]
fn a_device_fault_that_is_only_reported_keeps_new_pods_away_while_it_lasts() {
    let is_tainted = |world: &mut World| {
        assert_eq!(world.settle(), NOTHING);
        world.node("a").has_taint(drover_api::labels::DEVICE_FAULT_TAINT)
    };
    let mut world = pool_of(&["a"]);
    fail(&mut world, "a", None);
    assert!(is_tainted(&mut world));
    world.snapshot.agents.clear();
    assert!(is_tainted(&mut world));
    boot(&mut world, "a", "first");
    assert!(!is_tainted(&mut world));
}

#[test]
fn a_partition_does_not_end_a_node_whose_repair_its_pods_were_holding() {
    let mut world = pool_of(&["a", "b", "c"]);
    fail(&mut world, "a", Some(Remedy::Replace));
    world.settle();
    world.after(MINUTE);
    ["a", "b", "c"].into_iter().for_each(|name| fall_silent(&mut world, name));
    assert_eq!(world.after(60 * MINUTE).settle(), ["drain a"]);
}
