//! Stories of agents that are updated in place.

use std::sync::Arc;

use drover_api::labels::AGENT_REVISION;

use super::NOTHING;
use super::world::World;
use crate::agent_upgrade::{plan, upgrades};
use crate::cluster::{DaemonSet, Owner, Pod};
use crate::output::Action;
use crate::snapshot::{AgentHealth, Fault, Remedy};
use crate::state::ClusterState;

fn agent(revision: &str) -> Pod {
    Pod {
        namespace: "ns".into(),
        owner: Some(Owner { kind: "DaemonSet".into(), name: "agent".into() }),
        labels: Arc::new([(AGENT_REVISION.to_owned(), revision.to_owned())].into()),
        ..Pod::default()
    }
}

fn publish(world: &mut World, revision: &str) {
    let set = DaemonSet { template: agent(revision) };
    world.snapshot.cluster.daemon_sets = vec![Arc::new(set)];
}

/// Gives the node a pod of the current template, named after the node.
fn start(world: &mut World, node: &str, ready: bool) {
    let cluster = &mut world.snapshot.cluster;
    cluster.pods.retain(|it| it.name != node);
    let template = cluster.daemon_sets[0].template.clone();
    let (name, created) = (node.to_owned(), Some(world.now));
    cluster.pods.push(Arc::new(Pod { node: Some(name.clone()), name, ready, created, ..template }));
    let health = AgentHealth { checked: true, ..AgentHealth::default() };
    world.snapshot.agents.insert(node.into(), Arc::new(health));
}

fn outdated_fleet(nodes: usize) -> World {
    let mut world = World::new();
    publish(&mut world, "old");
    for node in (0..nodes).map(|it| it.to_string()) {
        world.add_running(&node);
        start(&mut world, &node, true);
    }
    assert_eq!(restarts(world.after(60)), NOTHING);
    publish(&mut world, "new");
    world
}

fn restarts(world: &World) -> Vec<String> {
    let pod = |action| match action {
        Action::RestartAgent { pod, .. } => pod,
        other => panic!("{other:?}"),
    };
    plan(&ClusterState::new(&world.snapshot), world.now).into_iter().map(pod).collect()
}

#[test]
fn agents_are_updated_one_first_and_then_a_few_at_a_time() {
    let (mut world, mut sizes) = (outdated_fleet(10), Vec::new());
    for _ in 0..6 {
        let batch = restarts(&world);
        batch.iter().for_each(|node| start(&mut world, node, true));
        sizes.push(batch.len());
        assert_eq!(restarts(world.after(29)), NOTHING);
        world.after(1);
    }
    assert_eq!(sizes, [1, 1, 2, 3, 3, 0]);
}

#[test]
fn an_upgrade_stops_at_an_agent_that_does_not_come_back() {
    let breakages: [fn(&mut World); 5] = [
        |world| world.node("0").ready = false,
        |world| {
            let fault = Fault {
                reason: "Broken".into(),
                message: String::new(),
                remedy: Some(Remedy::Replace),
                in_device: false,
            };
            Arc::make_mut(world.snapshot.agents.get_mut("0").unwrap()).faults.push(fault);
        },
        |world| start(world, "0", false),
        |world| drop(world.snapshot.agents.remove("0")),
        |world| world.snapshot.cluster.pods.retain(|it| it.name != "0"),
    ];
    for break_it in breakages {
        let mut world = outdated_fleet(3);
        assert_eq!(restarts(&world), ["0"]);
        start(&mut world, "0", true);
        break_it(&mut world);
        assert_eq!(restarts(world.after(3600)), NOTHING);
        let cluster = ClusterState::new(&world.snapshot);
        assert_eq!(upgrades(&cluster, world.now)[0].waiting_for, Some("0"));
    }
}

#[test]
fn a_rollback_reaches_the_node_at_which_the_upgrade_stopped() {
    let mut world = outdated_fleet(3);
    start(&mut world, "0", false);
    publish(&mut world, "old");
    assert_eq!(restarts(&world), ["0"]);
}

#[test]
fn an_agent_that_is_silent_already_does_not_go_first() {
    let mut world = outdated_fleet(3);
    world.snapshot.agents.remove("0");
    assert_eq!(restarts(&world), ["1"]);
}
