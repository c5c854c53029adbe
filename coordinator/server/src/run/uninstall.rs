//! The coordinator's part of `drover uninstall`.
//!
//! For as long as the command's ConfigMap exists, no leader acts on nodes: it would take an
//! instance whose claim has gone for an orphan. Once the claims are gone, it cleans up in AWS.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::NodeClaim;
use drover_api::labels::uninstall::{CONFIG_MAP, DONE, ERROR, STOPPED};
use drover_aws::Cloud;
use drover_planner::cluster;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use tokio::time::sleep;
use tracing::{info, warn};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const STEP_EVERY: Duration = Duration::from_secs(1);

pub struct Uninstall {
    kube: Client,
    requests: Api<ConfigMap>,
    cloud: Cloud,
    token_prefix: String,
}

impl Uninstall {
    pub fn new(kube: Client, namespace: &str, cloud: Cloud, token_prefix: String) -> Self {
        Self { requests: Api::namespaced(kube.clone(), namespace), kube, cloud, token_prefix }
    }

    /// Runs `lead` until an uninstall is asked for, and then serves that until it is withdrawn.
    pub async fn interrupt(&self, lead: impl Future<Output = Result<()>>) -> Result<()> {
        if !self.is_requested().await.context("cannot tell whether drover is being uninstalled")? {
            let requested = async {
                loop {
                    sleep(LOOK_EVERY).await;
                    if self.is_requested().await.unwrap_or(false) {
                        break;
                    }
                }
            };
            tokio::select! {
                outcome = lead => return outcome,
                () = requested => {}
            }
        }
        warn!(
            "drover is being uninstalled, and acts on no node while the ConfigMap {CONFIG_MAP} exists"
        );
        loop {
            match self.step().await {
                Ok(true) => sleep(STEP_EVERY).await,
                Ok(false) => break,
                Err(error) => {
                    warn!("cannot go on with the uninstall: {error:#}");
                    sleep(LOOK_EVERY).await;
                }
            }
        }
        info!("the ConfigMap {CONFIG_MAP} is gone; exiting, to start afresh");
        Ok(())
    }

    /// Without the right to see a request it answers none, and the command goes no further.
    async fn is_requested(&self) -> Result<bool> {
        match self.requests.get_metadata_opt(CONFIG_MAP).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
            reply => Ok(reply?.is_some()),
        }
    }

    /// Returns whether the request stands.
    async fn step(&self) -> Result<bool> {
        let Some(mut request) = self.requests.get_opt(CONFIG_MAP).await? else { return Ok(false) };
        let answers = request.data.get_or_insert_default();
        let (key, answer) = if answers.contains_key(DONE) || answers.contains_key(ERROR) {
            return Ok(true);
        } else if !answers.contains_key(STOPPED) {
            match self.cloud.try_untagging().await {
                Ok(()) => (STOPPED, "true".to_owned()),
                Err(error) => (ERROR, error.to_string()),
            }
        } else if self.has_claims().await? {
            return Ok(true);
        } else {
            match self.cloud.uninstall(&self.instances_of_nodes().await?, &self.token_prefix).await
            {
                Ok(done) => (DONE, done.join("\n")),
                Err(error) => (ERROR, error.to_string()),
            }
        };
        answers.insert(key.to_owned(), answer);
        self.requests.replace(CONFIG_MAP, &PostParams::default(), &request).await?;
        Ok(true)
    }

    async fn has_claims(&self) -> Result<bool> {
        let claims = Api::<NodeClaim>::all(self.kube.clone());
        Ok(!claims.list_metadata(&ListParams::default().limit(1)).await?.items.is_empty())
    }

    async fn instances_of_nodes(&self) -> Result<BTreeSet<String>> {
        let nodes = Api::<Node>::all(self.kube.clone()).list(&ListParams::default()).await?;
        Ok(nodes
            .iter()
            .filter_map(|it| Some(cluster::Node::from(it).instance()?.to_owned()))
            .collect())
    }
}
