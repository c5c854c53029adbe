//! Attaches and detaches volumes, of any CSI driver. The real controller manager asks for both.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use crate::nodes::{AddOn, Delays};

const FINALIZER: &str = "external-attacher/sandbox";
const RETRY: Duration = Duration::from_millis(250);

struct Attacher {
    api: Api<VolumeAttachment>,
    delays: Delays,
    /// By uid: when the attach or the detach that is under way was asked for.
    asked: Mutex<HashMap<(Option<String>, bool), Instant>>,
}

pub(super) async fn run(client: Client, delays: Delays) {
    let api = Api::<VolumeAttachment>::all(client);
    let attacher = Attacher { api: api.clone(), delays, asked: Mutex::default() };
    Controller::new(api, watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(attacher))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(volume: Arc<VolumeAttachment>, it: Arc<Attacher>) -> kube::Result<Action> {
    let (name, params) = (volume.name_any(), PatchParams::default());
    let is_detaching = volume.metadata.deletion_timestamp.is_some();
    let is_held = volume.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
    let is_attached = volume.status.as_ref().is_some_and(|status| status.attached);
    if (is_detaching && !is_held) || (!is_detaching && is_attached) {
        return Ok(Action::await_change());
    }
    let key = (volume.uid(), is_detaching);
    let asked = || it.asked.lock().unwrap_or_else(PoisonError::into_inner);
    let since = *asked().entry(key.clone()).or_insert_with(Instant::now);
    let finalizers = |all: &[&str]| Patch::Merge(json!({"metadata": {"finalizers": all}}));
    if !is_held {
        it.api.patch(&name, &params, &finalizers(&[FINALIZER])).await?;
    } else if it.delays.of(AddOn::Volumes).is_none_or(|delay| since.elapsed() < delay) {
        return Ok(Action::requeue(RETRY));
    } else if is_detaching {
        it.api.patch(&name, &params, &finalizers(&[])).await?;
        asked().remove(&key);
    } else {
        let attached = Patch::Merge(json!({"status": {"attached": true}}));
        it.api.patch_status(&name, &params, &attached).await?;
        asked().remove(&key);
    }
    Ok(Action::await_change())
}
