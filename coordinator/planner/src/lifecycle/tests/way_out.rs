//! Whatever the cause, a node leaves by one sequence, and little may shorten it.

use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::nodeclaim::{Departure, Notice, NoticeKind};
use drover_api::{Duration, labels};
use serde_json::json;

use super::world::World;
use crate::cluster::{Interner, Node, VolumeAttachment};
use crate::snapshot::Unreadable;

const NOTHING: [&str; 0] = [];
const HOUR: i64 = 3600;

/// Node `a`, whose pod has no room elsewhere yet.
fn busy() -> World {
    let mut world = World::with_running("a");
    world.status("a").node_name = Some("a".into());
    world.bind("a", "web");
    world.inputs.awaiting_room.insert("a");
    world.after(HOUR).settle();
    world
}

fn is_harmless(done: &[String]) -> bool {
    !done.iter().any(|it| it.starts_with("drain") || it.starts_with("terminate"))
}

#[test]
fn every_cause_waits_for_room_then_for_pods_volumes_and_load_balancers() {
    type Befall = fn(&mut World);
    let causes: [(&str, Befall); 4] = [
        ("a deleted claim", |it| it.delete_claim("a")),
        ("a deleted Node", |it| it.node("a").deleting = true),
        ("a surplus", |it| it.inputs.surplus.extend(["a"])),
        ("an orphan", |it| it.snapshot.claims.clear()),
    ];
    for (cause, befall) in causes {
        let mut world = busy();
        befall(&mut world);
        assert_eq!(world.settle().last().unwrap(), "close a", "{cause}");
        assert_eq!(world.after(1).settle(), NOTHING, "{cause}");
        assert!(
            !world.node("a").labels.contains_key(labels::EXCLUDE_FROM_LOAD_BALANCERS),
            "{cause}"
        );
        world.inputs.awaiting_room.clear();
        assert_eq!(world.settle(), ["drain a"], "{cause}");
        world.snapshot.cluster.pods.clear();
        assert_eq!(world.after(5).settle(), NOTHING, "{cause}: load balancers");
        let attachment = VolumeAttachment { node: "a".into(), volume: Some("data".into()) };
        world.snapshot.cluster.volume_attachments.push(Arc::new(attachment));
        assert_eq!(world.after(30).settle(), NOTHING, "{cause}: volumes");
        world.snapshot.cluster.volume_attachments.clear();
        assert_eq!(world.settle(), ["terminate a if vacant"], "{cause}");
    }
}

#[test]
fn the_wait_for_room_has_no_end_but_the_users_own() {
    let mut world = busy();
    world.delete_claim("a");
    assert!(is_harmless(&world.after(1000 * HOUR).settle()));

    let mut world = busy();
    world.claim("a").spec.termination_grace_period = Some(Duration::from_secs(600));
    world.delete_claim("a");
    assert!(is_harmless(&world.after(299).settle()));
    assert_eq!(world.after(1).settle(), ["drain a within 5m"]);

    let mut world = busy();
    world.delete_claim("a");
    let mark = (labels::TEARDOWN.to_owned(), world.now.to_string());
    world.claim("a").metadata.annotations = Some([mark].into());
    assert_eq!(world.settle(), ["close a", "drain a within 2m"]);
}

#[test]
fn maintenance_that_ec2_does_not_confirm_shortens_nothing() {
    let scheduled = || {
        let mut world = busy();
        let start = Duration::from_secs(70).after(world.now);
        let (kind, deadline) = (NoticeKind::ScheduledMaintenance, Some(stored_time(start)));
        world.status("a").notices.push(Notice { kind, event_id: None, code: None, deadline });
        assert_eq!(world.settle(), ["retire a: ScheduledMaintenance", "close a"]);
        (world, start)
    };
    let (mut world, start) = scheduled();
    assert_eq!(world.report_status("a", false, &[start]).settle(), ["drain a within 1m 10s"]);
    // That answer is old by the time the coordinator is back.
    assert_eq!(world.after(200).settle(), NOTHING);
    let done = world.report_status("a", false, &[]).settle();
    assert_eq!(done, ["forget the notice of a", "keep a", "reopen a"]);

    let (mut world, start) = scheduled();
    assert_eq!(
        world.after(75).report_status("a", false, &[start]).settle(),
        ["drain a within 5s ago"]
    );
}

