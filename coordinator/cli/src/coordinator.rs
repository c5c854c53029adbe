//! Reaches the coordinator that leads, with the user's own credentials.
//!
//! It listens on its pod's loopback, at a port that it notes in the Lease. `kubectl port-forward`
//! gets there, and so the API server decides who may.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use drover_api::labels::DASHBOARD_PORT;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::api::ListParams;
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::connect::{REQUEST_TIMEOUT, Target, call, root_cause};

pub(crate) const LEASE: &str = "drover-coordinator";
pub(crate) const USUAL_NAMESPACE: &str = "drover";
/// Long enough for a credential plugin. A command that can do without the coordinator waits this out.
const REACH_TIMEOUT: Duration = Duration::from_secs(20);

/// The coordinator that the Lease names.
#[derive(Clone, PartialEq)]
pub(crate) struct Leader {
    namespace: String,
    identity: String,
    port: u16,
}

/// A way to it, which lasts until this is dropped.
pub(crate) struct Coordinator {
    pub leader: Leader,
    pub port: u16,
    /// `None` for a coordinator that runs on this machine.
    pub forward: Option<Child>,
    http: Client,
}

/// Without a namespace, it looks in all, or else in the usual one.
pub(crate) async fn find_lease(client: &Client, namespace: Option<&str>) -> Result<Option<Lease>> {
    let named = ListParams::default().fields(&format!("metadata.name={LEASE}"));
    let within = |namespace| Api::<Lease>::namespaced(client.clone(), namespace);
    let leases = match namespace {
        Some(namespace) => call(within(namespace).list(&named)).await,
        None => match call(Api::<Lease>::all(client.clone()).list(&named)).await {
            Err(_) => call(within(USUAL_NAMESPACE).list(&named)).await,
            found => found,
        },
    };
    let leases = leases.context("cannot read the coordinator's Lease")?;
    let renewed = |it: &Lease| it.spec.as_ref()?.renew_time.clone();
    Ok(leases.into_iter().max_by_key(renewed))
}

impl Leader {
    pub(crate) async fn find(client: &Client, namespace: Option<&str>) -> Result<Self> {
        let lease = find_lease(client, namespace).await?;
        let lease = lease.with_context(|| {
            format!("there is no Lease {LEASE}, so no coordinator has run there")
        })?;
        let identity = lease
            .spec
            .as_ref()
            .and_then(|it| it.holder_identity.clone())
            .filter(|it| !it.is_empty());
        let port = lease.annotations().get(DASHBOARD_PORT).and_then(|it| it.parse().ok());
        Ok(Self {
            namespace: lease.namespace().unwrap_or_default(),
            identity: identity.context("no coordinator leads now; check its pods")?,
            port: port
                .with_context(|| format!("the Lease {LEASE} has no port in {DASHBOARD_PORT}"))?,
        })
    }

    async fn is_pod(&self, client: &Client) -> Result<bool> {
        if self.identity.contains(['/', ':']) {
            return Ok(false);
        }
        let pod = Api::<Pod>::namespaced(client.clone(), &self.namespace)
            .get_metadata_opt(&self.identity)
            .await;
        Ok(pod.map_err(root_cause)?.is_some())
    }

    /// Returns kubectl, and the local port that it has opened.
    async fn forward(&self, target: &Target, local_port: u16) -> Result<(Child, u16)> {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["port-forward", "--address=127.0.0.1", "--namespace", &self.namespace]);
        if let Some(file) = &target.kubeconfig {
            kubectl.arg("--kubeconfig").arg(file);
        }
        kubectl.args(target.context.iter().map(|it| format!("--context={it}")));
        kubectl.arg(format!("pod/{}", self.identity)).arg(format!("{local_port}:{}", self.port));
        let kubectl =
            kubectl.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
        let mut kubectl =
            kubectl.context("cannot run kubectl, which forwards the port; put it on the PATH")?;
        let mut stdout = BufReader::new(kubectl.stdout.take().context("kubectl has no stdout")?);
        let mut line = String::new();
        stdout.read_line(&mut line).await?;
        let Some(port) = forwarded_port(&line) else {
            bail!(
                "kubectl port-forward: {}",
                String::from_utf8_lossy(&kubectl.wait_with_output().await?.stderr).trim()
            );
        };
        // It goes on talking, and would stop if nobody listened.
        let mut stderr = kubectl.stderr.take().context("kubectl has no stderr")?;
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        Ok((kubectl, port))
    }
}

fn forwarded_port(line: &str) -> Option<u16> {
    line.strip_prefix("Forwarding from 127.0.0.1:")?.split(' ').next()?.parse().ok()
}

impl Coordinator {
    /// With a `local_port` of 0, any free one is taken.
    pub(crate) async fn reach(
        target: &Target,
        client: &Client,
        namespace: Option<&str>,
        local_port: u16,
    ) -> Result<Self> {
        let reach = async {
            let leader = Leader::find(client, namespace).await?;
            let identity = leader.identity.clone();
            let opened = Self::open(leader, target, client, local_port).await;
            opened.with_context(|| format!("cannot reach the coordinator {identity}"))
        };
        timeout(REACH_TIMEOUT, reach)
            .await
            .map_err(|_| anyhow!("the coordinator did not answer"))?
    }

    async fn open(
        leader: Leader,
        target: &Target,
        client: &Client,
        local_port: u16,
    ) -> Result<Self> {
        let (forward, port) = match leader.is_pod(client).await? {
            true => leader
                .forward(target, local_port)
                .await
                .map(|(kubectl, port)| (Some(kubectl), port))?,
            false => (None, leader.port),
        };
        let mut config = Config::new(format!("http://127.0.0.1:{port}").parse()?);
        config.default_retry = false;
        let reached = Self { leader, port, forward, http: Client::try_from(config)? };
        let identity = reached.ask::<String>(&["identity"]).await;
        if reached.forward.is_none() {
            let is_here = identity.is_ok_and(|it| it == reached.leader.identity);
            ensure!(
                is_here,
                "it is no pod of namespace {}, and does not run on this machine",
                reached.leader.namespace
            );
        } else {
            identity?;
        }
        Ok(reached)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        Ok(serde_json::from_str(&self.ask_text(path).await?)?)
    }

    pub(crate) async fn ask_text(&self, path: &[&str]) -> Result<String> {
        let mut url = url::Url::parse("http://127.0.0.1/api/v1")?;
        url.path_segments_mut().map_err(|()| anyhow!("the URL has no path"))?.extend(path);
        let request = http::Request::get(url.path()).body(Vec::new())?;
        let reply = timeout(REQUEST_TIMEOUT, self.http.request_text(request)).await;
        reply.map_err(|_| anyhow!("the coordinator did not answer"))?.map_err(root_cause)
    }
}
