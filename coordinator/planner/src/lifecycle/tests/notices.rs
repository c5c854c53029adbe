use drover_api::condition::stored_time;
use drover_api::nodeclaim::{Notice, NoticeKind};
use drover_api::nodepool::{OnRebalance, Spot};
use jiff::SignedDuration;

use super::NOTHING;
use super::world::World;
use crate::snapshot::AgentHealth;

const DAY: i64 = 86_400;

fn announce(world: &mut World, claim: &str, kind: NoticeKind, code: &str, due_in: Option<i64>) {
    let deadline =
        due_in.map(|seconds| stored_time(world.now + SignedDuration::from_secs(seconds)));
    world.status(claim).notices.push(Notice {
        kind,
        event_id: None,
        code: Some(code.into()),
        deadline,
    });
}

/// Nodes with a pod each, which has no room elsewhere yet.
fn busy_nodes(names: &[&'static str]) -> World {
    let mut world = World::new();
    for name in names {
        world.add_running(name);
        world.bind(name, name);
        world.inputs.awaiting_room.insert(name);
    }
    world
}

#[test]
fn a_spot_drain_is_left_to_the_agent_only_while_it_is_connected() {
    let mut world = busy_nodes(&["a"]);
    world.snapshot.agents.insert("a".into(), Default::default());
    announce(&mut world, "a", NoticeKind::SpotInterruption, "terminate", Some(120));
    assert_eq!(world.settle(), ["retire a: SpotInterruption", "close a"]);
    world.snapshot.agents.clear();
    assert_eq!(world.settle(), ["drain a within 2m"]);
}

#[test]
fn the_coordinator_takes_over_from_an_agent_that_does_not_begin_or_does_not_finish() {
    for (has_begun, patience, left) in [(false, 10, "1m 50s"), (true, 100, "20s")] {
        let mut world = busy_nodes(&["a"]);
        world.snapshot.agents.insert("a".into(), Default::default());
        announce(&mut world, "a", NoticeKind::SpotInterruption, "terminate", Some(120));
        world.settle();
        world.node("a").cordoned = has_begun;
        assert_eq!(world.after(patience - 1).settle(), NOTHING);
        assert_eq!(world.after(1).settle(), [format!("drain a within {left}")]);
    }
}

#[test]
fn pods_stay_for_the_notices_that_their_agent_is_set_to_keep_them_for() {
    let mut world = busy_nodes(&["a"]);
    let keeps_pods_for = vec![NoticeKind::SpotInterruption];
    world
        .snapshot
        .agents
        .insert("a".into(), AgentHealth { keeps_pods_for, ..AgentHealth::default() }.into());
    announce(&mut world, "a", NoticeKind::RebalanceRecommendation, "", None);
    announce(&mut world, "a", NoticeKind::SpotInterruption, "terminate", Some(120));
    world.settle();
    assert_eq!(world.after(110).settle(), NOTHING);
    announce(&mut world, "a", NoticeKind::StateChange, "stopping", None);
    assert_eq!(world.settle(), ["drain a within 10s"]);
}

#[test]
fn a_rebalance_recommendation_does_what_the_pool_says() {
    for (policy, expected) in [
        (OnRebalance::Ignore, &[][..]),
        (OnRebalance::Cordon, &["close a"]),
        (OnRebalance::Replace, &["retire a: RebalanceRecommendation", "close a"]),
    ] {
        let mut world = busy_nodes(&["a"]);
        world.pool().spot = Some(Spot { on_rebalance: Some(policy), ..Spot::default() });
        announce(&mut world, "a", NoticeKind::RebalanceRecommendation, "", None);
        assert_eq!(world.settle(), expected);
    }
}

#[test]
fn a_spot_notice_overtakes_a_replacement_that_is_waiting_for_room() {
    let mut world = busy_nodes(&["a"]);
    world.pool().spot = Some(Spot { on_rebalance: Some(OnRebalance::Replace), ..Spot::default() });
    announce(&mut world, "a", NoticeKind::RebalanceRecommendation, "", None);
    world.settle();
    assert_eq!(world.waiting_on("a"), "Replacement");
    announce(&mut world, "a", NoticeKind::SpotInterruption, "terminate", Some(120));
    assert_eq!(world.settle(), ["retire a: SpotInterruption", "drain a within 2m"]);
}

#[test]
fn a_routine_reboot_waits_until_it_is_near_and_is_drained_in_time_even_with_no_room() {
    let mut world = busy_nodes(&["a"]);
    announce(&mut world, "a", NoticeKind::ScheduledMaintenance, "system-reboot", Some(14 * DAY));
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(
        world.after(14 * DAY - 3600).settle(),
        ["retire a: ScheduledMaintenance", "close a"]
    );
    let start = world.status("a").notices[0].deadline.clone().unwrap().0;
    let done = world.after(45 * 60).report_status("a", false, &[start]).settle();
    assert_eq!(done, ["drain a within 15m"]);
}

#[test]
fn degraded_hardware_is_left_soon_but_not_by_the_whole_pool_at_once() {
    let mut world = busy_nodes(&["a", "b"]);
    for name in ["a", "b"] {
        announce(
            &mut world,
            name,
            NoticeKind::ScheduledMaintenance,
            "instance-stop",
            Some(14 * DAY),
        );
    }
    assert_eq!(world.settle(), ["retire a: ScheduledMaintenance", "close a"]);
    world.status("a").notices.clear();
    assert_eq!(world.settle(), ["keep a", "reopen a", "retire b: ScheduledMaintenance", "close b"]);
}
