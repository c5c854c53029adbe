//! Kubernetes Events. Telling never waits, and the same thing is not told over and over.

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
/// The API server keeps an Event for an hour, so what is still true is told again within that.
const RETELL_AFTER: Duration = Duration::from_secs(30 * 60);
/// The API server refuses a longer note, or a longer name for who reports it.
const NOTE_BYTES: usize = 1024;
const INSTANCE_BYTES: usize = 128;
/// As much of an object's name as the API server keeps in a name that it completes.
const PREFIX_BYTES: usize = 57;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Note {
    kind: EventType,
    reason: String,
    message: String,
}

impl Note {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { kind: EventType::Normal, reason: reason.to_owned(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { kind: EventType::Warning, ..Self::normal(reason, message) }
    }
}

pub struct Events {
    queue: mpsc::Sender<(ObjectReference, Note)>,
    told: Mutex<Told>,
    dashboard: Dashboard,
}

#[derive(Default)]
struct Told {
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
        (Self { queue, told: Mutex::default(), dashboard }, write_all(client, instance, receiver))
    }

    /// With the queue full, this does nothing and returns false; the same note can be told later.
    pub fn tell(&self, about: ObjectReference, note: Note) -> bool {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (about.uid.clone().unwrap_or_default(), note.reason.clone());
        if told
            .last
            .get(&key)
            .is_some_and(|(message, at)| *message == note.message && at.elapsed() < RETELL_AFTER)
        {
            return true;
        }
        let warning = note.kind == EventType::Warning;
        if let Some(decision) = decision(&about, warning, &note.reason, &note.message) {
            self.dashboard.record(decision);
        }
        let Ok(slot) = self.queue.try_reserve() else {
            return false;
        };
        if told.last.len() > 2 * told.after_last_sweep {
            told.last.retain(|_, (_, at)| at.elapsed() < RETELL_AFTER);
            told.after_last_sweep = told.last.len();
        }
        told.last.insert(key, (note.message.clone(), Instant::now()));
        slot.send((about, note));
        true
    }

    /// As [`Self::tell`], for news about drover's own objects, which also belongs in the log.
    pub fn announce(&self, about: ObjectReference, note: Note) {
        let (kind, name) =
            (about.kind.as_deref().unwrap_or_default(), about.name.as_deref().unwrap_or_default());
        match note.kind {
            EventType::Normal => info!(reason = note.reason, "{kind} {name}: {}", note.message),
            EventType::Warning => warn!(reason = note.reason, "{kind} {name}: {}", note.message),
        }
        self.tell(about, note);
    }

    /// Whether routine notes should wait, so that there is room left for those told only once.
    pub fn is_busy(&self) -> bool {
        self.queue.capacity() < QUEUE / 2
    }
}

/// kube's recorder would merge Events that differ only in their note, and cannot name one whose
/// object has a long name.
async fn write_all(
    client: kube::Client,
    instance: String,
    mut queue: mpsc::Receiver<(ObjectReference, Note)>,
) {
    while let Some((about, note)) = queue.recv().await {
        let namespace = about.namespace.as_deref().unwrap_or("default");
        let events = Api::<Event>::namespaced(client.clone(), namespace);
        let (params, event) = (PostParams::default(), event(&about, &note, &instance));
        let written = tokio::time::timeout(WRITE_TIMEOUT, events.create(&params, &event)).await;
        if let Err(error) = written.map_err(anyhow::Error::from).and_then(|reply| Ok(reply?)) {
            let name = about.name.unwrap_or_default();
            warn!("cannot write the Event {} about {name}: {error}", note.reason);
        }
    }
}

fn event(about: &ObjectReference, note: &Note, instance: &str) -> Event {
    let prefix = cut(about.name.as_deref().unwrap_or("drover"), PREFIX_BYTES).trim_end_matches('.');
    let kind = if note.kind == EventType::Warning { "Warning" } else { "Normal" };
    Event {
        metadata: ObjectMeta { generate_name: Some(format!("{prefix}-")), ..ObjectMeta::default() },
        event_time: Some(MicroTime(jiff::Timestamp::now())),
        type_: Some(kind.to_owned()),
        reason: Some(note.reason.clone()),
        action: Some(note.reason.clone()),
        note: Some(cut(&note.message, NOTE_BYTES).to_owned()),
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
/// lists pending pods by workload.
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
        kind: about.kind.clone().filter(|kind| kind != "Pod")?,
        name: about.name.clone()?,
        message: message.to_owned(),
    })
}
