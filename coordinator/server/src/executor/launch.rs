//! Gets instances for the claims of one launch, exactly once.
//!
//! 1. The request is stored on one claim, the bearer.
//! 2. CreateFleet is called with it.
//! 3. The other claims are given their instances, or are marked as failed.
//! 4. The bearer is settled last, and loses the request in that same write.
//!
//! So whoever finds an unsettled launch either finds no request, and nothing was sent, or finds the
//! one that was, and sends it again under the same token.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_api::nodeclaim::{LAUNCHED, NodeClaimStatus, Phase};
use drover_api::{Condition, NodeClaim, Taint, labels};
use drover_cloud::provider::{Failure, LaunchRequest, LaunchResult, LaunchSpec, Launched};
use drover_planner::outage::Scope;
use drover_planner::reason::DepartureReason;
use drover_planner::revisions::class_to_launch;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Resource;

use super::ActionContext;
use crate::events::EventInfo;

const WRITES_AT_ONCE: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

impl ActionContext {
    pub(super) async fn launch(&self, token: &str, warm: &[String]) -> Result<()> {
        let (open, settled): (Vec<_>, Vec<_>) =
            self.claims_to_launch(token).await?.into_iter().partition(is_open);
        let mut open = self.serve_warm(open, warm).await?;
        open.sort_by_key(|claim| claim.state().fleet.is_none());
        let Some(primary) = open.first() else {
            return Ok(());
        };
        let mut result = match &primary.state().fleet {
            Some(request) => self.repeat(request).await?,
            None => match self.prepare(primary, open.len()).await {
                Ok(request) => self.send(primary, request).await?,
                Err(failure) => LaunchResult { instances: Vec::new(), failures: vec![failure] },
            },
        };
        let taken: BTreeSet<_> =
            settled.iter().filter_map(|claim| claim.state().instance_id.as_ref()).collect();
        result.instances.retain(|instance| !taken.contains(&instance.id));
        self.note_outages(&result.failures);
        if result.instances.is_empty()
            && result.failures.iter().all(|failure| failure.outage.is_none())
        {
            // The same launch is planned again as soon as these claims fail, so they wait first.
            let asked = result.failures.iter().map(|failure| failure.retry_after).max();
            tokio::time::sleep(asked.unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE)).await;
        }

        let record_launch = |index: usize| {
            self.record_launch(&open[index], result.instances.get(index), &result.failures)
        };
        stream::iter(1..open.len())
            .map(record_launch)
            .buffer_unordered(WRITES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        record_launch(0).await
    }

    /// Listing claims costs the API server a pass over all of them, so it is done only before a
    /// repeat, when the cache may lack a result whose write was never answered.
    async fn claims_to_launch(&self, token: &str) -> Result<Vec<NodeClaim>> {
        let stored: Vec<_> = {
            let state = self.cache.read();
            state
                .claims
                .iter()
                .filter(|claim| claim.spec.launch_token == token)
                .map(|claim| NodeClaim::clone(claim))
                .collect()
        };
        if stored.iter().any(|claim| claim.state().fleet.is_some()) {
            self.claims_of_launch(token).await
        } else {
            Ok(stored)
        }
    }

    async fn prepare(&self, claim: &NodeClaim, count: usize) -> Result<LaunchRequest, Failure> {
        let spec = &claim.spec;
        let class = || {
            let state = self.cache.read();
            let pool = state.pools.named(&spec.node_pool)?;
            // A copy in the pool's status may be of a class that the pool no longer names.
            let named = [&spec.node_class, &pool.spec.template.spec.node_class_ref.name];
            named.iter().find_map(|it| class_to_launch(claim, pool, &state.classes.named(it)?.1))
        };
        let Some(class) = class() else {
            let message = format!(
                "EC2NodeClass {} has changed since the launch was planned",
                spec.node_class
            );
            return Err(Failure {
                code: "ClassChanged".to_owned(),
                message,
                outage: None,
                retry_after: Duration::ZERO,
            });
        };
        let starting = Taint::no_schedule(labels::STARTING_TAINT);
        let taints: Vec<_> =
            spec.taints.iter().chain(&spec.startup_taints).cloned().chain([starting]).collect();
        let launch = LaunchSpec {
            class: class.as_ref(),
            pool: &spec.node_pool,
            labels: &spec.labels,
            taints: &taints,
            capacity_type: spec.capacity_type,
            offerings: &spec.offerings,
            count: u32::try_from(count).unwrap_or(u32::MAX),
            all_or_nothing: spec.gang.is_some(),
            token: &spec.launch_token,
            agent: &self.agent_settings,
            warm: None,
        };
        self.cloud.prepare(&launch).await
    }

