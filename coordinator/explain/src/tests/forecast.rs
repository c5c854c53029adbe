use super::*;
use crate::forecast::{Roll, apply, rolls};

fn forecast(pool_changes: Value, class: EC2NodeClass) -> Vec<Roll> {
    let mut world = World::new();
    let class = EC2NodeClass { status: None, ..class };
    let after = apply(&world.running("a").0, vec![pool("default", pool_changes)], vec![class]);
    rolls(&world.0, &after, now())
}

#[test]
fn a_change_that_does_not_matter_to_a_node_rolls_nothing() {
    assert_eq!(
        forecast(json!({"spec": {"weight": 5, "limits": {"cpu": "9"}}}), class(json!({}))),
        []
    );
}

#[test]
fn a_change_of_user_data_rolls_in_the_next_window() {
    let window = json!({"schedule": "0 2 * * sat", "duration": "1h", "reasons": ["Drifted"]});
    let rolls = forecast(
        json!({"spec": {"disruption": {"windows": [window]}}}),
        class(json!({"spec": {"userData": "new"}})),
    );
    assert_eq!(
        (rolls[0].node.as_str(), rolls[0].certain, rolls[0].held_by.clone()),
        ("a", true, None)
    );
    assert_eq!(rolls[0].from.unwrap().to_string(), "2026-03-07T02:00:00Z");
}

#[test]
fn a_changed_selector_may_roll() {
    let rolls = forecast(
        json!({}),
        class(json!({"spec": {"amiSelectorTerms": [{"alias": "al2023@v20260101"}]}})),
    );
    assert_eq!((rolls.len(), rolls[0].certain, rolls[0].from), (1, false, Some(now())));
}

#[test]
fn a_move_to_a_new_class_rolls() {
    let moved = json!({"spec": {"template": {"spec": {"nodeClassRef": {"name": "next"}}}}});
    assert!(forecast(moved, class(json!({"metadata": {"name": "next"}})))[0].certain);
}

#[test]
fn a_forecast_names_the_fields_that_roll_and_no_others() {
    let labelled = json!({"spec": {"weight": 5, "template": {"metadata": {"labels": {"a": "b"}}}}});
    let rolls = forecast(labelled, class(json!({"spec": {"userData": "new"}})));
    assert_eq!(
        rolls[0].fields,
        ["NodePool spec.template.metadata.labels", "EC2NodeClass spec.userData"]
    );
}

#[test]
fn the_revert_of_a_failed_image_rolls_nothing() {
    let mut world = World::new();
    let good = world.running("a").0.classes[0].kind.copy();
    Arc::make_mut(&mut world.0.pools[0]).status.get_or_insert_default().last_good = Some(good);
    let bad = json!({"spec": {"amiSelectorTerms": [{"alias": "al2023@v20260101"}]}, "status": {"amis": [{"id": "ami-bad"}]}});
    world.0.classes = vec![drover_ec2::resolve(class(bad))];
    let after =
        apply(&world.0, Vec::new(), vec![EC2NodeClass { status: None, ..class(json!({})) }]);
    assert_eq!(rolls(&world.0, &after, now()), []);
}
