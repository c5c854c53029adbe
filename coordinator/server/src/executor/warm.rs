//! Carries out what is planned for warm pools, and gives warm instances to claims.
//!
//! Giving and discarding hold one lock and read the pool's claims afresh, so that no instance goes
//! to two claims, or is discarded once a claim has it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drover_api::{CapacityType, Duration, NodeClaim, labels};
use drover_cloud::provider::{Change, Error, LaunchSpec, Launched};
use drover_planner::outage::Scope;
use drover_planner::output::{Refill, WarmAction};
use drover_planner::reason::DepartureReason;
use drover_planner::snapshot::{Instance, InstanceState, WarmInstance};
use kube::Resource;
use kube::api::ListParams;

use super::ActionContext;
use crate::events::EventInfo;

/// As long as after a cold launch that finds no capacity.
const AFTER_NO_CAPACITY: Duration = Duration::from_secs(3 * 60);

impl ActionContext {
    pub(super) async fn run_warm_action(&self, action: WarmAction) -> Result<()> {
        match action {
            WarmAction::Refill(fill) => self.fill(&fill).await,
            WarmAction::Start { instances } => self.start_warm(&instances).await,
            WarmAction::Promote { instances } => self
                .record_warm(self.cloud.change(Change::LeaveWarmPool, &instances).await, |_| false),
            WarmAction::Discard { instance, pool, why } => {
                self.discard(&instance, &pool, &why).await
            }
        }
    }

    /// Gives warm instances to the claims of a launch for which no request has been stored, and
    /// returns the claims that still need a cold one.
    pub(super) async fn serve_warm(
        &self,
        mut open: Vec<NodeClaim>,
        warm: &[String],
    ) -> Result<Vec<NodeClaim>> {
        let unsent = open.iter().all(|claim| claim.state().fleet.is_none());
        let Some(pool) = open
            .first()
            .map(|claim| claim.spec.node_pool.clone())
            .filter(|_| unsent && !warm.is_empty())
        else {
            return Ok(open);
        };
        let _only_one = self.warm_lock.lock().await;
        let claims = self.claims_of_pool(&pool).await?;
        let is_free =
            |id: &&String| claims.iter().all(|it| it.state().instance_id.as_ref() != Some(*id));
        let listing = self.cache.read().instances.clone().unwrap_or_default();
        let is_stopped = |id: &&String| {
            listing.instances.get(*id).is_some_and(|it| it.state == InstanceState::Stopped)
        };
        let warm = warm.iter().filter(is_free).filter(is_stopped);
        let warm: Vec<_> = warm.filter_map(|id| Some((id, listing.warm.get(id)?))).collect();
        let cold = open.split_off(warm.len().min(open.len()));
        for (claim, (id, it)) in open.iter().zip(warm) {
            let WarmInstance { instance_type, zone, location: subnet_id, image_id, .. } =
                it.clone();
            let instance = Launched {
                id: id.to_owned(),
                instance_type,
                zone,
                subnet_id,
                image_id,
                capacity_type: CapacityType::OnDemand,
            };
            self.record_launch(claim, Some(&instance), &[]).await?;
            self.events.publish_and_log(
                claim.object_ref(&()),
                EventInfo::normal("WarmStart", format!("{id} comes from the warm pool")),
            );
        }
        Ok(cold)
    }

    async fn claims_of_pool(&self, pool: &str) -> Result<Vec<NodeClaim>> {
        let selector = ListParams::default().labels(&format!("{}={pool}", labels::NODE_POOL));
        let claims =
            self.claims().list(&selector).await.context("cannot list the pool's claims")?;
        Ok(claims.items)
    }

    async fn fill(&self, fill: &Refill) -> Result<()> {
        let launch = LaunchSpec {
            class: fill.class.as_ref(),
            pool: &fill.pool,
            labels: &fill.labels,
            taints: &fill.taints,
            capacity_type: CapacityType::OnDemand,
            offerings: &fill.offerings,
            count: fill.count,
            token: &fill.token,
            all_or_nothing: false,
            agent: &self.agent_settings,
            warm: Some(&fill.fingerprint),
        };
        // Not recorded as an outage: what stops only warm instances must not stop cold launches.
        let request = self.cloud.prepare(&launch).await.inspect_err(|failure| {
            self.publish_on_pool(
                &fill.pool,
                EventInfo::warning("RefillFailed", failure.to_string()),
            )
        })?;
        let result = self.cloud.launch(&request).await?;
        self.note_outages(&result.failures);
        if let Some(failure) = result.failures.first().filter(|_| result.instances.is_empty()) {
            bail!("{failure}");
        }
        for instance in result.instances {
            self.publish_on_pool(
                &fill.pool,
                EventInfo::normal(
                    "Warming",
                    format!("launched {} into the warm pool", instance.id),
                ),
            );
            self.list_warm(fill, instance);
        }
        Ok(())
    }

