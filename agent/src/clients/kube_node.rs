//! Finds this machine's Node, and keeps a working client for it.
//!
//! The kubeconfig may appear long after the agent starts, and its credentials may be replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_drain::Drainer;
use drover_protocol::InstanceId;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::config::Kubeconfig;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::imds::Identity;
use crate::config::{Kubernetes, under};

/// kube renews a token in its last minute. Asking more often than that means that a drain never
/// waits for the credential plugin, which can take seconds.
const CHECK_EVERY: Duration = Duration::from_secs(45);
const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct NodeAccess {
    pub name: String,
    pub drainer: Drainer,
}

#[derive(Clone)]
pub(crate) struct NodeHandle {
    access: watch::Sender<Option<NodeAccess>>,
    doubt: Arc<Notify>,
    /// Whether to write Events.
    pub(crate) events: bool,
}

impl NodeHandle {
    pub(crate) fn new(events: bool) -> Self {
        Self { access: watch::Sender::new(None), doubt: Arc::default(), events }
    }

    /// Waits until the Node is found.
    pub(crate) async fn get(&self) -> NodeAccess {
        let mut changes = self.access.subscribe();
        loop {
            if let Some(access) = self.current() {
                return access;
            }
            let _never_closed = changes.changed().await;
        }
    }

    pub(crate) fn current(&self) -> Option<NodeAccess> {
        self.access.borrow().clone()
    }

    /// Has the credentials checked now, and reloaded if they no longer work.
    pub(crate) fn doubt(&self) {
        self.doubt.notify_one();
    }

    pub(crate) async fn maintain(
        &self,
        settings: &Kubernetes,
        host_root: &Path,
        identity: &Identity,
    ) {
        loop {
            let access = find_with_patience(settings, host_root, identity).await;
            tracing::info!("this instance is the node {}", access.name);
            self.access.send_replace(Some(access.clone()));
            loop {
                let _either = timeout(CHECK_EVERY, self.doubt.notified()).await;
                if !matches!(
                    timeout(TIMEOUT, access.drainer.client().apiserver_version()).await,
                    Ok(Ok(_))
                ) {
                    break;
                }
            }
        }
    }
}

async fn find_with_patience(
    settings: &Kubernetes,
    host_root: &Path,
    identity: &Identity,
) -> NodeAccess {
    let (mut pause, mut last_complaint) = (FIRST_RETRY, String::new());
    loop {
        let complaint = match timeout(TIMEOUT, find(settings, host_root, identity)).await {
            Ok(Ok(access)) => return access,
            Ok(Err(error)) => drover_protocol::error_chain(&*error),
            Err(_) => "the API server or the credential plugin did not answer".to_owned(),
        };
        if complaint != last_complaint {
            tracing::info!("waiting for this instance's Node: {complaint}");
            last_complaint = complaint;
        }
        sleep(pause).await;
        pause = pause.mul_f32(1.2).min(LAST_RETRY);
    }
}

async fn find(settings: &Kubernetes, host_root: &Path, identity: &Identity) -> Result<NodeAccess> {
    let config = if settings.in_cluster {
        kube::Config::incluster()?
    } else {
        kubelet_config(&under(host_root, &settings.kubeconfig), host_root)?
    };
    // Making a client runs the credential plugin, and blocks on it.
    let drainer = tokio::task::spawn_blocking(|| Drainer::new(config)).await??;
    let nodes = Api::<Node>::all(drainer.client().clone());
    let names =
        settings.node_name.clone().map_or_else(|| likely_names(identity), |name| vec![name]);
    for name in &names {
        let node = match nodes.get(name).await {
            // A node identity is told 403 about any name but its own.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => continue,
            node => node.context("cannot reach the API server")?,
        };
        // Addresses are reused, so a Node of this name may be an earlier instance's.
        let is_ours = match node.spec.and_then(|spec| spec.provider_id).filter(|id| !id.is_empty())
        {
            Some(provider_id) => {
                InstanceId::from_provider_id(&provider_id).as_ref() == Some(&identity.instance_id)
            }
            None => settings.node_name.is_some() || name == identity.instance_id.as_str(),
        };
        if is_ours {
            return Ok(NodeAccess { name: name.clone(), drainer });
        }
    }
    bail!(
        "no readable Node named {} has the providerID of {}; if it has another name, set kubernetes.node_name",
        names.join(" or "),
        identity.instance_id
    )
}

fn kubelet_config(path: &Path, host_root: &Path) -> Result<kube::Config> {
    let mut file = Kubeconfig::read_from(path)?;
    let clusters = file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let user_files = users.flat_map(|user| {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
    });
    for named in
        clusters.map(|cluster| &mut cluster.certificate_authority).chain(user_files).flatten()
    {
        let path = PathBuf::from(&named);
        // Relative paths have been resolved already.
        if !path.starts_with(host_root) {
            *named = under(host_root, &path).to_string_lossy().into_owned();
        }
    }
    Ok(file.try_into()?)
}

/// With a custom DHCP domain the host name differs from the private DNS name, which EKS uses.
fn likely_names(identity: &Identity) -> Vec<String> {
    let mut names = vec![identity.instance_id.to_string()];
    names.extend(identity.local_hostname.split_whitespace().map(str::to_ascii_lowercase));
    if let Some(host) =
        identity.local_hostname.split(['.', ' ']).next().filter(|host| !host.is_empty())
    {
        let private = match &*identity.region {
            "us-east-1" => format!("{host}.ec2.internal"),
            region => format!("{host}.{region}.compute.internal"),
        };
        names.extend((!names.contains(&private)).then_some(private));
    }
    names
}
