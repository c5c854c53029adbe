//! Reads one queue message into the notices that it carries.
//!
//! A queue gets whatever its rules match, so valid JSON of any other shape is no error: it simply
//! carries no notice.

use std::collections::HashSet;

use drover_protocol::{InstanceId, LifecycleHook, Notice, NoticeKind};
use jiff::Timestamp;
use serde_json::Value;

use crate::WARNING_PERIOD;

/// The largest message that SQS carries, in bytes.
pub const MAX_BODY: usize = 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum UnreadableEvent {
    #[error("the message is larger than the 1 MiB that SQS carries")]
    TooLarge,
    #[error("the message is not readable JSON: {0}")]
    NotJson(serde_json::Error),
}

/// The notices in a message body, in the body's order. Maintenance that is over or cancelled comes
/// back as a withdrawn notice.
pub fn parse_event(body: &str) -> Result<Vec<Notice>, UnreadableEvent> {
    if body.len() > MAX_BODY {
        return Err(UnreadableEvent::TooLarge);
    }
    let body = body.trim_start_matches('\u{feff}');
    let mut event: Value = serde_json::from_str(body).map_err(UnreadableEvent::NotJson)?;
    if event["Type"] == "Notification" {
        // An SNS topic may carry plain text too.
        let message = event["Message"].as_str().unwrap_or_default();
        event = serde_json::from_str(message).unwrap_or_default();
    }
    Ok(notices(&event))
}

/// Reads RFC 3339, and the RFC 2822 dates of maintenance events, with or without a weekday.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    static PARSER: jiff::fmt::rfc2822::DateTimeParser =
        jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    let text = text.trim();
    text.parse().or_else(|_| PARSER.parse_timestamp(text)).ok()
}

fn notices(event: &Value) -> Vec<Notice> {
    let detail = &event["detail"];
    let issued = time(&event["time"]);
    let notice = match (event["source"].as_str(), event["detail-type"].as_str()) {
        (Some("aws.health"), Some("AWS Health Event")) => return maintenance(detail, issued),
        (Some("aws.ec2"), Some(detail_type)) => ec2(detail_type, detail, issued),
        (
            Some("aws.autoscaling"),
            Some(
                "EC2 Instance-terminate Lifecycle Action" | "EC2 Instance-launch Lifecycle Action",
            ),
        ) => lifecycle(detail, issued),
        // Auto Scaling writes straight to a queue with no envelope.
        (None, None) => lifecycle(event, time(&event["Time"])),
        _ => None,
    };
    notice.into_iter().collect()
}

fn ec2(detail_type: &str, detail: &Value, issued: Option<Timestamp>) -> Option<Notice> {
    let action = detail["instance-action"].as_str();
    let after_warning = issued.and_then(|issued| issued.checked_add(WARNING_PERIOD).ok());
    let (kind, code, deadline) = match detail_type {
        "EC2 Spot Instance Interruption Warning" => {
            let deadline = if action == Some("hibernate") { issued } else { after_warning };
            (NoticeKind::SpotInterruption, action, deadline)
        }
        "EC2 Capacity Reservation Instance Interruption Warning" => {
            let deadline = time(&detail["instance-termination-time"]).or(after_warning);
            (NoticeKind::CapacityReservationInterruption, action, deadline)
        }
        "EC2 Instance Rebalance Recommendation" => (NoticeKind::Rebalance, None, None),
        "EC2 Instance State-change Notification" => match detail["state"].as_str() {
            state @ Some("stopping" | "stopped" | "shutting-down" | "terminated") => {
                (NoticeKind::StateChange, state, None)
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(Notice {
        deadline,
        issued,
        code: code.map(str::to_owned),
        ..Notice::new(kind, instance(&detail["instance-id"])?)
    })
}

fn lifecycle(detail: &Value, issued: Option<Timestamp>) -> Option<Notice> {
    let kind = match detail["LifecycleTransition"].as_str()? {
        "autoscaling:EC2_INSTANCE_TERMINATING" => NoticeKind::AsgTerminate,
        "autoscaling:EC2_INSTANCE_LAUNCHING" => NoticeKind::AsgLaunch,
        _ => return None,
    };
    let names = text(&detail["AutoScalingGroupName"]).zip(text(&detail["LifecycleHookName"]));
    let hook = names.map(|(group, name)| LifecycleHook {
        group,
        name,
        token: text(&detail["LifecycleActionToken"]),
        to_warm_pool: detail["Destination"] == "WarmPool",
    });
    Some(Notice { issued, hook, ..Notice::new(kind, instance(&detail["EC2InstanceId"])?) })
}

fn maintenance(detail: &Value, issued: Option<Timestamp>) -> Vec<Notice> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Vec::new();
    }
    let entities = detail["affectedEntities"].as_array().into_iter().flatten();
    let mut notices: Vec<Notice> = entities
        .filter_map(|entity| {
            Some(Notice {
                deadline: time(&detail["startTime"]),
                issued,
                code: detail["eventTypeCode"]
                    .as_str()
                    .map(|code| maintenance_code(code).to_owned()),
                event_id: text(&detail["eventArn"]),
                withdrawn: detail["statusCode"] == "closed" || entity["status"] == "RESOLVED",
                ..Notice::new(NoticeKind::ScheduledMaintenance, instance(&entity["entityValue"])?)
            })
        })
        .collect();
    // An instance listed twice is affected if either entry says so.
    let affected = notices.iter().filter(|notice| !notice.withdrawn);
    let affected: HashSet<_> = affected.map(|notice| notice.instance_id.clone()).collect();
    let mut seen = HashSet::new();
    notices.retain(|notice| {
        notice.withdrawn != affected.contains(&notice.instance_id)
            && seen.insert(notice.instance_id.clone())
    });
    notices
}

/// Maps AWS Health's many codes onto the metadata service's five, by which lead times are set.
fn maintenance_code(health_code: &str) -> &'static str {
    [
        ("RETIREMENT", "instance-retirement"),
        ("STOP", "instance-stop"),
        ("INSTANCE_REBOOT", "instance-reboot"),
        ("REBOOT", "system-reboot"),
    ]
    .into_iter()
    .find(|(word, _)| health_code.contains(word))
    .map_or("system-maintenance", |(_, code)| code)
}

fn instance(value: &Value) -> Option<InstanceId> {
    value.as_str()?.parse().ok()
}

fn time(value: &Value) -> Option<Timestamp> {
    parse_time(value.as_str()?)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests;
