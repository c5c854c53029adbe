//! Follows the kinds that a cluster may not serve, or that an older role may not list.

use std::pin::pin;
use std::time::Duration;

use drover_planner::snapshot::OptionalKind;
use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;
use tracing::warn;

use crate::context::Coordinator;

/// How long a kind that has just been installed can go unnoticed.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A failure here stops no decision: another tool's broken webhook must not keep a spot node from
/// being replaced.
pub(super) async fn follow_optional(
    coordinator: &Coordinator,
    kind: &OptionalKind,
    config: watcher::Config,
) {
    let (cache, name) = (&coordinator.cache, format!("{}.{}", kind.plural, kind.group));
    let mut events = pin!(watcher(coordinator.api_of(kind, None), config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => cache.read().optional.of(kind).begin_listing(),
            Ok(Event::InitDone) => cache.update(|state| state.optional.of(kind).end_listing()),
            Ok(Event::Delete(object)) => {
                cache.read().optional.of(kind).observe_deletion(&object.metadata);
                cache.wake_debounced();
            }
            Ok(Event::Apply(object) | Event::InitApply(object)) => match (kind.read)(json!(object))
            {
                Ok(view) => {
                    if cache.read().optional.of(kind).observe(&object.metadata, view) {
                        cache.wake_debounced();
                    }
                }
                Err(error) => {
                    warn!("cannot read {} {}: {error}; correct it", kind.kind, object.name_any())
                }
            },
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                let code = match &error {
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code,
                    _ => 0,
                };
                if code != 404 {
                    warn!(
                        "cannot watch {name}, so the last that was seen of them is used: {error}"
                    );
                }
                // Without an answer nothing is known yet, and the vital watches fail as well.
                if code != 0 && !cache.read().optional.of(kind).is_listed() {
                    cache.update(|state| state.optional.of(kind).end_listing());
                }
                let is_lasting = matches!(code, 403 | 404);
                tokio::time::sleep(if is_lasting { LOOK_AGAIN_AFTER } else { RETRY_AFTER }).await;
            }
        }
    }
}
