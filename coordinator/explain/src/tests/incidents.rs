use drover_planner::output::Provisioning;

use super::*;
use crate::{Answer, Status, search};

#[test]
fn status_and_explain_agree_on_a_node_that_is_stuck() {
    let waiting = |reason: &str| json!({"reason": reason, "message": "the reason"});
    let draining = |since: &str, reason: &str| {
        let departure = json!({"reason": "Drifted", "message": "a roll", "since": since});
        json!({"status": {"phase": "Draining", "departure": departure, "waitingOn": waiting(reason)}})
    };
    let booting = |since: &str| json!({"metadata": {"creationTimestamp": since}, "status": {"phase": "Booting", "conditions": [], "waitingOn": waiting("Join")}});
    let cases = [
        (booting(EARLIER), Some("it is slow to start: the reason")),
        (booting(NOW), None),
        (draining(EARLIER, "Pods"), Some("it is held: the reason")),
        (draining(NOW, "Pods"), None),
        (draining(NOW, "NoRoom"), Some("it is held: the reason")),
        (draining(EARLIER, "Bake"), None),
    ];
    for (changes, wanted) in cases {
        let mut world = World::new();
        world.node("a", json!({})).claim("a", changes);
        let status = Status::of(&world.0, [], now());
        assert_eq!(status.attention.first().map(|it| it.message.as_str()), wanted);
        let answer = Answer::for_node("a", &world.0, &Provisioning::default(), [], now()).unwrap();
        let problems = answer.sections.iter().find(|it| it.heading == "Problems");
        assert_eq!(problems.map(|it| it.lines[0].as_str()), wanted);
    }
}

#[test]
fn one_maintenance_that_came_by_two_routes_is_listed_once() {
    let notice = |id: &str| json!({"kind": "ScheduledMaintenance", "eventId": id, "deadline": NOW});
    let mut world = World::new();
    world.claim("a", json!({"status": {"notices": [notice("a"), notice("b")]}}));
    assert_eq!(Status::of(&world.0, [], now()).interruptions.len(), 1);
}

#[test]
fn a_node_is_found_by_what_it_is_and_what_it_runs() {
    let mut world = World::new();
    world.running("a").pod("web-x1", Some("a"), "1", json!({})).node("b", json!({}));
    world.claim("b", json!({"spec": {"capacityType": "spot"}, "status": {"zone": "us-east-1b"}}));
    for query in ["web", "SHOP/web", "pod:web-x1", "namespace:shop", "on-demand", "1a m5.xl", "i-a"]
    {
        assert_eq!(search::find(&world.0, query).unwrap(), ["claim-a"], "{query}");
    }
    for query in ["workload:we", "bank/web", "spot web", "zone:web"] {
        assert!(search::find(&world.0, query).unwrap().is_empty(), "{query}");
    }
    assert!(search::find(&world.0, "colour:red").unwrap_err().contains("workload"));
}
