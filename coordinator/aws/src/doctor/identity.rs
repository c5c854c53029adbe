//! The nodes' way into the cluster, and the role that EC2 launches spot instances with.

use aws_sdk_eks::types::AuthenticationMode;
use drover_api::CapacityType;
use drover_cloud::doctor::Finding;

use super::{Findings, Installation, buys};
use crate::Cloud;

const SPOT_ROLE: &str = "AWSServiceRoleForEC2Spot";

impl Cloud {
    pub(super) async fn check_access(&self, it: &Installation) -> Findings {
        let Some(cluster) = self.eks_cluster().await? else {
            return Ok(vec![Finding::skipped("EKS is not asked about this cluster")]);
        };
        let mode = cluster
            .access_config
            .and_then(|it| it.authentication_mode)
            .unwrap_or(AuthenticationMode::ConfigMap);
        let (api, cluster, mut findings) = (self.api(), self.cluster_name(), Vec::new());
        for class in it.ready_classes() {
            let Some(profile) = &class.status.instance_profile else { continue };
            let wanted =
                if class.object.spec.family().is_windows() { "EC2_WINDOWS" } else { "EC2_LINUX" };
            for role in self.get_profile(profile).await?.into_iter().flat_map(|it| it.roles) {
                let (name, arn) = (role.role_name(), role.arn());
                let create = format!(
                    "aws eks create-access-entry --cluster-name {cluster} --principal-arn {arn} --type {wanted}"
                );
                let request =
                    api.eks.describe_access_entry().cluster_name(cluster).principal_arn(arn);
                let kind = match mode {
                    AuthenticationMode::ConfigMap => None,
                    _ => match api.call("eks:DescribeAccessEntry", request.send()).await {
                        Err(error) if error.code() == Some("ResourceNotFoundException") => None,
                        reply => reply?.access_entry.and_then(|it| it.r#type),
                    },
                };
                findings.push(match kind {
                    Some(kind) if kind == wanted => Finding::passed(format!("role {name} has an entry of type {kind}")),
                    Some(kind) => Finding::failed(
                        format!("role {name} has an entry of type {kind}, and class {} needs {wanted}", class.name),
                        format!("use another role, or delete the entry and run: {create}"),
                    ),
                    None if mode != AuthenticationMode::Api && is_mapped(&it.mapped_roles, name) => Finding::passed(format!("role {name} is in aws-auth")),
                    None if mode == AuthenticationMode::ConfigMap => Finding::failed(
                        format!("role {name} is not in aws-auth, so its nodes cannot join"),
                        format!("aws eks update-cluster-config --name {cluster} --access-config authenticationMode=API_AND_CONFIG_MAP, and then: {create}"),
                    ),
                    None => Finding::failed(format!("role {name} has no access entry, so its nodes cannot join"), create),
                });
            }
        }
        Ok(findings)
    }

    pub(super) async fn check_spot_role(&self, it: &Installation) -> Findings {
        if !it.pools.is_empty() && !it.pools.iter().any(|it| buys(it, CapacityType::Spot)) {
            return Ok(Vec::new());
        }
        let api = self.api();
        Ok(vec![
            match api.call("iam:GetRole", api.iam.get_role().role_name(SPOT_ROLE).send()).await {
                Err(error) if error.code() == Some("NoSuchEntity") => Finding::failed(
                    format!("the account has no {SPOT_ROLE}, so no spot instance can be launched"),
                    "aws iam create-service-linked-role --aws-service-name spot.amazonaws.com",
                ),
                reply => reply.map(|_| Finding::passed(format!("the account has {SPOT_ROLE}")))?,
            },
        ])
    }
}

/// aws-auth names a role without its path.
fn is_mapped(map_roles: &str, role: &str) -> bool {
    let lines = map_roles.lines().filter_map(|it| it.split('#').next());
    let mut words =
        lines.flat_map(|line| line.split(|it: char| it.is_whitespace() || "\"',{}".contains(it)));
    words.any(|it| it.ends_with(&format!(":role/{role}")))
}
