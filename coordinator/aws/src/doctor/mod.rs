//! Looks in AWS for what would keep nodes from launching, joining or hearing of interruptions.
//!
//! It launches nothing. All that it makes is a launch template, for the dry runs.

mod identity;
mod keys;
mod network;
mod permissions;
mod queue;
mod quotas;

use std::time::Duration;

use drover_api::nodeclass::EC2NodeClassStatus;
use drover_api::{CapacityType, EC2NodeClass, NodePool, labels};
use drover_cloud::catalog::{InstanceType, describes_type};
use drover_cloud::doctor::{Check, Finding};
use drover_cloud::provider::AgentSettings;

use crate::{Cloud, Error};

/// Inside the minute that the command line waits.
const CHECK_TIMEOUT: Duration = Duration::from_secs(45);
const UPDATE_STACK: &str = "update drover's CloudFormation stack or Terraform module";

/// What the checks need to know of the cluster.
#[derive(Debug, Default)]
pub struct Installation {
    pub classes: Vec<EC2NodeClass>,
    pub pools: Vec<NodePool>,
    pub agent: AgentSettings,
    /// The instance that runs this coordinator and the UDP port that it listens on, if agents
    /// reach it with no load balancer in between.
    pub agent_endpoint: Option<(String, u16)>,
    /// `mapRoles` of the ConfigMap aws-auth.
    pub mapped_roles: String,
}

type Findings = Result<Vec<Finding>, Error>;

/// A class that is Ready.
struct Class<'a> {
    name: &'a str,
    object: &'a EC2NodeClass,
    status: &'a EC2NodeClassStatus,
}

impl Installation {
    fn ready_classes(&self) -> impl Iterator<Item = Class<'_>> {
        self.classes.iter().filter_map(|object| {
            let status = object.status.as_ref().filter(|it| it.is_ready())?;
            Some(Class { name: object.metadata.name.as_deref()?, object, status })
        })
    }
}

fn buys(pool: &NodePool, capacity_type: CapacityType) -> bool {
    let mut needs =
        pool.spec.template.spec.requirements.iter().filter(|it| it.key == labels::CAPACITY_TYPE);
    needs.all(|it| it.admits(Some(capacity_type.as_str())))
}

fn allows(pool: &NodePool, kind: &InstanceType) -> bool {
    let mut needs =
        pool.spec.template.spec.requirements.iter().filter(|it| describes_type(&it.key));
    needs.all(|it| it.admits(kind.label(&it.key).as_deref()))
}

impl Cloud {
    pub async fn doctor(&self, it: &Installation) -> Vec<Check> {
        <[Check; 8]>::from(tokio::join!(
            check("permissions", self.check_permissions(it)),
            check("access entry", self.check_access(it)),
            check("subnets", self.check_subnets(it)),
            check("security groups", self.check_security_groups(it)),
            check("spot role", self.check_spot_role(it)),
            check("disk key", self.check_keys(it)),
            check("queue", self.check_queue(it)),
            check("quotas", self.check_quotas(it)),
        ))
        .into()
    }

    /// `None` for a cluster that was described by flags.
    async fn eks_cluster(&self) -> Result<Option<aws_sdk_eks::types::Cluster>, Error> {
        if self.memory().facts.security_group.is_none() {
            return Ok(None);
        }
        let api = self.api();
        Ok(api
            .call(
                "eks:DescribeCluster",
                api.eks.describe_cluster().name(self.cluster_name()).send(),
            )
            .await?
            .cluster)
    }
}

async fn check(name: &str, findings: impl Future<Output = Findings>) -> Check {
    let unchecked = |why: &dyn std::fmt::Display, fix| {
        vec![Finding::warning(format!("not checked: {why}"), fix)]
    };
    let again = "check the coordinator's route to that service, and run this again";
    Check::new(
        name,
        match tokio::time::timeout(CHECK_TIMEOUT, Box::pin(findings)).await {
            Ok(Ok(findings)) if findings.is_empty() => {
                vec![Finding::skipped("no pool or class that is Ready needs it")]
            }
            Ok(Ok(findings)) => findings,
            Ok(Err(error @ Error::Refused { .. })) => unchecked(&error, UPDATE_STACK),
            Ok(Err(error)) => unchecked(&error, again),
            Err(_) => unchecked(&"AWS did not answer", again),
        },
    )
}
