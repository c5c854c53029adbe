//! Keeps the true rates of each Savings Plan in its Commitment's status.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use drover_api::commitment::Commitment;
use drover_planner::snapshot::{OptionalKind, OptionalObject};
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::context::Coordinator;
use crate::events::EventInfo;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A plan's rates are fixed, but new instance types are added to it.
const READ_EVERY: Duration = Duration::from_secs(6 * 60 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn follow_rates(coordinator: &Coordinator) {
    // By uid and plan: when to read its rates again.
    let mut due: HashMap<(Option<String>, String), Instant> = HashMap::new();
    loop {
        sleep(POLL_INTERVAL).await;
        due.retain(|_, at| Instant::now() < *at);
        let all = coordinator.cache.read().optional.of(&OptionalKind::COMMITMENT).to_vec();
        for object in all {
            let OptionalObject::Commitment(it) = object.as_ref() else { continue };
            let Some(id) = &it.spec.savings_plan_id else { continue };
            if due.contains_key(&(it.uid(), id.clone())) {
                continue;
            }
            let outcome = store_rates(coordinator, it, id).await.inspect_err(|error| {
                let message = format!("cannot read its rates, so the last ones or discountPercentage are used: {error:#}");
                coordinator.events.publish_and_log(it.object_ref(&()), EventInfo::warning("RatesUnknown", message));
            });
            let wait = if outcome.is_ok() { READ_EVERY } else { RETRY_AFTER };
            due.insert((it.uid(), id.clone()), Instant::now() + wait);
        }
    }
}

async fn store_rates(coordinator: &Coordinator, it: &Commitment, id: &str) -> Result<()> {
    let rates = coordinator.cloud.committed_rates(id).await?;
    let old = it.status.as_ref().map(|it| it.rates.clone()).unwrap_or_default();
    if old != rates {
        // A merge patch keeps the keys that it does not set to null.
        let mut patch: Map<_, _> = old.into_keys().map(|name| (name, Value::Null)).collect();
        patch.extend(rates.into_iter().map(|(name, rate)| (name, rate.into())));
        let (name, patch) = (it.name_any(), json!({"status": {"rates": patch}}));
        timeout(
            WRITE_TIMEOUT,
            coordinator.patch_status(&OptionalKind::COMMITMENT, None, &name, patch),
        )
        .await??;
    }
    Ok(())
}
