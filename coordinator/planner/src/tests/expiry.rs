use serde_json::json;

use super::pool_of;

#[test]
fn a_node_is_replaced_shortly_before_it_expires() {
    let mut sim = pool_of(2, json!({"template": {"spec": {"expireAfter": "1d"}}}));
    let old = sim.names();
    sim.jump_to("2027-01-04T23:00Z");
    sim.settle();
    assert_eq!(sim.names(), old);
    sim.jump_to("2027-01-04T23:45Z");
    sim.settle();
    assert!(sim.names().is_disjoint(&old));
    assert_eq!((sim.most_leaving, sim.evictions.len()), (1, 2));
}

#[test]
fn the_limit_is_hard_but_shortening_it_forces_nothing() {
    let mut sim = pool_of(
        2,
        json!({"template": {"spec": {"expireAfter": "2d"}}, "disruption": {"budgets": [{"nodes": 0}]}}),
    );
    let old = sim.names();
    sim.edit_pool(json!({"template": {"spec": {"expireAfter": "1h"}}}));
    sim.jump_to("2027-01-05T23:00Z");
    sim.settle();
    assert_eq!(sim.names(), old);
    sim.jump_to("2027-01-06T00:01Z");
    sim.run_until("a pod is evicted", |sim| !sim.evictions.is_empty());
    assert_eq!(sim.snapshot.cluster.nodes.len(), 4, "the replacements come first");
    sim.settle();
    assert!(sim.names().is_disjoint(&old));
}

/// The pool of examples/saturday-window.yaml.
fn saturdays() -> serde_json::Value {
    let example = include_str!("../../../../examples/saturday-window.yaml");
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(example).unwrap();
    let mut spec =
        documents.into_iter().find(|it| it["kind"] == "NodePool").unwrap()["spec"].take();
    spec["template"]["spec"]["nodeClassRef"]["name"] = "class".into();
    spec
}

#[test]
fn with_saturday_windows_a_new_image_waits_for_saturday_and_the_newest_is_taken() {
    let mut sim = pool_of(2, saturdays());
    for (day, image) in [("2027-01-05T02:00Z", "ami-2"), ("2027-01-07T02:00Z", "ami-3")] {
        sim.jump_to(day);
        sim.release(image);
        sim.settle();
        assert_eq!(sim.launched.len(), 2);
    }
    sim.jump_to("2027-01-09T02:00Z");
    sim.settle();
    assert_eq!((sim.images(), sim.launched.len()), (vec!["ami-3"; 2], 4));
}

#[test]
fn with_saturday_windows_old_nodes_go_on_the_last_saturday_before_their_limit() {
    let mut sim = pool_of(2, saturdays());
    let old = sim.names();
    for time in ["2027-01-09T02:00Z", "2027-01-23T02:00Z", "2027-01-29T12:00Z"] {
        sim.jump_to(time);
        sim.settle();
        assert_eq!(sim.names(), old, "{time}");
    }
    sim.jump_to("2027-01-30T02:00Z");
    sim.settle();
    assert!(sim.names().is_disjoint(&old));
}

#[test]
fn a_pool_too_large_for_one_window_starts_a_window_early() {
    let window = json!({"schedule": "0 2 * * sat", "duration": "20m", "reasons": ["Expired"]});
    let mut sim = pool_of(3, json!({"disruption": {"windows": [window]}}));
    sim.jump_to("2027-01-23T02:00Z");
    sim.settle();
    assert_eq!(sim.evictions.len(), 1);
}

#[test]
fn expiry_brings_in_the_new_image_when_drift_alone_may_not() {
    let budgets = json!([{"nodes": 0, "reasons": ["Drifted"]}]);
    let mut sim = pool_of(
        2,
        json!({"template": {"spec": {"expireAfter": "1d"}}, "disruption": {"budgets": budgets}, "rollout": {"bakeTime": "5s"}}),
    );
    sim.release("ami-2");
    sim.settle();
    assert_eq!(sim.images(), ["ami-1"; 2]);
    sim.jump_to("2027-01-04T23:45Z");
    sim.settle();
    assert_eq!(sim.images(), ["ami-2"; 2]);
}
