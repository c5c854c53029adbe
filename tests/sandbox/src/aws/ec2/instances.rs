//! Describing instances, and changing their state.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_api::CapacityType;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::select::{Ids, Listing};
use crate::aws::account::Account;
use crate::aws::wire::{Params, Refusal, Reply, date, tag_set};
use crate::aws::{ACCOUNT, Instance, State};

const BY_ID: Option<Ids> = Some(Ids {
    parameter: "InstanceId",
    field: "instanceId",
    missing: "InvalidInstanceID.NotFound",
});
const MOST_IDS: usize = 1000;
const MOST_STATUS_IDS: usize = 100;

fn state(state: State) -> Value {
    json!({"code": state as u8, "name": state.name()})
}

/// Whether the API knows of the instance, and the request could be about it. Ruling most out here
/// saves describing a whole fleet to find one member.
fn may_list(instance: &Instance, params: &Value, now: Timestamp) -> bool {
    let by_filter = params["Filter"].items().iter().find(|filter| filter["Name"] == "instance-id");
    let ids = by_filter.map_or(&params["InstanceId"], |filter| &filter["Value"]).items();
    instance.visible_at <= now
        && (ids.is_empty() || ids.iter().any(|id| super::matches(id.text(), &instance.id)))
}

pub(super) fn describe(account: &Account, params: &Value) -> Reply {
    const INSTANCES: Listing = Listing {
        set: "reservationSet",
        page: 1000,
        filters: &[
            ("instance-id", "/instanceId"),
            ("instance-state-name", "/instanceState/name"),
            ("private-dns-name", "/privateDnsName"),
            ("iam-instance-profile.arn", "/iamInstanceProfile/arn"),
            ("availability-zone", "/placement/availabilityZone"),
        ],
        ids: BY_ID,
    };
    let now = Timestamp::now();
    if let Some(zone) = &account.faults.disrupted_zone {
        let reaches_it = |it: &Instance| it.zone == *zone && may_list(it, params, now);
        if params["InstanceId"].items().is_empty() || account.instances.iter().any(reaches_it) {
            return Err(Refusal::new("Unavailable", format!("{zone} is disrupted")));
        }
    }
    let mut reply = INSTANCES.page(params, &account.instances, |it| {
        may_list(it, params, now).then(|| describe_one(account, it))
    })?;
    for item in reply["reservationSet"].as_array_mut().into_iter().flatten() {
        let id = item["instanceId"].text().replace("i-", "r-");
        *item = json!({"reservationId": id, "ownerId": ACCOUNT, "instancesSet": [item.take()]});
    }
    Ok(reply)
}

fn describe_one(account: &Account, instance: &Instance) -> Value {
    // A terminated instance has given up its network interface and its profile.
    let attached = Some(instance).filter(|it| it.state != State::Terminated);
    let profile =
        attached.and_then(|it| account.profiles.get_key_value(it.instance_profile.as_ref()?));
    let spot = instance.capacity_type == CapacityType::Spot;
    json!({
        "instanceId": instance.id,
        "imageId": instance.image_id,
        "instanceType": instance.instance_type,
        "instanceState": state(instance.state),
        "stateReason": instance.state_reason.as_ref().map(|code| json!({"code": code, "message": code})),
        "launchTime": date(instance.launched_at),
        "placement": {"availabilityZone": instance.zone, "tenancy": "default"},
        "instanceLifecycle": spot.then_some("spot"),
        "spotInstanceRequestId": spot.then(|| instance.id.replace("i-", "sir-")),
        "capacityReservationId": instance.reservation_id,
        "privateDnsName": attached.map_or("", |it| &it.node_name),
        "privateIpAddress": attached.map(|it| it.private_ip),
        "subnetId": attached.map(|it| &it.subnet_id),
        "vpcId": attached.map(|_| &account.network.vpc_id),
        "iamInstanceProfile": profile.map(|(name, profile)| json!({"arn": profile.arn(name)})),
        "groupSet": attached.map(|it| it.security_groups.iter().map(|id| json!({"groupId": id})).collect::<Value>()),
        "tagSet": tag_set(&instance.tags),
    })
}

pub(super) fn console_output(account: &Account, params: &Value) -> Reply {
    let instance = &account.instances[named(account, &json!([params["InstanceId"]]))?[0]];
    let mut text =
        format!("[\x1b[0;32m  OK  \x1b[0m] Reached target Network on {}.\r\n", instance.node_name);
    if account.faults.is_broken(&instance.image_id) {
        text += "[\x1b[0;1;31mFAILED\x1b[0m] Failed to start kubelet.service.\r\n";
    }
    Ok(json!({"instanceId": instance.id, "output": BASE64_STANDARD.encode(text)}))
}

