//! Runs the pods of every node: no container starts, but each pod's status says that one has.
//!
//! One watch serves all nodes, which keeps 500 of them cheap. Writes use the node's own identity.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{ADD_ON, Nodes};
use crate::is_running;

/// On a pod: how many seconds it takes to exit after SIGTERM. Its grace period cuts that short.
pub const STOP_SECONDS: &str = "sandbox.drover.dev/stop-seconds";
/// On a pod, as `"true"`: it runs but is not Ready.
pub const NEVER_READY: &str = "sandbox.drover.dev/never-ready";
const RETRY: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: u16 = 16;

pub(super) async fn run(nodes: Arc<Nodes>, client: Client) {
    Controller::new(Api::<Pod>::all(client), watcher::Config::default().fields("spec.nodeName!="))
        .with_config(controller::Config::default().concurrency(WRITES_AT_ONCE))
        .run(reconcile, |_, _, _| Action::requeue(RETRY), nodes)
        .for_each(async |_| {})
        .await;
}

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Start { ready: bool },
    Wait(Duration),
    Remove,
}

fn next_step(pod: &Pod, now: Timestamp) -> Step {
    if let Some(deadline) = &pod.metadata.deletion_timestamp {
        let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let needed = pod
            .annotations()
            .get(STOP_SECONDS)
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(0);
        let left =
            deadline.0.duration_since(now) - SignedDuration::from_secs(grace - grace.min(needed));
        return match Duration::try_from(left) {
            _ if grace == 0 => Step::Nothing,
            Ok(left) if !left.is_zero() => Step::Wait(left),
            _ => Step::Remove,
        };
    }
    let ready = pod.annotations().get(NEVER_READY).is_none_or(|value| value != "true");
    match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Succeeded" | "Failed") => Step::Nothing,
        Some("Running") if is_running(pod) == ready => Step::Nothing,
        _ => Step::Start { ready },
    }
}

async fn reconcile(pod: Arc<Pod>, nodes: Arc<Nodes>) -> Result<Action, kube::Error> {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
    let api = nodes
        .client_of(node)
        .map(|client| Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default()));
    match (next_step(&pod, Timestamp::now()), api) {
        (Step::Nothing, _) => {}
        (Step::Wait(left), _) => return Ok(Action::requeue(left)),
        // The node is down, and may be rebooting.
        (_, None) => return Ok(Action::requeue(RETRY)),
        (Step::Start { .. }, Some(_)) if !has_volumes(&pod, node, &nodes).await? => {
            return Ok(Action::requeue(RETRY));
        }
        (Step::Start { ready }, Some(api)) => {
            api.patch_status(
                &pod.name_any(),
                &Default::default(),
                &Patch::Strategic(running(&pod, ready)),
            )
            .await?;
            let add_on = pod.labels().get(ADD_ON).map(|it| (node.to_owned(), it.clone()));
            nodes.lock().add_on_pods.extend(add_on);
        }
        (Step::Remove, Some(api)) => {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(
                &pod.name_any(),
                &DeleteParams::default().grace_period(0).preconditions(same_pod),
            )
            .await?;
        }
    }
    Ok(Action::await_change())
}

/// Whether each of the pod's CSI volumes is attached to its node.
async fn has_volumes(pod: &Pod, node: &str, nodes: &Nodes) -> Result<bool, kube::Error> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let claims: Vec<_> = volumes.filter_map(|it| it.persistent_volume_claim.as_ref()).collect();
    let Some(client) = nodes.admin.get().filter(|_| !claims.is_empty()) else { return Ok(true) };
    let namespace = pod.namespace().unwrap_or_default();
    let attachments =
        Api::<VolumeAttachment>::all(client.clone()).list(&Default::default()).await?;
    for claim in claims {
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
        let Some(name) = api.get(&claim.claim_name).await?.spec.and_then(|it| it.volume_name)
        else {
            return Ok(false);
        };
        let volume = Api::<PersistentVolume>::all(client.clone()).get(&name).await?;
        let is_its = |it: &VolumeAttachment| {
            it.spec.node_name == node
                && it.spec.source.persistent_volume_name.as_ref() == Some(&name)
                && it.status.as_ref().is_some_and(|status| status.attached)
        };
        if volume.spec.is_some_and(|it| it.csi.is_some()) && !attachments.iter().any(is_its) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn running(pod: &Pod, ready: bool) -> Value {
    let now = Timestamp::now();
    let conditions = [("Initialized", true), ("ContainersReady", ready), ("Ready", ready)].map(|(kind, holds)| {
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now})
    });
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": ready,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        })
    });
    json!({
        "metadata": {"uid": pod.uid()},
        "status": {"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers.collect::<Value>()},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_pod_stops_when_it_is_done_or_its_grace_period_ends() {
        let step = |needs: &str, now: &str| {
            let metadata = json!({
                "annotations": {STOP_SECONDS: needs},
                "deletionTimestamp": "2030-01-01T00:00:30Z",
                "deletionGracePeriodSeconds": 30,
            });
            next_step(
                &serde_json::from_value(json!({"metadata": metadata})).unwrap(),
                now.parse().unwrap(),
            )
        };
        assert_eq!(step("0", "2030-01-01T00:00:00Z"), Step::Remove);
        assert_eq!(step("10", "2030-01-01T00:00:04Z"), Step::Wait(Duration::from_secs(6)));
        assert_eq!(step("600", "2030-01-01T00:00:04Z"), Step::Wait(Duration::from_secs(26)));
    }
}
