//! Promise 11: the scheduler is believed, whatever its reason.

use drover_api::Duration;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::world::*;
use crate::feedback::compare_with_scheduler;
use crate::output::{Plan, UnschedulableReason};
use crate::scheduling::schedule;
use crate::state::ClusterState;

/// A cluster whose scheduler binds nothing.
struct Stubborn {
    world: World,
    last: Plan,
    now: Timestamp,
    /// Whether launches open at once.
    boots: bool,
}

impl Stubborn {
    fn new() -> Self {
        let why = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "a plugin says no"});
        let mut world = World::plain();
        world.pods_with(
            "web",
            1,
            json!({"metadata": {"uid": "web"}, "status": {"conditions": [why]}}),
        );
        Self { world, last: Plan::default(), now: NOW, boots: true }
    }

    fn round(&mut self) -> Plan {
        let mut snapshot = self.world.snapshot();
        (snapshot.refusals, snapshot.expectations) =
            (self.last.refusals.clone(), self.last.expectations.clone());
        let mut plan = Plan { provisioning: schedule(&snapshot, self.now), ..Plan::default() };
        compare_with_scheduler(&ClusterState::new(&snapshot), &mut plan, self.now);
        self.last = plan.clone();
        self.world.record(&plan.provisioning);
        self.world.now = self.now;
        if self.boots {
            self.world.boot(|_| 0);
        }
        self.now = Duration::from_secs(10).after(self.now);
        plan
    }

    /// The minutes in which nodes are launched.
    fn launches(&mut self, minutes: u32) -> Vec<u32> {
        let rounds = (0..minutes * 6).filter(|_| !self.round().provisioning.launches.is_empty());
        rounds.map(|round| round / 6).collect()
    }
}

#[test]
fn a_refused_pod_is_tried_on_new_nodes_ever_less_often() {
    let launches = Stubborn::new().launches(60);
    let gaps: Vec<_> = launches.windows(2).map(|it| it[1] - it[0]).collect();
    assert!((5..=7).contains(&launches.len()) && gaps.is_sorted(), "{launches:?}");
    assert!(gaps.last() >= Some(&15), "{launches:?}");
}

#[test]
fn while_it_waits_it_has_the_schedulers_reason_and_holds_no_node() {
    let mut cluster = Stubborn::new();
    cluster.launches(8);
    let plan = cluster.round().provisioning;
    assert!(matches!(plan.unschedulable[0].reason, UnschedulableReason::Refused(_)));
    assert!(refusal(&plan).1.contains("a plugin says no"));
    assert_eq!((plan.needed.len(), plan.placements.len()), (0, 0));
}

#[test]
fn an_edit_to_a_pool_ends_the_wait() {
    let mut cluster = Stubborn::new();
    cluster.launches(8);
    assert_eq!(cluster.launches(1), [0; 0]);
    cluster.world.pools[0].metadata.generation = Some(2);
    assert_eq!(cluster.launches(1), [0]);
}

#[test]
fn a_pod_that_is_bound_in_time_is_forgotten() {
    let mut cluster = Stubborn::new();
    cluster.launches(2);
    assert_eq!(cluster.last.refusals.clone().len(), 1);
    let seats = World::seats(&cluster.round().provisioning, &[]);
    cluster.world.bind(&seats);
    assert_eq!(cluster.launches(5), [0; 0]);
    assert!(cluster.last.refusals.clone().is_empty());
}

#[test]
fn pods_that_wait_on_a_leaving_node_cause_no_runaway_when_every_new_node_is_tainted() {
    let mut cluster = Stubborn::new();
    cluster.world.settle();
    let taint = |node: &mut Node, key: &str| {
        let taints = node.spec.as_mut().unwrap().taints.get_or_insert_default();
        taints.push(object(json!({"key": key, "effect": "NoSchedule"})));
    };
    taint(&mut cluster.world.nodes[0], drover_api::labels::LEAVING_TAINT);
    cluster.world.claims[0].metadata.deletion_timestamp =
        Some(drover_api::condition::stored_time(NOW));
    cluster.boots = false;
    for _ in 0..240 {
        // A claim is seen starting for at least one round, as it is a round that opens its node.
        if !cluster.round().provisioning.launches.is_empty() {
            continue;
        }
        let before = cluster.world.nodes.len();
        cluster.world.boot(|_| 0);
        cluster.world.nodes[before..].iter_mut().for_each(|it| taint(it, "example.com/quarantine"));
    }
    assert!((5..=7).contains(&cluster.world.nodes.len()), "{}", cluster.world.nodes.len());
    let told = cluster.last.refusals.clone()["web"].to_string();
    assert!(told.contains("untolerated taint example.com/quarantine"), "{told}");
}
