//! Keeps the web page's history in a ConfigMap, so that it outlives the leader.

use std::time::Duration;

use anyhow::Result;
use drover_dashboard::Dashboard;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

const NAME: &str = "drover-history";
const KEY: &str = "history.json";
/// While there are new decisions, and while there are none.
const SOON: Duration = Duration::from_secs(15);
const SELDOM: Duration = Duration::from_secs(5 * 60);
/// Short, because the last write holds up the handover of the Lease.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct HistoryStore {
    api: Api<ConfigMap>,
    dashboard: Dashboard,
    /// Until then a write would wipe out what is stored.
    is_restored: bool,
}

impl HistoryStore {
    pub fn new(client: kube::Client, namespace: &str, dashboard: Dashboard) -> Self {
        Self { api: Api::namespaced(client, namespace), dashboard, is_restored: false }
    }

    pub async fn keep(&mut self) -> std::convert::Infallible {
        let (mut stored, mut due) = (None, Instant::now() + SELDOM);
        loop {
            let latest = self.dashboard.last_decision();
            if !self.is_restored {
                let outcome = self.restore().await;
                self.is_restored = outcome.inspect_err(|error| warn!("cannot read the ConfigMap {NAME}, so the dashboard lacks its history: {error:#}")).is_ok();
            } else if (latest != stored || Instant::now() >= due) && self.store().await {
                (stored, due) = (latest, Instant::now() + SELDOM);
            }
            sleep(SOON).await;
        }
    }

    /// Returns whether that worked.
    pub async fn store(&self) -> bool {
        self.is_restored
            && self
                .write()
                .await
                .inspect_err(|error| {
                    warn!("cannot write the dashboard's history to the ConfigMap {NAME}: {error:#}")
                })
                .is_ok()
    }

    async fn restore(&self) -> Result<()> {
        let stored = timeout(REQUEST_TIMEOUT, self.api.get_opt(NAME)).await??;
        let text = stored.and_then(|it| it.data?.remove(KEY));
        if let Some(Err(why)) = text.map(|it| self.dashboard.restore_history(&it)) {
            warn!(
                "the dashboard's history starts afresh, as the ConfigMap {NAME} cannot be used: {why}"
            );
        }
        Ok(())
    }

    async fn write(&self) -> Result<()> {
        let object = ConfigMap {
            metadata: ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() },
            data: Some([(KEY.to_owned(), self.dashboard.history()?)].into()),
            ..ConfigMap::default()
        };
        let params = PostParams::default();
        let write = async {
            match self.api.replace(NAME, &params, &object).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    self.api.create(&params, &object).await
                }
                reply => reply,
            }
        };
        timeout(REQUEST_TIMEOUT, write).await??;
        Ok(())
    }
}
