//! Reads the interruption queue.
//!
//! A message is deleted only once every notice in it is stored durably or known to be of no use.
//! Messages are handled side by side, so none can hold up another.

use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName};
use drover_protocol::{Disposition, Notice, error_chain};
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::parse_event;

/// The most that SQS allows of each.
const BATCH: i32 = 10;
const LONG_POLL_SECONDS: i32 = 20;
/// A reader that dies with a spot warning in hand costs this much of its two minutes.
const VISIBILITY_SECONDS: i32 = 15;
const MESSAGES_AT_ONCE: usize = 30;
const NOTICES_AT_ONCE: usize = 8;
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(3);
/// Long enough for an instance just launched to become known.
const FOREIGN_ALLOWANCE: Duration = Duration::from_secs(30);
/// By then any warning is spent, and AWS has had time to agree with itself.
const UNCONFIRMED_ALLOWANCE: Duration = Duration::from_secs(600);

/// Whoever reads the queue.
pub trait Recipient: Sync {
    /// May be called again with the same notice.
    fn take(&self, notice: Notice) -> impl Future<Output = Disposition> + Send;
    /// Counts what became of a message.
    fn count(&self, outcome: Outcome);
    /// Told after each attempt to receive whether it worked.
    fn reachable(&self, _reachable: bool) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Recorded,
    /// JSON that carries no notice.
    Irrelevant,
    Unreadable,
    Foreign,
    Unconfirmed,
    /// The only outcome that leaves the message on the queue.
    Left,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Recorded => "recorded",
            Self::Irrelevant => "irrelevant",
            Self::Unreadable => "unreadable",
            Self::Foreign => "foreign",
            Self::Unconfirmed => "unconfirmed",
            Self::Left => "left",
        }
    }

    fn of(disposition: Option<Disposition>, age: Duration) -> Self {
        match disposition {
            None => Self::Irrelevant,
            Some(Disposition::Recorded) => Self::Recorded,
            Some(Disposition::Foreign) if age >= FOREIGN_ALLOWANCE => Self::Foreign,
            Some(Disposition::Unconfirmed) if age >= UNCONFIRMED_ALLOWANCE => Self::Unconfirmed,
            Some(_) => Self::Left,
        }
    }
}

pub struct Queue {
    client: aws_sdk_sqs::Client,
    url: String,
}

impl Queue {
    pub fn new(config: &SdkConfig, url: String) -> Self {
        Self { client: aws_sdk_sqs::Client::new(config), url }
    }

    /// Reads for ever.
    pub async fn read(&self, recipient: &impl Recipient) {
        self.read_while(recipient, watch::channel(true).1).await;
    }

    /// Reads whenever `wanted` is true. A long poll is never abandoned, because a message handed
    /// to it would be hidden from the other readers.
    pub async fn read_while(&self, recipient: &impl Recipient, wanted: watch::Receiver<bool>) {
        self.messages(recipient, wanted)
            .for_each_concurrent(MESSAGES_AT_ONCE, |message| self.settle(message, recipient))
            .await;
    }

    fn messages(
        &self,
        recipient: &impl Recipient,
        wanted: watch::Receiver<bool>,
    ) -> impl Stream<Item = Message> + Send {
        stream::unfold((wanted, true), move |(mut wanted, worked)| async move {
            wanted.wait_for(|wanted| *wanted).await.ok()?;
            let batch = self.receive().await;
            recipient.reachable(batch.is_ok());
            if let Err(error) = &batch {
                if worked {
                    tracing::warn!(
                        "cannot read the queue {}: {error}; check the URL, and that this role \
                         may call sqs:ReceiveMessage",
                        self.url
                    );
                }
                tokio::time::sleep(RETRY_AFTER_ERROR).await;
            }
            let state = (wanted, batch.is_ok());
            Some((stream::iter(batch.unwrap_or_default()), state))
        })
        .flatten()
    }

    async fn receive(&self) -> Result<Vec<Message>, String> {
        let request = self.client.receive_message().queue_url(&self.url);
        let reply = request
            .max_number_of_messages(BATCH)
            .wait_time_seconds(LONG_POLL_SECONDS)
            .visibility_timeout(VISIBILITY_SECONDS)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp)
            .send()
            .await;
        Ok(reply.map_err(|error| error_chain(&error))?.messages.unwrap_or_default())
    }

    async fn settle(&self, message: Message, recipient: &impl Recipient) {
        let age = age(&message, Timestamp::now());
        let outcome = hand_over(message.body().unwrap_or_default(), age, recipient).await;
        recipient.count(outcome);
        let receipt = message.receipt_handle;
        let failure = if outcome == Outcome::Left {
            let request = self.client.change_message_visibility().queue_url(&self.url);
            let request =
                request.set_receipt_handle(receipt).visibility_timeout(seconds_hidden(age));
            request.send().await.err().map(|error| error_chain(&error))
        } else {
            let request = self.client.delete_message().queue_url(&self.url);
            request.set_receipt_handle(receipt).send().await.err().map(|error| error_chain(&error))
        };
        if let Some(error) = failure {
            tracing::warn!(
                "cannot settle a message on {}, so it will come again: {error}; this role needs \
                 sqs:DeleteMessage and sqs:ChangeMessageVisibility",
                self.url
            );
        }
    }
}

async fn hand_over(body: &str, age: Duration, recipient: &impl Recipient) -> Outcome {
    let notices = match parse_event(body) {
        Ok(notices) => notices,
        Err(error) => {
            tracing::warn!("dropping a message from the queue: {error}");
            return Outcome::Unreadable;
        }
    };
    let takes: Vec<_> = notices.into_iter().map(|notice| recipient.take(notice)).collect();
    let dispositions: Vec<_> =
        stream::iter(takes).buffer_unordered(NOTICES_AT_ONCE).collect().await;
    Outcome::of(dispositions.into_iter().max(), age)
}

fn age(message: &Message, now: Timestamp) -> Duration {
    let sent = || {
        let millis = message.attributes()?.get(&MessageSystemAttributeName::SentTimestamp)?;
        Timestamp::from_millisecond(millis.parse().ok()?).ok()
    };
    sent().and_then(|sent| now.duration_since(sent).try_into().ok()).unwrap_or_default()
}

/// A young message comes back soon, while it can still matter. An old one comes back seldom, as
/// every receive counts towards a dead-letter queue's limit.
fn seconds_hidden(age: Duration) -> i32 {
    (age.as_secs() / 4).clamp(2, 300) as i32
}

#[cfg(test)]
mod tests;
