//! The whole rig: the control plane, AWS, the machines and the coordinator.
//!
//! The stand-ins run on threads of their own, so they keep answering while a test blocks.

mod coordinator;
mod diagnosis;
mod machines;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use self::coordinator::Coordinator;
pub use self::coordinator::NAMESPACE;
use crate::aws::{Aws, ClusterFacts, REGION};
use crate::nodes::Nodes;
use crate::process::isolated_command;
use crate::tools::pin_binary;
use crate::{ControlPlane, Settings};

/// A running sandbox. Dropping it stops every process; its logs are kept, and their folder is
/// printed, unless it ended through [`Sandbox::finish`].
pub struct Sandbox {
    pub aws: Aws,
    settings: Settings,
    nodes: Arc<Nodes>,
    coordinator: Coordinator,
    _threads: Threads,
    // Last, because dropping it removes the folder.
    pub cluster: ControlPlane,
}

/// A runtime that can be dropped from inside another.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Sandbox {
    pub async fn start(settings: Settings) -> Result<Self> {
        // Each node holds several sockets and a pipe.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let cluster = ControlPlane::start_in(&settings.parent_folder).await?;
        cluster.folder.keep(true);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let (handle, threads) = (runtime.handle().clone(), Threads(Some(runtime)));

        let version = cluster.client().apiserver_version().await?;
        let facts = ClusterFacts {
            endpoint: cluster.authority.server_url().to_owned(),
            ca_pem: cluster.authority.pem(),
            version: format!("{}.{}", version.major, version.minor.trim_end_matches('+')),
        };
        let aws = handle.spawn(Aws::start_for(facts)).await??;
        let nodes =
            Nodes::start(aws.clone(), &cluster, settings.clone(), version.git_version, &handle);
        crate::eks::install(&cluster, nodes.delays.clone(), &handle).await?;
        let coordinator = Coordinator::prepare(&cluster).await?;
        let sandbox = Self { aws, settings, nodes, coordinator, _threads: threads, cluster };
        if sandbox.settings.coordinator {
            sandbox.start_coordinator().await?;
        }
        Ok(sandbox)
    }

    /// Stops the sandbox and removes its folder. Fails, keeping the logs, if the coordinator or an
    /// agent ended by itself or panicked, or if the coordinator lacked a right.
    pub fn finish(self) -> Result<()> {
        self.ensure_no_crash()?;
        let alarms = self.alarms();
        ensure!(alarms.is_empty(), "{}", alarms.join("\n"));
        self.cluster.folder.keep(false);
        Ok(())
    }

    /// Stops the sandbox and removes its folder, whatever happened in it.
    pub fn discard(self) {
        self.cluster.folder.keep(false);
    }

    /// The folder with one log for each process.
    pub fn logs(&self) -> PathBuf {
        self.cluster.folder.logs()
    }

    /// One of drover's binaries, with the environment that points it at this cluster and this AWS.
    pub fn command(&self, binary: &str) -> Result<Command> {
        let folder = &self.cluster.folder;
        let mut command = isolated_command(&pin_binary(binary, &folder.binaries())?, folder.path());
        command
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env("SSL_CERT_FILE", folder.ca_file())
            .env("AWS_REGION", REGION)
            .env("AWS_ENDPOINT_URL", self.aws.url())
            .env("AWS_ACCESS_KEY_ID", self.aws.access_key())
            .env("AWS_SECRET_ACCESS_KEY", self.aws.secret_key());
        Ok(command)
    }

    /// As [`wait_for`](crate::wait_for), but it gives up at once when one of drover's processes
    /// ends, and its error describes the whole sandbox.
    pub async fn wait_for<T>(
        &self,
        what: &str,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let outcome = crate::wait_for(what, async || match self.ensure_no_crash() {
            Ok(()) => check().await.map(Ok),
            Err(crash) => Ok(Err(crash).with_context(|| format!("while waiting for {what}"))),
        });
        match outcome.await.flatten() {
            Ok(value) => Ok(value),
            Err(error) => Err(anyhow!("{error:#}\n\n{}", self.describe().await)),
        }
    }

    /// Waits until exactly `count` of the pods that a label selector matches are running.
    pub async fn wait_for_pods(&self, selector: &str, count: usize) -> Result<Vec<Pod>> {
        let what = format!("{count} running pods with the labels [{selector}]");
        self.wait_for(&what, async || self.cluster.running_pods(selector, count).await).await
    }

    fn ensure_no_crash(&self) -> Result<()> {
        self.coordinator.ensure_no_crash()?;
        self.nodes.crashes().into_iter().next().map_or(Ok(()), |crash| Err(anyhow!(crash)))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.nodes.close();
    }
}
