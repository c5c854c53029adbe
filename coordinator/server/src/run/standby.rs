//! What a coordinator does until it leads.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use super::flags::Run;
use super::http::{Role, Status};
use super::leader::Clients;
use super::leader_election::Leadership;

/// As often as the leader does. A new leader reads it again at once.
const CATALOG_EVERY: Duration = Duration::from_secs(60 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Waits for the Lease, which gets `annotations`.
pub async fn until_leader(
    flags: &Run,
    identity: &str,
    annotations: BTreeMap<String, String>,
    clients: &Clients,
    status: &Status,
) -> Leadership {
    let standing_by = Notify::new();
    let stand_by = || {
        status.set_role(Role::Standby);
        standing_by.notify_one();
    };
    let prepare = async {
        standing_by.notified().await;
        keep_catalog(clients, status).await
    };
    tokio::select! {
        leadership = Leadership::acquire(clients.kube.clone(), &flags.namespace, identity, annotations, stand_by) => leadership,
        never = prepare => match never {},
    }
}

/// Reading it takes dozens of calls, which a failover should not have to wait for.
async fn keep_catalog(clients: &Clients, status: &Status) -> Infallible {
    loop {
        match clients.cloud.catalog().await {
            Ok(catalog) => {
                status.cache.update(|state| state.catalog = Some(Arc::new(catalog)));
                sleep(CATALOG_EVERY).await;
            }
            Err(error) => {
                warn!("cannot read the instance types and their prices: {error}");
                sleep(RETRY_AFTER).await;
            }
        }
    }
}
