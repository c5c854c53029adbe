//! The admission webhook of EKS's VPC resource controller. It gives each Windows pod a request for
//! an address, and each pod that a SecurityGroupPolicy selects a request for an interface.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::{Selector, SelectorExt};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::PATIENCE;
use crate::cluster::pki::Identity;
use crate::nodes::{POD_ENI, WINDOWS_ADDRESS};

const GROUP: &str = "vpcresources.k8s.aws";
const VERSION: &str = "v1beta1";
const KIND: &str = "SecurityGroupPolicy";
const PLURAL: &str = "securitygrouppolicies";

pub(super) fn policy_definition() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL},
            "versions": [{"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

pub(super) fn configuration(url: &str, ca: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "vpc-resource-mutating-webhook"},
        "webhooks": [{
            "name": "mpod.vpc.k8s.aws",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(ca)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    })
}

pub(super) fn policies() -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, KIND), PLURAL)
}

/// Returns its URL.
pub(super) async fn serve(client: Client, identity: Identity) -> Result<String> {
    let resource = policies();
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let writer = reflector::store::Writer::new(resource);
    let policies = writer.as_reader();
    let changes = watcher(api, watcher::Config::default()).default_backoff().reflect(writer);
    tokio::spawn(changes.for_each(async |_| {}));

    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, which loopback does not need"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
        )?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("https://{}/", listener.local_addr()?);
    let router = Router::new().fallback(review).with_state(policies);
    tokio::spawn(axum::serve(Tls(listener, Arc::new(tls).into()), router).into_future());
    Ok(url)
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = axum::serve::Listener::accept(&mut self.0).await;
            let _ = stream.set_nodelay(true);
            if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, self.1.accept(stream)).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

async fn review(
    State(policies): State<Store<DynamicObject>>,
    Json(review): Json<Value>,
) -> Json<Value> {
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Some(name) = resource_for(request, &policies) {
        let mut resources = request["object"]["spec"]["containers"][0]["resources"].clone();
        (resources["requests"][name], resources["limits"][name]) = ("1".into(), "1".into());
        let patch =
            json!([{"op": "add", "path": "/spec/containers/0/resources", "value": resources}]);
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
    }
    Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}

fn resource_for(request: &Value, policies: &Store<DynamicObject>) -> Option<&'static str> {
    let pod = &request["object"];
    if pod["spec"]["hostNetwork"] == true {
        return None;
    }
    if pod["spec"]["nodeSelector"]["kubernetes.io/os"] == "windows" {
        return Some(WINDOWS_ADDRESS);
    }
    let labels = serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap_or_default();
    let selects = |policy: &Arc<DynamicObject>| {
        let selector = serde_json::from_value(policy.data["spec"]["podSelector"].clone());
        let selector = selector.ok().and_then(|it: LabelSelector| Selector::try_from(it).ok());
        policy.namespace().as_deref() == request["namespace"].as_str()
            && selector.is_some_and(|it| it.matches(&labels))
    };
    policies.state().iter().any(selects).then_some(POD_ENI)
}