    /// Counts a new instance at once, without waiting for EC2 to list it.
    fn list_warm(
        &self,
        fill: &Refill,
        Launched { id, instance_type, zone, subnet_id, image_id, .. }: Launched,
    ) {
        self.cache.update(|state| {
            let listing = state.instances.as_mut().map(Arc::make_mut);
            let Some(listing) = listing.filter(|listing| !listing.instances.contains_key(&id))
            else {
                return;
            };
            let (pool, fingerprint) = (fill.pool.clone(), fill.fingerprint.clone());
            listing.warm.insert(
                id.clone(),
                WarmInstance {
                    pool,
                    fingerprint,
                    instance_type,
                    zone,
                    location: subnet_id,
                    image_id,
                    stopped: false,
                },
            );
            listing.instances.insert(
                id,
                Instance {
                    state: InstanceState::Up,
                    launch_token: fill.token.clone(),
                    launched_at: self.now(),
                    state_reason: None,
                },
            );
        });
    }

    /// A claim whose instance EC2 will not start fails, and its pods are planned again.
    async fn start_warm(&self, instances: &[String]) -> Result<()> {
        let mut others = Vec::new();
        for (id, outcome) in self.cloud.change(Change::Start, instances).await {
            match &outcome {
                Err(error @ (Error::Refused(_) | Error::NoCapacity(_))) => {
                    self.give_up_on(&id, error).await?
                }
                _ => others.push((id, outcome)),
            }
        }
        self.record_warm(others, |it| {
            it.stopped = false;
            true
        })
    }

    async fn give_up_on(&self, instance: &str, error: &Error) -> Result<()> {
        let Some(claim) = self.cache.read().claim_of(instance).cloned() else { return Ok(()) };
        let (status, now) = (claim.state().clone(), self.now());
        if let (Error::NoCapacity(_), Some(instance_type), Some(zone)) =
            (error, status.instance_type, status.zone)
        {
            let scope =
                Scope::Offering { instance_type, zone, capacity_type: CapacityType::OnDemand };
            self.cache.update(|state| {
                state.backoff.fail(scope, error.to_string(), AFTER_NO_CAPACITY, now)
            });
        }
        let departure = DepartureReason::LaunchFailed
            .departure(format!("warm instance {instance} did not start: {error}"), now);
        self.disrupt(claim.name(), &departure, None).await
    }

    /// Brings the listing up to date with the calls that succeeded, and fails if any did not.
    /// `change` says whether the instance is still warm.
    fn record_warm(
        &self,
        outcomes: Vec<(String, Result<(), Error>)>,
        change: impl Fn(&mut WarmInstance) -> bool,
    ) -> Result<()> {
        self.cache.update(|state| {
            let Some(listing) = state.instances.as_mut().map(Arc::make_mut) else { return };
            for (id, _) in outcomes.iter().filter(|(_, outcome)| outcome.is_ok()) {
                if let Some(listed) =
                    listing.instances.get_mut(id).filter(|it| it.state == InstanceState::Stopped)
                {
                    listed.state = InstanceState::Up;
                }
                if listing.warm.get_mut(id).is_some_and(|it| !change(it)) {
                    listing.warm.remove(id);
                }
            }
        });
        Ok(outcomes.into_iter().try_for_each(|(_, outcome)| outcome)?)
    }

    async fn discard(&self, instance: &str, pool: &str, why: &str) -> Result<()> {
        let _only_one = self.warm_lock.lock().await;
        let claims = self.claims_of_pool(pool).await?;
        if claims.iter().all(|claim| claim.state().instance_id.as_deref() != Some(instance)) {
            self.terminate_if_vacant(instance, None).await?;
            self.publish_on_pool(
                pool,
                EventInfo::normal("WarmInstanceDiscarded", format!("terminated {instance}: {why}")),
            );
        }
        Ok(())
    }

    fn publish_on_pool(&self, name: &str, info: EventInfo) {
        let pool = self.cache.read().pools.named(name).map(|pool| pool.object_ref(&()));
        if let Some(pool) = pool {
            self.events.publish_and_log(pool, info);
        }
    }
}
