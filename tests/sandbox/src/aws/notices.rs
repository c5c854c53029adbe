//! The notices that AWS gives about an instance, through its metadata service and on the queue.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::account::Account;
use super::sqs::QUEUE;
use super::wire::{date, new_id, new_uuid};
use super::{ACCOUNT, Aws, REGION};

/// The time that EC2 allows between a spot notice and taking the instance.
pub const SPOT_NOTICE: Duration = Duration::from_secs(120);
const MAINTENANCE_WINDOW: SignedDuration = SignedDuration::from_hours(2);
pub(super) const SCHEDULED: &str = "events/maintenance/scheduled";
pub(super) const HISTORY: &str = "events/maintenance/history";

/// Where a notice appears. EC2's own API knows of it either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Via {
    Queue,
    Imds,
    Both,
}

impl Via {
    pub(super) fn imds(self) -> bool {
        self != Self::Queue
    }
}

/// A scheduled event.
#[derive(Clone, Debug)]
pub(super) struct Maintenance {
    pub(super) id: String,
    pub(super) code: String,
    pub(super) start: Timestamp,
}

impl Maintenance {
    fn in_metadata(&self, state: &str, description: &str) -> String {
        let format = |time: Timestamp| time.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
        let event = json!({
            "EventId": self.id,
            "Code": self.code,
            "State": state,
            "Description": description,
            "NotBefore": format(self.start),
            "NotAfter": format(self.start + MAINTENANCE_WINDOW),
        });
        json!([event]).to_string()
    }

    fn on_queue(&self, instance: &str, status: &str) -> Value {
        let format = |time: Timestamp| time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let code = match self.code.as_str() {
            "instance-reboot" => "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED".to_owned(),
            "system-reboot" => "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED".to_owned(),
            "system-maintenance" => "AWS_EC2_MAINTENANCE_SCHEDULED".to_owned(),
            other => format!("AWS_EC2_{}_SCHEDULED", other.to_uppercase().replace('-', "_")),
        };
        let detail = json!({
            "eventArn": format!("arn:aws:health:{REGION}::event/EC2/{code}/{}", self.id),
            "service": "EC2",
            "eventTypeCode": code,
            "eventTypeCategory": "scheduledChange",
            "statusCode": status,
            "startTime": format(self.start),
            "endTime": format(self.start + MAINTENANCE_WINDOW),
            "affectedEntities": [{"entityValue": instance}],
        });
        envelope("aws.health", "AWS Health Event", detail)
    }
}

pub(super) fn envelope(source: &str, kind: &str, detail: Value) -> Value {
    json!({
        "version": "0",
        "id": new_uuid(),
        "source": source,
        "detail-type": kind,
        "account": ACCOUNT,
        "region": REGION,
        "time": date(Timestamp::now()),
        "resources": [],
        "detail": detail,
    })
}

pub(super) fn state_change(id: &str, state: &str) -> Value {
    envelope(
        "aws.ec2",
        "EC2 Instance State-change Notification",
        json!({"instance-id": id, "state": state}),
    )
}

impl Account {
    pub(super) fn notify(&mut self, via: Via, event: Value) {
        if via != Via::Imds {
            self.send(QUEUE, event.to_string());
        }
    }
}

impl Aws {
    /// Warns that the instance will be taken after `notice`, and takes it then.
    ///
    /// A queue message has no deadline of its own, so with less than [`SPOT_NOTICE`] it is dated
    /// back, as if it had been delayed.
    pub fn spot_notice(&self, id: &str, via: Via, notice: Duration) -> Result<()> {
        let (account, deadline) = (&mut *self.lock(), Timestamp::now().checked_add(notice)?);
        let instance = account.instance(id)?;
        instance.reclaim_at = Some(deadline);
        if via.imds() {
            let action = json!({"action": "terminate", "time": date(deadline)});
            instance.metadata.insert("spot/instance-action", action.to_string());
        }
        let detail = json!({"instance-id": instance.id, "instance-action": "terminate"});
        let mut event = envelope("aws.ec2", "EC2 Spot Instance Interruption Warning", detail);
        event["time"] = date(deadline.checked_sub(SPOT_NOTICE)?).into();
        account.notify(via, event);
        Ok(())
    }

    pub fn rebalance(&self, id: &str, via: Via) -> Result<()> {
        let account = &mut *self.lock();
        let instance = account.instance(id)?;
        if via.imds() {
            let notice = json!({"noticeTime": date(Timestamp::now())});
            instance.metadata.insert("events/recommendations/rebalance", notice.to_string());
        }
        let detail = json!({"instance-id": instance.id});
        account.notify(via, envelope("aws.ec2", "EC2 Instance Rebalance Recommendation", detail));
        Ok(())
    }

    /// Schedules an event such as `instance-stop` or `system-reboot`. It is never carried out.
    pub fn maintenance(&self, id: &str, via: Via, code: &str, starts_in: Duration) -> Result<()> {
        let (account, start) = (&mut *self.lock(), Timestamp::now().checked_add(starts_in)?);
        start.checked_add(MAINTENANCE_WINDOW)?;
        let event = Maintenance { id: new_id("instance-event"), code: code.to_owned(), start };
        let instance = account.instance(id)?;
        if via.imds() {
            instance
                .metadata
                .insert(SCHEDULED, event.in_metadata("active", "Scheduled maintenance"));
        }
        let message = event.on_queue(&instance.id, "upcoming");
        instance.maintenance = Some(event);
        account.notify(via, message);
        Ok(())
    }

    pub fn cancel_maintenance(&self, id: &str, via: Via) -> Result<()> {
        let account = &mut *self.lock();
        let instance = account.instance(id)?;
        let event = instance
            .maintenance
            .take()
            .ok_or_else(|| anyhow::anyhow!("{id} has no scheduled event"))?;
        if via.imds() {
            instance.metadata.remove(SCHEDULED);
            instance
                .metadata
                .insert(HISTORY, event.in_metadata("canceled", "[Canceled] Scheduled maintenance"));
        }
        let message = event.on_queue(&instance.id, "closed");
        account.notify(via, message);
        Ok(())
    }

    /// Puts a state change on the queue and leaves the instance as it is. [`Aws::stop`] and
    /// [`Aws::terminate`] make true ones.
    pub fn state_change(&self, id: &str, state: &str) {
        self.lock().notify(Via::Queue, state_change(id, state));
    }
}
