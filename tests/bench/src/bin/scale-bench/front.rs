//! Stands in for the API server for Pods, Nodes and NodeClaims, and passes all else to the real one.
//!
//! A real server with 150,000 pods would take both cores from what is being measured.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{Method, Request, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use drover_sandbox::Sandbox;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::objects::{Kind, Objects};

/// About what a write takes an idle API server and etcd.
const WRITE_TIME: Duration = Duration::from_millis(10);
/// For a page of 500 objects.
const PAGE_TIME: Duration = Duration::from_millis(100);
const PAGE: usize = 500;

pub struct Front {
    pub kubeconfig: PathBuf,
    real: kube::Client,
    objects: Mutex<Objects>,
    /// The lists of one node's pods, which are the most expensive reads that the coordinator repeats.
    pub lists_by_node: AtomicUsize,
}

type Params = BTreeMap<String, String>;

impl Front {
    pub async fn start(sandbox: &Sandbox, objects: Objects) -> Result<Arc<Self>> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "current-context": "front",
            "contexts": [{"name": "front", "context": {"cluster": "front"}}],
            "clusters": [{"name": "front", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        let kubeconfig = sandbox.cluster.folder().join("front.kubeconfig");
        std::fs::write(&kubeconfig, config.to_string())?;
        let (real, objects) = (sandbox.cluster.client(), objects.into());
        let front = Arc::new(Self { kubeconfig, real, objects, lists_by_node: 0.into() });
        let routes = axum::Router::new().fallback(answer).with_state(Arc::clone(&front));
        let listener = axum::serve::ListenerExt::tap_io(listener, |it| drop(it.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(front)
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(self: Arc<Self>, kind: Kind, params: &Params) -> Response {
        let number = |name: &str| params.get(name).and_then(|it| it.parse().ok()).unwrap_or(0);
        let start = (self.objects().changed.subscribe(), number("resourceVersion"));
        let lines = futures::stream::unfold(start, move |(mut changes, seen)| {
            let front = Arc::clone(&self);
            async move {
                while front.objects().version() == seen {
                    changes.changed().await.ok()?;
                }
                let objects = front.objects();
                Some((objects.events_after(kind, seen), (changes, objects.version())))
            }
        });
        let end = sleep(Duration::from_secs(number("timeoutSeconds") as u64));
        Body::from_stream(lines.map(Ok::<_, Infallible>).take_until(end)).into_response()
    }

    fn list(&self, kind: Kind, params: &Params) -> Response {
        let objects = &mut *self.objects();
        let (mut version, mut next) = (objects.version(), String::new());
        let node = params.get("fieldSelector").and_then(|it| it.strip_prefix("spec.nodeName="));
        let items: Vec<_> = match (node, params.get("labelSelector")) {
            _ if params.get("fieldSelector").is_some_and(|it| it.ends_with("nodeName=")) => {
                let pods = objects.all(kind).values();
                pods.filter(|it| !it.contains("\"nodeName\"")).cloned().collect()
            }
            // A copied pod's name starts with that of its node.
            (Some(node), ..) => {
                self.lists_by_node.fetch_add(1, Relaxed);
                objects
                    .all(kind)
                    .range(node.to_owned()..format!("{node}~"))
                    .map(|it| it.1.clone())
                    .collect()
            }
            (_, Some(selector)) => {
                let label = format!("\"{}\"", selector.replace('=', "\":\""));
                objects.all(kind).values().filter(|it| it.contains(&label)).cloned().collect()
            }
            _ => {
                let page = params.get("continue").and_then(|it| it.parse().ok()).unwrap_or(0);
                if page == 0 {
                    objects.listings[kind as usize] =
                        (objects.all(kind).values().cloned().collect(), version);
                }
                let (all, listed_at) = &objects.listings[kind as usize];
                version = *listed_at;
                next.extend((all.len() > (page + 1) * PAGE).then(|| (page + 1).to_string()));
                all.chunks(PAGE).nth(page).unwrap_or_default().to_vec()
            }
        };
        let metadata = json!({"continue": next, "resourceVersion": version.to_string()});
        format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(",")).into_response()
    }

    fn on_object(
        &self,
        method: &Method,
        kind: Kind,
        name: &str,
        body: &[u8],
    ) -> Result<Arc<str>, StatusCode> {
        let objects = &mut *self.objects();
        let mut sent: Value = serde_json::from_slice(body).unwrap_or_default();
        if method == Method::POST {
            sent["metadata"]["creationTimestamp"] = json!(format!("{:.0}", jiff::Timestamp::now()));
            return Ok(objects.put(kind, sent));
        }
        let mut object = objects.get(kind, name).ok_or(StatusCode::NOT_FOUND)?;
        let version = sent.pointer("/metadata/resourceVersion");
        if version.is_some_and(|it| *it != object["metadata"]["resourceVersion"]) {
            return Err(StatusCode::CONFLICT);
        }
        match *method {
            Method::GET => return Ok(Arc::clone(&objects.all(kind)[name])),
            Method::DELETE => return objects.delete(kind, name).ok_or(StatusCode::NOT_FOUND),
            Method::PUT => object["status"] = sent["status"].take(),
            _ if sent.is_array() => {
                let patch: json_patch::Patch =
                    serde_json::from_value(sent).or(Err(StatusCode::BAD_REQUEST))?;
                json_patch::patch(&mut object, &patch).or(Err(StatusCode::UNPROCESSABLE_ENTITY))?;
            }
            _ => json_patch::merge(&mut object, &sent),
        }
        Ok(objects.put(kind, object))
    }
}

async fn answer(
    State(front): State<Arc<Front>>,
    Query(params): Query<Params>,
    mut head: Parts,
    body: Bytes,
) -> Response {
    let path = head.uri.path().to_owned();
    let kinds = [("/pods", Kind::Pod), ("/v1/nodes", Kind::Node), ("/nodeclaims", Kind::Claim)];
    let Some((kind, rest)) = kinds.into_iter().find_map(|(part, kind)| {
        Some((kind, path.split_once(part).filter(|it| it.1.is_empty() || it.1.starts_with('/'))?.1))
    }) else {
        head.headers.remove("host");
        return match front.real.send(Request::from_parts(head, body.into())).await {
            Ok(reply) => reply.map(Body::new),
            Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
        };
    };
    let name = rest.split('/').nth(1).unwrap_or_default();
    let outcome = match head.method {
        Method::GET if params.contains_key("watch") => return front.watch(kind, &params),
        Method::GET if name.is_empty() => {
            if params.contains_key("limit") {
                sleep(PAGE_TIME).await;
            }
            return front.list(kind, &params);
        }
        Method::GET => front.on_object(&head.method, kind, name, &body),
        _ => {
            sleep(WRITE_TIME).await;
            // As under a PodDisruptionBudget that allows none, so that the drains last.
            let is_eviction = rest.ends_with("/eviction");
            if is_eviction {
                Err(StatusCode::TOO_MANY_REQUESTS)
            } else {
                front.on_object(&head.method, kind, name, &body)
            }
        }
    };
    outcome.map(|it| it.to_string()).map_err(|code| {
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({"kind": "Status", "status": "Failure", "reason": reason, "message": reason, "code": code.as_u16()});
        (code, status.to_string())
    }).into_response()
}
