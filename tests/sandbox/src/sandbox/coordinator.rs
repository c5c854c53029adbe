//! The real `drover-coordinator`. It keeps its ports across restarts, as a Service would.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::Sandbox;
use crate::aws::CLUSTER;
use crate::cluster::pki;
use crate::process::{Process, free_port, read_log};
use crate::{ControlPlane, wait_for};

/// Where the coordinator keeps its Lease and its CA.
pub const NAMESPACE: &str = "drover";
/// The coordinator has the rights that the Helm chart gives it and no more, so every test checks them.
const RIGHTS: &str = include_str!("../../../../packaging/helm/drover/templates/rbac.yaml");

pub(super) struct Coordinator {
    kubeconfig: PathBuf,
    agent_address: String,
    http_address: String,
    process: Mutex<Option<Process>>,
}

impl Coordinator {
    pub(super) async fn prepare(cluster: &ControlPlane) -> Result<Self> {
        cluster
            .apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}"))
            .await?;
        cluster.apply(&RIGHTS.replace("{{ .Release.Namespace }}", NAMESPACE)).await?;
        let account = format!("system:serviceaccount:{NAMESPACE}:drover-coordinator");
        let identity = cluster.authority.kubeconfig(&account, "system:serviceaccounts")?;
        let namespaces = Api::<Namespace>::all(pki::connect(&identity).await?);
        wait_for("the coordinator's rights to take effect", async || {
            Ok(namespaces.get(NAMESPACE).await?)
        })
        .await?;
        Ok(Self {
            kubeconfig: cluster.folder.write("coordinator.kubeconfig", &identity)?,
            agent_address: format!("127.0.0.1:{}", free_port()?),
            http_address: format!("127.0.0.1:{}", free_port()?),
            process: Mutex::default(),
        })
    }

    pub(super) fn ensure_no_crash(&self) -> Result<()> {
        self.process().as_mut().map_or(Ok(()), Process::ensure_running)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sandbox {
    /// The command that runs a coordinator, with its HTTP routes at `http_address`.
    pub fn coordinator_command(&self, http_address: &str) -> Result<Command> {
        let Coordinator { kubeconfig, agent_address, .. } = &self.coordinator;
        let mut command = self.command("drover-coordinator")?;
        command
            .env("KUBECONFIG", kubeconfig)
            .args(["run", "--cluster-name", CLUSTER, "--namespace", NAMESPACE])
            .args(["--agent-listen", agent_address, "--agent-address", agent_address])
            .args(["--http-listen", http_address])
            .args(&self.settings.coordinator_args);
        if self.settings.queue {
            command.args(["--queue-url", &self.aws.queue_url()]);
        }
        Ok(command)
    }

    /// The kubeconfig of the coordinator's service account.
    pub fn coordinator_kubeconfig(&self) -> &Path {
        &self.coordinator.kubeconfig
    }

    /// Starts the coordinator, killing one that runs, and waits until it is ready.
    pub async fn start_coordinator(&self) -> Result<()> {
        self.start_coordinator_with(&[]).await
    }

    /// As [`Self::start_coordinator`], with more flags for this run of it.
    pub async fn start_coordinator_with(&self, flags: &[&str]) -> Result<()> {
        self.kill_coordinator();
        let mut command = self.coordinator_command(&self.coordinator.http_address)?;
        command.args(flags);
        *self.coordinator.process() =
            Some(Process::spawn(&mut command, &self.cluster.folder.log("coordinator"))?);
        self.wait_for("the coordinator to be ready", async || {
            self.coordinator_get("/readyz").await.map(drop)
        })
        .await
    }

    /// Sends the coordinator SIGKILL.
    pub fn kill_coordinator(&self) {
        self.coordinator.process().take();
    }

    pub fn coordinator_pid(&self) -> Option<u32> {
        self.coordinator.process().as_ref().map(Process::id)
    }

    /// The base of the coordinator's HTTP routes.
    pub fn coordinator_url(&self) -> String {
        format!("http://{}", self.coordinator.http_address)
    }

    /// The UDP address that agents dial.
    pub fn agent_address(&self) -> &str {
        &self.coordinator.agent_address
    }

    /// The body of one of the coordinator's routes. Fails unless the status is a success.
    pub async fn coordinator_get(&self, route: &str) -> Result<String> {
        let reply =
            crate::http_client()?.get(format!("{}{route}", self.coordinator_url())).send().await?;
        let (status, body) = (reply.status(), reply.text().await?);
        anyhow::ensure!(status.is_success(), "{route} answered {status}: {body}");
        Ok(body)
    }

    /// All that the coordinator has logged, over every restart.
    pub fn coordinator_log(&self) -> String {
        read_log(&self.cluster.folder.log("coordinator"))
    }
}