pub(super) fn describe_status(account: &Account, params: &Value) -> Reply {
    const STATUSES: Listing =
        Listing { set: "instanceStatusSet", page: 1000, filters: &[], ids: BY_ID };
    if params["InstanceId"].items().len() > MOST_STATUS_IDS {
        return Err(Refusal::invalid("At most 100 instance ids can be given."));
    }
    let now = Timestamp::now();
    let mut reply = STATUSES.page(params, &account.instances, |instance| {
        let events = instance.maintenance.iter().map(|event| {
            json!({
                "instanceEventId": event.id,
                "code": event.code,
                "description": "Scheduled maintenance",
                "notBefore": date(event.start),
            })
        });
        let check = json!({"status": if instance.state == State::Running { "ok" } else { "not-applicable" }});
        may_list(instance, params, now).then(|| {
            json!({
                "instanceId": instance.id,
                "availabilityZone": instance.zone,
                "instanceState": state(instance.state),
                "instanceStatus": if instance.is_hung() { json!({"status": "impaired"}) } else { check.clone() },
                "systemStatus": check,
                "eventsSet": events.collect::<Value>(),
            })
        })
    })?;
    if let Some(statuses) = reply["instanceStatusSet"].as_array_mut() {
        statuses.retain(|it| {
            params["IncludeAllInstances"] == "true" || it["instanceState"]["name"] == "running"
        });
    }
    Ok(reply)
}

pub(super) fn describe_spot_requests(account: &Account, params: &Value) -> Reply {
    const REQUESTS: Listing = Listing {
        set: "spotInstanceRequestSet",
        page: 1000,
        filters: &[("instance-id", "/instanceId"), ("status-code", "/status/code")],
        ids: None,
    };
    let now = Timestamp::now();
    REQUESTS.page(params, &account.instances, |instance| {
        let (state, code) = match (instance.is_live(), instance.reclaim_at) {
            (true, None) => ("active", "fulfilled"),
            (true, Some(_)) => ("active", "marked-for-termination"),
            (false, None) => ("closed", "instance-terminated-by-user"),
            (false, Some(_)) => ("closed", "instance-terminated-no-capacity"),
        };
        let updated = instance.reclaim_at.and_then(|at| at.checked_sub(crate::aws::SPOT_NOTICE).ok());
        (instance.capacity_type == CapacityType::Spot && may_list(instance, params, now)).then(|| {
            json!({
                "spotInstanceRequestId": instance.id.replace("i-", "sir-"),
                "instanceId": instance.id,
                "state": state,
                "status": {"code": code, "updateTime": date(updated.unwrap_or(instance.state_since))},
            })
        })
    })
}

/// The positions of the instances in a list of ids. One unknown id fails the whole call.
pub(super) fn named(account: &Account, ids: &Value) -> Result<Vec<usize>, Refusal> {
    if !(1..=MOST_IDS).contains(&ids.items().len()) {
        return Err(Refusal::invalid("From 1 to 1000 instance ids must be given."));
    }
    let now = Timestamp::now();
    let position = |id: &str| {
        let found = account.instances.iter().position(|it| it.id == id && it.visible_at <= now);
        found.ok_or_else(|| {
            Refusal::new(
                "InvalidInstanceID.NotFound",
                format!("The instance ID '{id}' does not exist"),
            )
        })
    };
    ids.texts().into_iter().map(position).collect()
}

/// Serves `TerminateInstances`, `StopInstances`, `StartInstances` and `RebootInstances`.
pub(super) fn change_state(account: &mut Account, action: &str, params: &Value) -> Reply {
    let positions = named(account, &params["InstanceId"])?;
    let next = positions
        .iter()
        .map(|at| next_state(&account.instances[*at], action))
        .collect::<Result<Vec<_>, _>>()?;
    let mut changes = Vec::new();
    for (position, next) in positions.into_iter().zip(next) {
        let Instance { id, state: previous, instance_type, zone, capacity_type, .. } =
            account.instances[position].clone();
        if action == "RebootInstances" {
            account.instances[position].boots += 1;
        } else if next == State::Pending && previous != next {
            account.claim_capacity(&instance_type, &zone, capacity_type)?;
            account.instances[position].launched_at = Timestamp::now();
            account.set_state(&id, next, None);
        } else if previous != next {
            account.set_state(&id, next, Some("Client.UserInitiatedShutdown"));
        }
        changes.push(json!({"instanceId": id, "previousState": state(previous), "currentState": state(next)}));
    }
    Ok(if action == "RebootInstances" {
        json!({"return": true})
    } else {
        json!({"instancesSet": changes})
    })
}

fn next_state(instance: &Instance, action: &str) -> Result<State, Refusal> {
    use State::{Pending, Running, ShuttingDown, Stopped, Stopping, Terminated};
    match (action, instance.state) {
        ("TerminateInstances", Terminated) => Ok(Terminated),
        ("TerminateInstances", _) => Ok(ShuttingDown),
        ("StopInstances", _) if instance.capacity_type == CapacityType::Spot => {
            Err(Refusal::new("UnsupportedOperation", "A one-time Spot Instance cannot be stopped."))
        }
        ("StopInstances", Running) => Ok(Stopping),
        ("StartInstances", Stopped) => Ok(Pending),
        ("StopInstances", same @ (Stopping | Stopped))
        | ("StartInstances", same @ (Pending | Running))
        | ("RebootInstances", same @ Running) => Ok(same),
        _ => Err(Refusal::new(
            "IncorrectInstanceState",
            format!("{action} is not valid for {instance:?}."),
        )),
    }
}