    async fn send(&self, primary: &NodeClaim, request: LaunchRequest) -> Result<LaunchResult> {
        let cache = |status: &mut NodeClaimStatus| {
            status.fleet.get_or_insert_with(|| request.clone());
        };
        self.update_status(primary.name(), cache)
            .await?
            .context("its claim changed before the request could be stored")?;
        Ok(self.cloud.launch(&request).await?)
    }

    /// Instances that carry the token are proof of what the first call did, so they are looked for
    /// first. Only if some are missing does this rest on EC2 honouring the token.
    async fn repeat(&self, request: &LaunchRequest) -> Result<LaunchResult> {
        let listed = self.cloud.list(None).await?.into_iter();
        let mut instances: Vec<Launched> = listed
            .filter(|it| it.token.as_ref() == Some(&request.token))
            .map(Launched::from)
            .collect();
        if instances.len() >= request.count as usize {
            return Ok(LaunchResult { instances, failures: Vec::new() });
        }
        let again = self.cloud.launch(request).await?;
        // A call that is refused for its credentials says nothing of the one that it repeats.
        if let Some(failure) = again.failures.iter().find(|it| it.outage == Some(Scope::Everything))
        {
            bail!("{failure}");
        }
        instances.retain(|listed| again.instances.iter().all(|returned| returned.id != listed.id));
        instances.extend(again.instances);
        Ok(LaunchResult { instances, failures: again.failures })
    }

    pub(super) fn note_outages(&self, failures: &[Failure]) {
        let now = self.now();
        self.cache.update(|state| {
            for failure in failures {
                if let Some(scope) = &failure.outage {
                    let wait = drover_api::Duration::from_secs(
                        failure.retry_after.as_secs().try_into().unwrap_or(u32::MAX),
                    );
                    state.backoff.fail(scope.clone(), failure.to_string(), wait, now);
                }
            }
        });
    }

    pub(super) async fn record_launch(
        &self,
        claim: &NodeClaim,
        instance: Option<&Launched>,
        failures: &[Failure],
    ) -> Result<()> {
        let now = self.now();
        let why = failures.first().map_or(
            "EC2 launched too few instances and gave no reason".to_owned(),
            Failure::to_string,
        );
        let record = |status: &mut NodeClaimStatus| {
            status.fleet = None;
            match instance {
                _ if status.instance_id.is_some() => {}
                Some(instance) => launched(claim, instance, status, now),
                None if status.departure.is_some() => {}
                None => status.departure = Some(DepartureReason::LaunchFailed.departure(&why, now)),
            }
        };
        let Some(claim) = self.update_status(claim.name(), record).await? else {
            return Ok(());
        };
        match instance {
            Some(Launched { id, instance_type, zone, .. }) => {
                let message = format!(
                    "launched {id}, {} {instance_type} in {zone}",
                    claim.spec.capacity_type
                );
                self.events
                    .publish_and_log(claim.object_ref(&()), EventInfo::normal("Launched", message));
            }
            // On the pool, because the claim is about to be deleted.
            None => {
                let pool = self
                    .cache
                    .read()
                    .pools
                    .named(&claim.spec.node_pool)
                    .map(|pool| pool.object_ref(&()));
                self.events.publish_and_log(
                    pool.unwrap_or_else(|| claim.object_ref(&())),
                    EventInfo::warning(DepartureReason::LaunchFailed.into(), why),
                );
            }
        }
        Ok(())
    }
}

fn is_open(claim: &NodeClaim) -> bool {
    claim.state().instance_id.is_none() && !claim.is_leaving()
}

fn launched(claim: &NodeClaim, instance: &Launched, status: &mut NodeClaimStatus, now: Timestamp) {
    let offering = claim
        .spec
        .offerings
        .iter()
        .find(|it| it.instance_type == instance.instance_type && it.zone == instance.zone);
    status.phase = Phase::Booting;
    status.instance_id = Some(instance.id.clone());
    status.instance_type = Some(instance.instance_type.clone());
    status.zone = Some(instance.zone.clone());
    status.subnet_id = Some(instance.subnet_id.clone()).filter(|id| !id.is_empty());
    status.image_id = Some(instance.image_id.clone());
    status.price_per_hour = offering.map(|offering| offering.price_per_hour);
    status.conditions.set(Condition::met(LAUNCHED, now));
}