#[test]
fn a_spot_notice_that_the_instance_has_outlived_shortens_nothing() {
    let mut world = busy();
    let deadline = Some(stored_time(world.now));
    let departure = Departure::new("SpotInterruption", "", world.now);
    world.status("a").departure = Some(Departure { deadline, agent_drains: true, ..departure });
    assert_eq!(world.after(HOUR).settle(), ["close a"]);
}

fn bind_tolerant(world: &mut World, name: &str) {
    let spec = json!({"containers": [], "tolerations": [{"operator": "Exists"}]});
    let pod = serde_json::from_value(json!({"spec": spec})).unwrap();
    let (needs, now) = (Interner::default().pod(&pod).needs, world.now);
    let pod = world.bind("a", name);
    (pod.needs, pod.created) = (needs, Some(now));
}

#[test]
fn a_pod_that_comes_back_holds_the_node_and_is_evicted_ever_less_often() {
    let mut world = busy();
    world.inputs.awaiting_room.clear();
    world.delete_claim("a");
    world.settle();
    let mut evicted_at = Vec::new();
    for minute in 0..120 {
        if minute == 0 || world.settle() == ["drain a"] {
            world.snapshot.cluster.pods.clear();
            bind_tolerant(&mut world, "again");
            evicted_at.push(minute);
        }
        assert!(is_harmless(&world.settle()));
        world.after(60);
    }
    assert_eq!(evicted_at, [0, 1, 2, 4, 8, 16, 32, 64]);
    assert_eq!(world.waiting_on("a"), "PodReturned");
}

#[test]
fn a_pod_that_its_node_owns_holds_nothing() {
    let mut world = World::with_running("a");
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"});
    let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": "a", "containers": []}});
    let pod = Interner::default().pod(&serde_json::from_value(pod).unwrap());
    world.snapshot.cluster.pods.push(Arc::new(pod));
    world.delete_claim("a");
    world.settle();
    assert_eq!(world.after(15).settle(), ["terminate a if vacant"]);
}

#[test]
fn a_second_node_of_the_same_instance_does_not_make_it_look_empty() {
    for (name, ready) in [("zzz", false), ("zzz", true), ("0", true)] {
        let mut world = busy();
        let twin = Node { name: name.into(), ready, ..world.node("a").clone() };
        world.snapshot.cluster.nodes.push(Arc::new(twin));
        world.settle();
        assert_eq!(world.after(HOUR).settle(), NOTHING, "{name}");
    }
}

#[test]
fn the_instance_of_a_claim_that_cannot_be_read_is_no_orphan() {
    let mut world = busy();
    let mut metadata = world.snapshot.claims.remove(0).metadata.clone();
    metadata.labels = Some([(labels::LAUNCH.to_owned(), "ours-1".to_owned())].into());
    world.snapshot.unreadable.push(Unreadable::new("NodeClaim", &metadata, "bad"));
    world.add_instance("stray", "ours-2");
    assert_eq!(world.after(HOUR).settle(), ["terminate stray"]);
}

#[test]
fn orphans_with_pods_go_a_tenth_at_a_time() {
    let mut world = World::new();
    for name in (0..20).map(|it| format!("n{it:02}")) {
        world.add_running(&name);
        world.bind(&name, &name);
    }
    world.snapshot.claims.clear();
    let closed = world.after(HOUR).settle().into_iter().filter(|it| it.starts_with("close"));
    assert_eq!(closed.collect::<Vec<_>>(), ["close n00", "close n01"]);
}

#[test]
fn a_failed_watch_pauses_a_time_out_and_does_not_restart_it() {
    let mut world = World::new();
    world.add_booting("a");
    for _ in 0..3 {
        let now = world.after(5 * 60).now;
        world.snapshot.observer.note_gap(Duration::from_secs(10).before(now), now);
    }
    assert_eq!(world.after(29).settle(), NOTHING);
    assert_eq!(world.after(1).settle()[0], "retire a: NeverStarted");
}
