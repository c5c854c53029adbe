//! Stands in front of the real API server, and adds the copied fleet to its lists.
//!
//! A real server with 100,000 pods would take both cores from what is being measured. Watches and
//! writes pass through, and writes are noted.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{Method, Request, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use drover_api::NodeClaim;
use drover_sandbox::{Instance, Sandbox};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::PODS_PER_NODE;

const WORKLOADS: usize = 500;
const PAGE: usize = 500;

pub struct Front {
    pub kubeconfig: PathBuf,
    server: Arc<Server>,
}

struct Server {
    real: kube::Client,
    /// By path: the copies, as JSON.
    lists: BTreeMap<&'static str, Vec<String>>,
    writes: Mutex<Vec<String>>,
}

impl Front {
    pub async fn start(
        sandbox: &Sandbox,
        original: &Instance,
        pod: &Pod,
        copies: &[String],
    ) -> Result<Self> {
        let claim =
            sandbox.cluster.list::<NodeClaim>().await?.pop().context("there is no claim")?;
        let node = json!(sandbox.cluster.node(&original.node_name).await?).to_string();
        let (claim_text, pod_text) = (json!(claim).to_string(), json!(pod).to_string());
        let rename = |text: &str, id: &str| {
            let text = text.replace(&original.id, id).replace(&original.node_name, id);
            text.replace(claim.name(), &format!("default-{id}"))
        };
        let pod_name = pod.metadata.name.as_deref().unwrap_or_default();
        let pod_copy = |number: usize| {
            let text = rename(&pod_text, &copies[number / PODS_PER_NODE]);
            let text = text.replace(pod_name, &format!("{pod_name}{number}"));
            text.replace("\"web", &format!("\"web{}", number % WORKLOADS))
        };
        let lists = BTreeMap::from([
            ("/api/v1/nodes", copies.iter().map(|id| rename(&node, id)).collect()),
            (
                "/apis/drover.dev/v1/nodeclaims",
                copies.iter().map(|id| rename(&claim_text, id)).collect(),
            ),
            ("/api/v1/pods", (0..copies.len() * PODS_PER_NODE).map(pod_copy).collect()),
        ]);
        let server =
            Arc::new(Server { real: sandbox.cluster.client(), lists, writes: Mutex::default() });

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "current-context": "front",
            "contexts": [{"name": "front", "context": {"cluster": "front"}}],
            "clusters": [{"name": "front", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        let kubeconfig = sandbox.cluster.folder().join("front.kubeconfig");
        std::fs::write(&kubeconfig, config.to_string())?;
        let routes = axum::Router::new().fallback(answer).with_state(Arc::clone(&server));
        let listener = axum::serve::ListenerExt::tap_io(listener, |it| drop(it.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { kubeconfig, server })
    }

    /// Those since the last call, but for the Lease's.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.server.writes.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

async fn answer(
    State(server): State<Arc<Server>>,
    Query(query): Query<BTreeMap<String, String>>,
    mut head: Parts,
    body: Bytes,
) -> Response {
    let path = head.uri.path().to_owned();
    if head.method != Method::GET && !path.contains("/leases") {
        server
            .writes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(format!("{} {path}", head.method));
    }
    // Only the coordinator's watches list in pages. The real objects are the last page.
    if let Some(copies) = server.lists.get(path.as_str()).filter(|_| query.contains_key("limit")) {
        let page = query.get("continue").and_then(|it| it.parse().ok()).unwrap_or(0);
        if let Some(items) = copies.chunks(PAGE).nth(page) {
            let metadata = json!({"continue": (page + 1).to_string(), "resourceVersion": "1"});
            return format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","))
                .into_response();
        }
        head.uri = path.parse().unwrap_or_default();
    }
    head.headers.remove("host");
    match server.real.send(Request::from_parts(head, body.into())).await {
        Ok(reply) => reply.map(Body::new),
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
