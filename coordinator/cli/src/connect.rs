//! Finds the cluster as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server itself gives up on a request after this long.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The flags that choose a cluster. They may come before or after the command.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Target {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's own account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the pod to explain [default: the context's]. For dashboard, snapshot and
    /// plan --live, that of the coordinator [default: wherever its Lease is]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Target {
    /// The client's `default_namespace` is the context's.
    pub(crate) async fn connect(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let url = config.cluster_url.clone();
        let client = Client::try_from(config)
            .with_context(|| format!("cannot use the kubeconfig's credentials for {url}"))?;
        // Tells a cluster that is out of reach from one that refuses a later request.
        let version = tokio::time::timeout(REQUEST_TIMEOUT, client.apiserver_version()).await;
        version
            .map_err(|_| anyhow!("it did not answer"))
            .and_then(|reply| reply.map_err(root_cause))
            .with_context(|| {
                format!("cannot reach the cluster at {url}; check --context and your credentials")
            })?;
        Ok(client)
    }

    async fn config(&self) -> Result<Config> {
        let file = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path),
            (None, Some(_)) => Kubeconfig::read(),
            (None, None) => match (Kubeconfig::read(), Config::incluster()) {
                (Err(_), Ok(in_pod)) => return Ok(in_pod),
                (file, _) => file,
            },
        };
        let file = file
            .map_err(|error| anyhow!("{error}"))
            .context("cannot find a cluster; set KUBECONFIG or pass --kubeconfig")?;
        let contexts: Vec<_> = file.contexts.iter().map(|it| it.name.clone()).collect();
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(file, &options).await.with_context(|| {
            let contexts = contexts.join(", ");
            format!("cannot use the kubeconfig; choose a --context among [{contexts}]")
        })
    }
}

/// Each layer of kube's errors repeats the next, so only the last is worth printing.
pub(crate) fn root_cause(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => anyhow!("{}", anyhow::Error::from(other).root_cause()),
    }
}

/// Runs a command that talks to a cluster.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let reply = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    reply.context("the API server did not answer")?.map_err(root_cause)
}

pub(crate) fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(command)
}

/// `None` if the object, or its kind, does not exist.
pub(crate) async fn call_unless_gone<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    call(async {
        match request.await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            reply => reply.map(Some),
        }
    })
    .await
}
