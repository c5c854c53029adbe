//! Kubernetes Events. Publishing never waits, and the same thing is not published over and over.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use drover_dashboard::Dashboard;
use drover_explain::Decision;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::events::EventType;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

const QUEUE: usize = 1024;
/// The API server keeps an Event for an hour, so what is still true is published again within that.
const REPUBLISH_AFTER: Duration = Duration::from_secs(30 * 60);
/// The API server refuses a longer note, or a longer name for who reports it.
pub const NOTE_BYTES: usize = 1024;
const INSTANCE_BYTES: usize = 128;
/// As much of an object's name as the API server keeps in a name that it completes.
const PREFIX_BYTES: usize = 57;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct EventInfo {
    kind: EventType,
    reason: String,
    message: String,
}

impl EventInfo {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { kind: EventType::Normal, reason: reason.to_owned(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { kind: EventType::Warning, ..Self::normal(reason, message) }
    }
}

pub struct Events {
    queue: mpsc::Sender<(ObjectReference, EventInfo)>,
    published: Mutex<Published>,
    dashboard: Dashboard,
}

#[derive(Default)]
struct Published {
    /// The last message, by the object's uid and the reason.
    last: HashMap<(String, String), (String, Instant)>,
    after_last_sweep: usize,
}

impl Events {
    /// Returns the future that writes the Events, too.
    pub fn new(
        client: kube::Client,
        identity: &str,
        dashboard: Dashboard,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, receiver) = mpsc::channel(QUEUE);
        let instance = cut(identity, INSTANCE_BYTES).to_owned();
        (
            Self { queue, published: Mutex::default(), dashboard },
            write_all(client, instance, receiver),
        )
    }

    /// With the queue full, this does nothing and returns false; the same Event can be published
    /// later.
    pub fn publish(&self, about: ObjectReference, info: EventInfo) -> bool {
        let mut published = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (about.uid.clone().unwrap_or_default(), info.reason.clone());
        if published
            .last
            .get(&key)
            .is_some_and(|(message, at)| *message == info.message && at.elapsed() < REPUBLISH_AFTER)
        {
            return true;
        }
        let warning = info.kind == EventType::Warning;
        if let Some(decision) = decision(&about, warning, &info.reason, &info.message) {
            self.dashboard.record(decision);
        }
        let Ok(slot) = self.queue.try_reserve() else {
            return false;
        };
        if published.last.len() > 2 * published.after_last_sweep {
            published.last.retain(|_, (_, at)| at.elapsed() < REPUBLISH_AFTER);
            published.after_last_sweep = published.last.len();
        }
        published.last.insert(key, (info.message.clone(), Instant::now()));
        slot.send((about, info));
        true
    }

    /// As [`Self::publish`], for news about drover's own objects, which also belongs in the log.
    pub fn publish_and_log(&self, about: ObjectReference, info: EventInfo) {
        let (kind, name) =
            (about.kind.as_deref().unwrap_or_default(), about.name.as_deref().unwrap_or_default());
        match info.kind {
            EventType::Normal => info!(reason = info.reason, "{kind} {name}: {}", info.message),
            EventType::Warning => warn!(reason = info.reason, "{kind} {name}: {}", info.message),
        }
        self.publish(about, info);
    }

    /// Whether routine Events should wait, so that there is room left for those published only
    /// once.
    pub fn is_busy(&self) -> bool {
        self.queue.capacity() < QUEUE / 2
    }
}

/// kube's recorder would merge Events that differ only in their note, and cannot name one whose
/// object has a long name.
async fn write_all(
    client: kube::Client,
    instance: String,
    mut queue: mpsc::Receiver<(ObjectReference, EventInfo)>,
) {
    while let Some((about, info)) = queue.recv().await {
        let namespace = about.namespace.as_deref().unwrap_or("default");
        let events = Api::<Event>::namespaced(client.clone(), namespace);
        let (params, event) = (PostParams::default(), event(&about, &info, &instance));
        let written = tokio::time::timeout(WRITE_TIMEOUT, events.create(&params, &event)).await;
        if let Err(error) = written.map_err(anyhow::Error::from).and_then(|reply| Ok(reply?)) {
            let name = about.name.unwrap_or_default();
            warn!("cannot write the Event {} about {name}: {error}", info.reason);
        }
    }
}

fn event(about: &ObjectReference, info: &EventInfo, instance: &str) -> Event {
    let prefix = cut(about.name.as_deref().unwrap_or("drover"), PREFIX_BYTES).trim_end_matches('.');
    let kind = if info.kind == EventType::Warning { "Warning" } else { "Normal" };
    Event {
        metadata: ObjectMeta { generate_name: Some(format!("{prefix}-")), ..ObjectMeta::default() },
        event_time: Some(MicroTime(jiff::Timestamp::now())),
        type_: Some(kind.to_owned()),
        reason: Some(info.reason.clone()),
        action: Some(info.reason.clone()),
        note: Some(cut(&info.message, NOTE_BYTES).to_owned()),
        regarding: Some(about.clone()),
        reporting_controller: Some("drover".to_owned()),
        reporting_instance: Some(instance.to_owned()),
        ..Event::default()
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// An Event as an entry of the page's log. Those about pods would drown the rest, and the page
/// lists pending pods by workload. A console may show secrets.
fn decision(
    about: &ObjectReference,
    warning: bool,
    reason: &str,
    message: &str,
) -> Option<Decision> {
    Some(Decision {
        at: Timestamp::now(),
        warning,
        reason: reason.to_owned(),
        kind: about
            .kind
            .clone()
            .filter(|kind| kind != "Pod" && reason != drover_api::labels::CONSOLE_OUTPUT)?,
        name: about.name.clone()?,
        message: message.to_owned(),
    })
}
