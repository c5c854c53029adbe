//! The subnets and security groups of a class.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::nodeclass::{EC2NodeClassSpec, SecurityGroup, SecurityGroupSelectorTerm, Subnet};

use super::{Lookup, Problem, shown, term_filters, wrong};
use crate::Cloud;
use crate::api::PAGE;

pub(super) struct Network {
    pub subnets: Lookup<Vec<Subnet>>,
    pub groups: Lookup<Vec<SecurityGroup>>,
}

impl Cloud {
    pub(super) async fn network(&self, spec: &EC2NodeClassSpec) -> Network {
        let subnets = self.subnets(spec).await;
        let groups = match &subnets {
            _ if spec.launch_template.is_some() => Ok(Vec::new()),
            // Without the VPC, groups of the same name in other VPCs would replace a good finding.
            Err(problem @ Problem::Call(_)) => Err(problem.clone()),
            Err(Problem::Wrong { .. }) => self.groups(spec, None).await,
            Ok((_, vpc)) => self.groups(spec, vpc.clone()).await,
        };
        Network { subnets: subnets.map(|(subnets, _)| subnets), groups }
    }

    /// The subnets, by zone, and their VPC.
    async fn subnets(&self, spec: &EC2NodeClassSpec) -> Lookup<(Vec<Subnet>, Option<String>)> {
        let api = self.api();
        let (mut found, mut vpcs) = (BTreeMap::new(), BTreeSet::new());
        for term in &spec.subnet_selector_terms {
            let filters =
                term_filters(&term.tags, &[("subnet-id", &term.id), ("tag:Name", &term.name)]);
            let request = api.ec2.describe_subnets().set_filters(Some(filters)).max_results(PAGE);
            let send = |token| request.clone().set_next_token(token).send();
            for subnet in api
                .list("ec2:DescribeSubnets", send, |page| (page.subnets, page.next_token))
                .await?
            {
                let (Some(id), Some(zone)) = (subnet.subnet_id, subnet.availability_zone) else {
                    continue;
                };
                self.memory()
                    .subnets
                    .observe(&id, subnet.available_ip_address_count.unwrap_or_default());
                vpcs.extend(subnet.vpc_id);
                let zone_id = subnet.availability_zone_id.unwrap_or_default();
                found.insert((zone.clone(), id.clone()), Subnet { id, zone, zone_id });
            }
        }
        if found.is_empty() {
            let terms = shown(&spec.subnet_selector_terms);
            return wrong(
                "NoSubnets",
                format!(
                    "no subnet in {} matches subnetSelectorTerms {terms}; tag the subnets, or correct the terms",
                    api.region
                ),
            );
        }
        if vpcs.len() > 1 {
            return wrong(
                "SeveralVPCs",
                format!(
                    "subnetSelectorTerms match subnets in the VPCs {}; narrow them to the cluster's",
                    shown(&vpcs)
                ),
            );
        }
        Ok((found.into_values().collect(), vpcs.pop_first()))
    }

    async fn groups(
        &self,
        spec: &EC2NodeClassSpec,
        vpc: Option<String>,
    ) -> Lookup<Vec<SecurityGroup>> {
        let api = self.api();
        let cluster_tag = format!("kubernetes.io/cluster/{}", self.cluster_name());
        let default = [SecurityGroupSelectorTerm {
            tags: [(cluster_tag.clone(), String::new())].into(),
            ..Default::default()
        }];
        let terms = &spec.security_group_selector_terms;
        let mut found = BTreeMap::new();
        for term in if terms.is_empty() { &default } else { terms.as_slice() } {
            let filters = term_filters(
                &term.tags,
                &[("group-id", &term.id), ("group-name", &term.name), ("vpc-id", &vpc)],
            );
            let request =
                api.ec2.describe_security_groups().set_filters(Some(filters)).max_results(PAGE);
            let send = |token| request.clone().set_next_token(token).send();
            let groups = api
                .list("ec2:DescribeSecurityGroups", send, |page| {
                    (page.security_groups, page.next_token)
                })
                .await?;
            found.extend(
                groups.into_iter().filter_map(|group| {
                    Some((group.group_id?, group.group_name.unwrap_or_default()))
                }),
            );
        }
        if found.is_empty() {
            let place = vpc.as_ref().unwrap_or(&api.region);
            return wrong(
                "NoSecurityGroups",
                match terms.is_empty() {
                    true => format!(
                        "no security group in {place} is tagged {cluster_tag}; tag one, or add securityGroupSelectorTerms"
                    ),
                    false => format!(
                        "no security group in {place} matches securityGroupSelectorTerms {}; tag the groups, or correct the terms",
                        shown(terms)
                    ),
                },
            );
        }
        Ok(found.into_iter().map(|(id, name)| SecurityGroup { id, name }).collect())
    }
}
