//! The subnets and security groups of a class.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types as ec2;
use drover_api::nodeclass::{EC2NodeClassSpec, SecurityGroup, SecurityGroupSelectorTerm, Subnet};

use super::{Lookup, Problem, shown, term_filters, wrong};
use crate::api::{PAGE, tag};
use crate::{Cloud, Error};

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
                found.insert(
                    (zone.clone(), id.clone()),
                    Subnet {
                        id,
                        zone,
                        zone_id,
                        public_ipv4: subnet.map_public_ip_on_launch == Some(true),
                    },
                );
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
        let terms = &spec.security_group_selector_terms;
        if terms.is_empty() {
            return self.default_group(&vpc).await;
        }
        let mut found = BTreeMap::new();
        for term in terms {
            let groups = self.describe_groups(term, &vpc).await?;
            found.extend(groups.iter().filter_map(read_group).map(|it| (it.id.clone(), it)));
        }
        if found.is_empty() {
            let (place, terms) = (vpc.as_ref().unwrap_or(&self.api().region), shown(terms));
            return wrong(
                "NoSecurityGroups",
                format!(
                    "no security group in {place} matches securityGroupSelectorTerms {terms}; tag the groups, or correct the terms"
                ),
            );
        }
        Ok(found.into_values().collect())
    }

    /// Always one group. Load balancers' groups carry the cluster's tag too, and both of AWS's
    /// load balancer controllers fail on an instance that has two groups with it.
    async fn default_group(&self, vpc: &Option<String>) -> Lookup<Vec<SecurityGroup>> {
        let id = self.memory().facts.security_group.clone();
        let cluster_tag = format!("kubernetes.io/cluster/{}", self.cluster_name());
        let sought = id.clone().unwrap_or_else(|| format!("tagged {cluster_tag}"));
        let tags = id.is_none().then_some((cluster_tag, String::new())).into_iter().collect();
        let term = SecurityGroupSelectorTerm { id, tags, ..Default::default() };
        let mut groups = self.describe_groups(&term, vpc).await?;
        groups.retain(|it| !it.group_name().is_some_and(|name| name.starts_with("k8s-elb-")));
        let is_of_eks = |it: &ec2::SecurityGroup| tag(it.tags(), "aws:eks:cluster-name").is_some();
        if groups.iter().any(is_of_eks) {
            groups.retain(is_of_eks);
        }
        let groups: Vec<_> = groups.iter().filter_map(read_group).collect();
        let place = vpc.as_ref().unwrap_or(&self.api().region);
        match groups.len() {
            1 => Ok(groups),
            0 => wrong(
                "NoSecurityGroups",
                format!("{place} has no security group {sought}; add securityGroupSelectorTerms"),
            ),
            count => wrong(
                "SeveralSecurityGroups",
                format!(
                    "{count} security groups in {place} are {sought}; add securityGroupSelectorTerms for the nodes' own"
                ),
            ),
        }
    }

    async fn describe_groups(
        &self,
        term: &SecurityGroupSelectorTerm,
        vpc: &Option<String>,
    ) -> Result<Vec<ec2::SecurityGroup>, Error> {
        let api = self.api();
        let fields = [("group-id", &term.id), ("group-name", &term.name), ("vpc-id", vpc)];
        let filters = Some(term_filters(&term.tags, &fields));
        let request = api.ec2.describe_security_groups().set_filters(filters).max_results(PAGE);
        let send = |token| request.clone().set_next_token(token).send();
        api.list("ec2:DescribeSecurityGroups", send, |page| (page.security_groups, page.next_token))
            .await
    }
}

fn read_group(group: &ec2::SecurityGroup) -> Option<SecurityGroup> {
    let name = group.group_name().unwrap_or_default().to_owned();
    Some(SecurityGroup { id: group.group_id()?.to_owned(), name })
}
