//! SQS standard queues: long polling, visibility and receipt handles.
//!
//! Only the newest receipt handle deletes a message. An older one is accepted and does nothing,
//! which is the least that SQS promises.

use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::account::Account;
use super::wire::{Params, Refusal, Reply, new_uuid};
use super::{ACCOUNT, Aws};

/// The queue that EventBridge's rules deliver to.
pub(super) const QUEUE: &str = "drover";
const DEFAULT_VISIBILITY_SECONDS: u64 = 30;
const LONGEST_VISIBILITY_SECONDS: u64 = 12 * 3600;
/// As the queues of interruption handlers are usually set up.
const RETENTION_SECONDS: i64 = 300;

pub(super) struct Message {
    id: String,
    body: String,
    sent: Timestamp,
    visible_at: Instant,
    receives: u32,
}

impl Message {
    fn receipt_handle(&self) -> String {
        format!("{}#{}", self.id, self.receives)
    }

    fn deliver(&mut self, visible_at: Instant) -> Value {
        self.receives += 1;
        self.visible_at = visible_at;
        json!({
            "MessageId": self.id,
            "ReceiptHandle": self.receipt_handle(),
            "Body": self.body,
            "Attributes": {
                "SentTimestamp": self.sent.as_millisecond().to_string(),
                "ApproximateReceiveCount": self.receives.to_string(),
            },
        })
    }
}

impl Account {
    pub(super) fn send(&mut self, queue: &str, body: String) {
        let message = Message {
            id: new_uuid(),
            body,
            sent: Timestamp::now(),
            visible_at: Instant::now(),
            receives: 0,
        };
        let messages = self.queues.entry(queue.to_owned()).or_default();
        messages.retain(|old| message.sent.as_second() - old.sent.as_second() < RETENTION_SECONDS);
        messages.push(message);
        self.queues_changed.notify_waiters();
    }

    fn queue(&mut self, params: &Value) -> Result<&mut Vec<Message>, Refusal> {
        let name = params.required("QueueUrl")?.rsplit('/').next().unwrap_or_default();
        let missing = || Refusal::new("QueueDoesNotExist", "The specified queue does not exist.");
        self.queues.get_mut(name).ok_or_else(missing)
    }
}

impl Aws {
    /// The queue that notices arrive on.
    pub fn queue_url(&self) -> String {
        self.create_queue(QUEUE)
    }

    /// Makes a queue unless it exists, and returns its URL.
    pub fn create_queue(&self, name: &str) -> String {
        self.lock().queues.entry(name.to_owned()).or_default();
        format!("{}/{ACCOUNT}/{name}", self.url())
    }

    /// Puts any text on the queue.
    pub fn send_message(&self, body: &str) {
        self.send_message_to(QUEUE, body);
    }

    pub fn send_message_to(&self, queue: &str, body: &str) {
        self.lock().send(queue, body.to_owned());
    }

    /// How many messages on the queue have not been deleted, whether visible or in flight.
    pub fn queue_length(&self) -> usize {
        self.lock().queues.get(QUEUE).map_or(0, Vec::len)
    }
}

pub(super) async fn handle(aws: &Aws, action: &str, params: &Value) -> Reply {
    let handle = params["ReceiptHandle"].text();
    match action {
        "ReceiveMessage" => return receive(aws, params).await,
        "DeleteMessage" => aws.lock().queue(params)?.retain(|it| it.receipt_handle() != handle),
        "ChangeMessageVisibility" => {
            let seconds = within(params, "VisibilityTimeout", 0, 0..=LONGEST_VISIBILITY_SECONDS)?;
            let account = &mut *aws.lock();
            let message =
                account.queue(params)?.iter_mut().find(|it| it.receipt_handle() == handle);
            let stale =
                || Refusal::new("ReceiptHandleIsInvalid", "The receipt handle has expired.");
            message.ok_or_else(stale)?.visible_at = Instant::now() + Duration::from_secs(seconds);
            account.queues_changed.notify_waiters();
        }
        _ => return Err(Refusal::unknown_action(action)),
    }
    Ok(json!({}))
}

async fn receive(aws: &Aws, params: &Value) -> Reply {
    let most = within(params, "MaxNumberOfMessages", 1, 1..=10)?;
    let hidden = within(
        params,
        "VisibilityTimeout",
        DEFAULT_VISIBILITY_SECONDS,
        0..=LONGEST_VISIBILITY_SECONDS,
    )?;
    let deadline =
        Instant::now() + Duration::from_secs(within(params, "WaitTimeSeconds", 0, 0..=20)?);
    let changed = aws.lock().queues_changed.clone();
    loop {
        let change = pin!(changed.notified());
        let now = Instant::now();
        let wake_at = {
            let account = &mut *aws.lock();
            let queue = account.queue(params)?;
            let visible = queue.iter_mut().filter(|it| it.visible_at <= now).take(most as usize);
            let messages: Vec<_> =
                visible.map(|it| it.deliver(now + Duration::from_secs(hidden))).collect();
            if !messages.is_empty() {
                return Ok(json!({"Messages": messages}));
            }
            queue.iter().map(|it| it.visible_at).fold(deadline, Instant::min)
        };
        if now >= deadline {
            return Ok(json!({}));
        }
        let _ = timeout_at(wake_at, change).await;
    }
}

fn within(
    params: &Value,
    key: &str,
    default: u64,
    range: std::ops::RangeInclusive<u64>,
) -> Result<u64, Refusal> {
    let value = if params[key].is_null() { Some(default) } else { params[key].number() };
    let refusal =
        || Refusal::invalid(format!("Value {} for parameter {key} is invalid.", params[key]));
    value.filter(|value| range.contains(value)).ok_or_else(refusal)
}
