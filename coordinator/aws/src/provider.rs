//! AWS behind the cloud boundary.

use std::collections::BTreeMap;

use async_trait::async_trait;
use drover_api::rollout::ProvenClass;
use drover_cloud::catalog::Catalog;
use drover_cloud::class::NodeClass;
use drover_cloud::outage::Scope;
use drover_cloud::provider::{
    Change, CloudProvider, Error, Failure, Identity, Instance, LaunchRequest, LaunchResult,
    LaunchSpec, Notices, Status,
};
use jiff::Timestamp;

use crate::Cloud;
use crate::failure::misconfigured;

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        let text = error.to_string();
        match error {
            // A refusal to read the instance says nothing of the change.
            crate::Error::Refused { action, .. } if action.contains(":Describe") => {
                Self::Failed(text)
            }
            crate::Error::Refused { code, .. } if code == "InsufficientInstanceCapacity" => {
                Self::NoCapacity(text)
            }
            crate::Error::Refused { .. } => Self::Refused(text),
            _ => Self::Failed(text),
        }
    }
}

#[async_trait]
impl CloudProvider for Cloud {
    async fn catalog(&self) -> Result<Catalog, Error> {
        Ok(self.catalog().await?)
    }

    async fn shifted_zones(&self) -> Result<BTreeMap<String, Timestamp>, Error> {
        Ok(self.shifted_zones().await?)
    }

    async fn committed_rates(&self, id: &str) -> Result<BTreeMap<String, f64>, Error> {
        Ok(crate::commitments::rates(self.api(), id).await?)
    }

    async fn resolve(&self, class: &NodeClass, now: Timestamp) -> serde_json::Value {
        let Some(class) = drover_ec2::resource(class) else { return serde_json::Value::Null };
        serde_json::json!(self.resolve_class(class, now).await)
    }

    async fn maintain(
        &self,
        in_use: &[&LaunchRequest],
        classes: &[ProvenClass],
        now: Timestamp,
    ) -> Result<(), Error> {
        let refreshed = self.refresh_cluster().await;
        let swept = self.sweep_launch_templates(in_use.to_vec(), now).await;
        let wanted: Vec<_> =
            classes.iter().filter_map(|it| it.status.instance_profile.as_deref()).collect();
        // A cluster may have no route to IAM, and then has no profile of drover's either.
        if let Err(error) = self.sweep_profiles(&wanted, now).await {
            tracing::debug!(%error, "unused instance profiles are left");
        }
        Ok(swept.and(refreshed)?)
    }

    async fn console(&self, id: &str) -> Result<String, Error> {
        Ok(self.console(id).await?)
    }

    fn launch_allowance(&self) -> u32 {
        self.launch_allowance()
    }

    async fn prepare(&self, spec: &LaunchSpec<'_>) -> Result<LaunchRequest, Failure> {
        let LaunchSpec {
            class,
            pool,
            labels,
            taints,
            capacity_type,
            offerings,
            count,
            all_or_nothing,
            token,
            agent,
            warm,
        } = *spec;
        let scope = Scope::Class(class.name.clone());
        let class = drover_ec2::resource(class)
            .ok_or_else(|| misconfigured("WrongKind", "it is no EC2NodeClass", scope))?;
        self.prepare_launch(&LaunchSpec {
            class,
            pool,
            labels,
            taints,
            capacity_type,
            offerings,
            count,
            all_or_nothing,
            token,
            agent,
            warm,
        })
        .await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<LaunchResult, Error> {
        Ok(self.create_fleet(request).await?)
    }

    async fn list(&self, ids: Option<&[String]>) -> Result<Vec<Instance>, Error> {
        let Some(ids) = ids else { return Ok(self.instances().await?) };
        let listed = self.describe_ids(ids.iter().map(String::as_str)).await?;
        Ok(listed.into_iter().filter(|it| it.managed).map(|it| it.instance).collect())
    }

    async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error> {
        Ok(self.statuses(ids).await?)
    }

    async fn identify(&self, id: &str) -> Result<Option<Identity>, Error> {
        Ok(self.identify(id).await?)
    }

    async fn notices(&self, id: &str) -> Result<Notices, Error> {
        Ok(self.notices(id).await?)
    }

    async fn change(&self, change: Change, ids: &[String]) -> Vec<(String, Result<(), Error>)> {
        let outcomes = self.change(change, ids).await.into_iter();
        outcomes.map(|(id, outcome)| (id, outcome.map_err(Error::from))).collect()
    }
}
