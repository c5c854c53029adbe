use serde_json::json;

use super::*;

const SPOT: &str = "EC2 Spot Instance Interruption Warning";

fn envelope(source: &str, detail_type: &str, detail: Value) -> Value {
    json!({"source": source, "detail-type": detail_type, "time": "2030-06-01T08:00:00Z", "detail": detail})
}

fn read(event: &Value) -> Vec<String> {
    let notices = parse_event(&event.to_string()).unwrap();
    notices.iter().map(Notice::to_string).collect()
}

fn spot(action: &str) -> Value {
    envelope("aws.ec2", SPOT, json!({"instance-id": "i-0a", "instance-action": action}))
}

fn health(status: &str, entities: Value) -> Value {
    let detail = json!({
        "service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": status,
        "eventTypeCode": "AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED",
        "startTime": "Sat, 8 Jun 2030 03:00:00 GMT", "affectedEntities": entities,
    });
    envelope("aws.health", "AWS Health Event", detail)
}

#[test]
fn spot_gives_two_minutes_unless_it_hibernates() {
    assert_eq!(read(&spot("stop")), ["spot-interruption (stop) of i-0a, due 2030-06-01T08:02:00Z"]);
    assert_eq!(
        read(&spot("hibernate")),
        ["spot-interruption (hibernate) of i-0a, due 2030-06-01T08:00:00Z"]
    );
}

#[test]
fn a_reservation_warning_with_no_time_gives_two_minutes() {
    let detail_type = "EC2 Capacity Reservation Instance Interruption Warning";
    assert_eq!(
        read(&envelope("aws.ec2", detail_type, json!({"instance-id": "i-0a"}))),
        ["capacity-reservation-interruption of i-0a, due 2030-06-01T08:02:00Z"]
    );
}

#[test]
fn only_states_that_end_service_are_notices() {
    let state = |state| {
        let detail = json!({"instance-id": "i-0a", "state": state});
        read(&envelope("aws.ec2", "EC2 Instance State-change Notification", detail))
    };
    assert_eq!(state("stopping"), ["state-change (stopping) of i-0a"]);
    assert!(state("pending").is_empty());
}

#[test]
fn exactly_one_layer_of_sns_is_unwrapped() {
    let wrap = |event: &Value| json!({"Type": "Notification", "Message": event.to_string()});
    assert_eq!(read(&wrap(&spot("stop"))), read(&spot("stop")));
    assert!(read(&wrap(&wrap(&spot("stop")))).is_empty());
    assert!(read(&json!({"Type": "Notification", "Message": "hello"})).is_empty());
}

#[test]
fn a_lifecycle_action_keeps_its_hook_with_or_without_an_envelope() {
    let action = json!({
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "EC2InstanceId": "i-0a",
        "AutoScalingGroupName": "web", "LifecycleHookName": "drain", "LifecycleActionToken": "t",
        "Destination": "WarmPool", "NotificationMetadata": spot("stop").to_string(),
    });
    let wrapped =
        envelope("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", action.clone());
    for event in [action, wrapped] {
        assert_eq!(read(&event), ["asg-terminate of i-0a"]);
        let hook = parse_event(&event.to_string()).unwrap().remove(0).hook.unwrap();
        assert_eq!((&*hook.group, &*hook.name, hook.token.as_deref()), ("web", "drain", Some("t")));
        assert!(hook.to_warm_pool);
    }
}

#[test]
fn maintenance_names_each_instance_once_and_withdraws_those_resolved() {
    let entities = json!([
        {"entityValue": "i-0b", "status": "RESOLVED"}, {"entityValue": "vol-0a"},
        {"entityValue": "i-0a", "status": "RESOLVED"}, {"entityValue": "i-0a"}, {"entityValue": "i-0a"},
    ]);
    assert_eq!(
        read(&health("upcoming", entities)),
        [
            "scheduled-maintenance (instance-retirement) of i-0b, withdrawn",
            "scheduled-maintenance (instance-retirement) of i-0a, due 2030-06-08T03:00:00Z",
        ]
    );
    assert_eq!(
        read(&health("closed", json!([{"entityValue": "i-0a"}]))),
        ["scheduled-maintenance (instance-retirement) of i-0a, withdrawn"]
    );
}

#[test]
fn json_of_any_other_shape_carries_no_notice() {
    for event in [
        json!(null),
        json!([1]),
        json!({"Event": "autoscaling:TEST_NOTIFICATION"}),
        envelope("my.app", SPOT, json!({"instance-id": "i-0a"})),
        envelope("aws.ec2", SPOT, json!({"instance-id": 7})),
        envelope("aws.ec2", SPOT, json!("i-0a")),
        health("open", json!("i-0a")),
    ] {
        assert!(read(&event).is_empty(), "{event}");
    }
}

#[test]
fn a_body_that_is_cut_short_too_deep_or_too_large_is_unreadable() {
    for body in [String::new(), "{\"a\":".into(), "[".repeat(100_000), " ".repeat(MAX_BODY) + "1"] {
        assert!(parse_event(&body).is_err());
    }
}

#[test]
fn every_date_format_that_aws_uses_is_read() {
    for text in [
        "2030-06-08T03:00:00Z",
        "2030-06-08T03:00:00.000Z",
        "8 Jun 2030 03:00:00 GMT",
        "08 Jun 2030 03:00:00 GMT",
        "Sat, 08 Jun 2030 03:00:00 GMT",
    ] {
        assert_eq!(parse_time(text), "2030-06-08T03:00:00Z".parse().ok(), "{text}");
    }
    assert_eq!(parse_time(""), None);
}

#[test]
fn fuzz_events() {
    let hook = json!({"LifecycleHookName": "h", "AutoScalingGroupName": "g", "EC2InstanceId": "i-0a", "LifecycleActionToken": "t", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"});
    let events = [
        spot("terminate"),
        health("upcoming", json!([{"entityValue": "i-0a"}, {"entityValue": "i-0b"}])),
        envelope(
            "aws.ec2",
            "EC2 Instance State-change Notification",
            json!({"instance-id": "i-0a", "state": "stopping"}),
        ),
        json!({"Type": "Notification", "Message": hook.to_string()}),
    ];
    drover_fuzz::fuzz(3000, &events.map(|it| it.to_string()), |body| {
        let notices = parse_event(&String::from_utf8_lossy(body)).unwrap_or_default();
        // The journal and the wire must be able to carry whatever is read.
        assert_eq!(serde_json::from_value::<Vec<Notice>>(json!(notices)).unwrap(), notices);
        !notices.is_empty()
    });
}
