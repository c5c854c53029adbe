//! Writes to claims and to statuses. Each reply goes straight into the cache.

use anyhow::{Context, Result};
use drover_api::nodeclaim::{Departure, NodeClaimStatus};
use drover_api::nodepool::NodePoolStatus;
use drover_api::{NodeClaim, NodePool, labels};
use drover_planner::output::{StatusKind, StatusPatch};
use drover_planner::reason::DepartureReason;
use drover_planner::snapshot::OptionalKind;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource};
use serde_json::json;

use super::ActionContext;
use crate::events::EventInfo;
use crate::reply::{Reply, classify};

impl ActionContext {
    /// The claims of one launch as the API server has them now, in order of name.
    pub(super) async fn claims_of_launch(&self, token: &str) -> Result<Vec<NodeClaim>> {
        let selector = ListParams::default().labels(&format!("{}={token}", labels::LAUNCH));
        let mut claims =
            self.claims().list(&selector).await.context("cannot list its claims")?.items;
        claims.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(claims)
    }

    pub(super) async fn disrupt(
        &self,
        name: &str,
        departure: &Departure,
        instead_of: Option<&Departure>,
    ) -> Result<()> {
        let set = |status: &mut NodeClaimStatus| {
            if status.departure.as_ref() == instead_of {
                status.departure = Some(departure.clone());
            }
        };
        if let Some(claim) = self.update_status(name, set).await? {
            let (reason, message) =
                (&departure.cause.reason, format!("leaving: {}", departure.cause.message));
            let is_fault = DepartureReason::of(departure).is_some_and(DepartureReason::is_fault);
            let info = if is_fault {
                EventInfo::warning(reason, message)
            } else {
                EventInfo::normal(reason, message)
            };
            self.events.publish_and_log(claim.object_ref(&()), info);
        }
        Ok(())
    }

    pub(super) async fn cancel_disruption(&self, name: &str, departure: &Departure) -> Result<()> {
        let clear = |status: &mut NodeClaimStatus| {
            if status.departure.take_if(|stored| stored == departure).is_some() {
                status.draining_since = None;
            }
        };
        if let Some(claim) = self.update_status(name, clear).await? {
            let message = format!("no longer leaving as {}", departure.cause.reason);
            self.events.publish_and_log(claim.object_ref(&()), EventInfo::normal("Kept", message));
        }
        Ok(())
    }

    pub(super) async fn remove_owner(&self, name: &str) -> Result<()> {
        let Some(claim) = self.cache.read().claims.named(name).cloned() else { return Ok(()) };
        let owners = claim.metadata.owner_references.iter().flatten();
        let others: Vec<_> = owners.filter(|it| it.kind != "NodePool").collect();
        let metadata =
            json!({"resourceVersion": claim.metadata.resource_version, "ownerReferences": others});
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"metadata": metadata})));
        if let Reply::Done(claim) = classify(self.claims().patch(name, &params, &patch).await)? {
            self.cache.update(|state| state.wrote_claim(&claim));
        }
        Ok(())
    }

    pub(super) async fn delete_claim(&self, name: &str) -> Result<()> {
        // Deleted first: were the finalizer to go first, a crash would leave a claim without one.
        classify(self.claims().delete(name, &DeleteParams::default()).await)?;
        if let Some(claim) = self.claims().get_opt(name).await? {
            let others: Vec<_> = claim
                .metadata
                .finalizers
                .iter()
                .flatten()
                .filter(|it| *it != labels::FINALIZER)
                .collect();
            let patch = json!({"metadata": {"resourceVersion": claim.metadata.resource_version, "finalizers": others}});
            if let Reply::Conflict = classify(
                self.claims().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await,
            )? {
                return Ok(());
            }
            tracing::info!("NodeClaim {name}: deleted");
        }
        self.cache.update(|state| state.claims.forget(name));
        Ok(())
    }

    pub(super) async fn apply_status(&self, patch: StatusPatch) -> Result<()> {
        let kind = match patch.kind {
            StatusKind::Commitment => OptionalKind::COMMITMENT,
            StatusKind::NodeOverlay => OptionalKind::OVERLAY,
            StatusKind::ProvisioningRequest => OptionalKind::PROVISIONING_REQUEST,
            StatusKind::CapacityBuffer => OptionalKind::CAPACITY_BUFFER,
        };
        let body = json!({"metadata": {"resourceVersion": patch.resource_version}, "status": patch.status});
        self.patch_status(&kind, patch.namespace.as_deref(), &patch.name, body).await
    }

    pub(super) async fn set_pool_status(&self, name: &str, status: NodePoolStatus) -> Result<()> {
        let Some(mut pool) = self.cache.read().pools.named(name).map(|pool| NodePool::clone(pool))
        else {
            return Ok(());
        };
        pool.status = Some(status);
        let pools = Api::<NodePool>::all(self.kube.clone());
        if let Reply::Done(pool) =
            classify(pools.replace_status(name, &PostParams::default(), &pool).await)?
        {
            self.cache.update(|state| state.pools.wrote(&pool.metadata, pool.clone()));
        }
        Ok(())
    }
}
