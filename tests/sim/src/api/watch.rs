//! Watches, which deliver in order and can lag, end, or fall too far behind.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::faults::Injected;
use crate::world::World;

const HISTORY: usize = 64;
/// How far a stale watch lags.
pub const LAG: i64 = 20;

#[derive(Default)]
pub struct Feed {
    history: VecDeque<(u64, Bytes)>,
    /// The newest version that has dropped out of the history.
    forgotten: u64,
    /// Each line comes with the time at which it is delivered.
    watchers: Vec<mpsc::Sender<(Instant, Bytes)>>,
}

impl World {
    pub(super) fn announce(&mut self, kind: &str, event: &str, object: &Value) {
        let mut line = format!(r#"{{"type":"{event}","object":"#).into_bytes();
        line.extend(serde_json::to_vec(object).unwrap_or_default());
        line.extend(b"}\n");
        let (line, version, due) = (Bytes::from(line), self.objects.version, self.delivery(kind));
        let feed = &mut self.objects.kind(kind).feed;
        feed.watchers.retain(|watcher| watcher.try_send((due, line.clone())).is_ok());
        feed.history.push_back((version, line));
        if feed.history.len() > HISTORY {
            feed.forgotten = feed.history.pop_front().map_or(0, |(version, _)| version);
        }
    }

    fn delivery(&mut self, kind: &str) -> Instant {
        let is_stale = |it: &Injected| matches!(it, Injected::StaleWatch(stale) if *stale == kind);
        let lag = if self.faults.active.keys().any(is_stale) { LAG } else { 0 };
        self.alarm = self.alarm.min(self.now() + lag);
        self.stirred = self.stirred.max(self.now() + lag);
        Instant::now() + Duration::from_secs(lag.unsigned_abs())
    }

    pub(super) fn watch(&mut self, kind: &str, after: u64) -> Body {
        let feed = &mut self.objects.kind(kind).feed;
        if after < feed.forgotten {
            let status = json!({"status": "Failure", "reason": "Expired", "code": 410});
            return format!("{}\n", json!({"type": "ERROR", "object": status})).into();
        }
        let (sender, receiver) = mpsc::channel(16 * HISTORY);
        for (_, line) in feed.history.iter().filter(|(version, _)| *version > after) {
            sender.try_send((Instant::now(), line.clone())).ok();
        }
        feed.watchers.retain(|watcher| !watcher.is_closed());
        feed.watchers.push(sender);
        Body::from_stream(futures::stream::unfold(receiver, async |mut receiver| {
            let (due, line) = receiver.recv().await?;
            sleep_until(due).await;
            Some((Ok::<_, Infallible>(line), receiver))
        }))
    }

    /// Ends every watch, and makes each start over with a list.
    pub fn restart_api_server(&mut self) {
        for kind in self.objects.kinds.values_mut() {
            kind.feed = Feed { forgotten: self.objects.version, ..Feed::default() };
        }
    }
}
