//! Stores the intent to launch: one claim for each node. No instance is asked for here.

use std::time::Duration;

use drover_api::nodeclaim::NodeClaimSpec;
use drover_api::{NodeClaim, labels};
use drover_planner::outage::Scope;
use futures::{StreamExt, stream};
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};

use super::ActionContext;
use crate::events::EventInfo;

const WRITES_AT_ONCE: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also lets the watch show a claim whose write succeeded with no reply.
const AFTER_FAILED_WRITE: drover_api::Duration = drover_api::Duration::from_secs(5);
/// A claim's name is a label on its node, which leaves this much for the pool's part of it.
const POOL_PART_OF_NAME: usize = 63 - 9;

impl ActionContext {
    pub(super) async fn create_claims(&self, specs: Vec<NodeClaimSpec>) {
        let claims = stream::iter(specs.into_iter().map(claim_for));
        claims.for_each_concurrent(WRITES_AT_ONCE, |claim| self.create_claim(claim)).await;
    }

    async fn create_claim(&self, claim: NodeClaim) {
        let pool = &claim.spec.node_pool;
        // An earlier write for this pool has failed, and the rest would wait just as long.
        if self.cache.read().backoff.holds(&Scope::Pool(pool.clone()), self.now()) {
            return;
        }
        let reply = tokio::time::timeout(
            WRITE_TIMEOUT,
            self.claims().create(&PostParams::default(), &claim),
        )
        .await;
        match reply.map_err(anyhow::Error::from).and_then(|reply| Ok(reply?)) {
            Ok(claim) => {
                self.cache.update(|state| state.wrote_claim(&claim));
                let pods: u32 = claim.spec.planned_pods.values().sum();
                let room = match pods {
                    0 => String::new(),
                    1 => ", with room for 1 pod".to_owned(),
                    _ => format!(", with room for {pods} pods"),
                };
                let message =
                    format!("pool {pool} needs a new {} node{room}", claim.spec.capacity_type);
                self.events
                    .publish_and_log(claim.object_ref(&()), EventInfo::normal("Planned", message));
            }
            Err(error) => {
                let cause = format!("cannot store a NodeClaim: {error:#}");
                tracing::warn!("NodePool {pool}: {cause}");
                self.cache.update(|state| {
                    state.backoff.fail(
                        Scope::Pool(pool.clone()),
                        cause,
                        AFTER_FAILED_WRITE,
                        self.now(),
                    )
                });
            }
        }
    }
}

/// It has no owner, or deleting its pool would delete it, whatever the budgets.
fn claim_for(spec: NodeClaimSpec) -> NodeClaim {
    let prefix: String = spec.node_pool.chars().take(POOL_PART_OF_NAME).collect();
    let own_labels = [
        (labels::NODE_POOL, spec.node_pool.as_str()),
        (labels::LAUNCH, spec.launch_token.as_str()),
    ];
    NodeClaim {
        metadata: ObjectMeta {
            name: Some(format!("{}-{:08x}", prefix.trim_end_matches('.'), fastrand::u32(..))),
            labels: Some(own_labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            finalizers: Some(vec![labels::FINALIZER.to_owned()]),
            ..ObjectMeta::default()
        },
        spec,
        status: None,
    }
}
