//! Room in the subnets, and the security groups between nodes, the API server and the coordinator.
//! Routes and network ACLs are not looked at.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{IpPermission, SecurityGroup, Subnet};
use drover_cloud::doctor::Finding;
use ipnet::IpNet;

use super::{Class, Findings, Installation};
use crate::api::{PAGE, filter};
use crate::fleet::ADDRESSES_PER_NODE;
use crate::{Cloud, Error};

/// A zone with room for fewer is worth a warning.
const FEW_NODES: i32 = 5;

/// Something that nodes must reach.
struct Destination {
    name: &'static str,
    groups: Vec<String>,
    /// The name, and the number by which a rule may also give it.
    protocol: [&'static str; 2],
    port: u16,
}

impl Cloud {
    pub(super) async fn check_subnets(&self, it: &Installation) -> Findings {
        let vpc = self.eks_cluster().await?.and_then(|it| it.resources_vpc_config?.vpc_id);
        let mut findings = Vec::new();
        for class in it.ready_classes() {
            findings.extend(judge_subnets(
                class.name,
                &self.subnets_of(&class).await?,
                vpc.as_deref(),
            ));
        }
        Ok(findings)
    }

    pub(super) async fn check_security_groups(&self, it: &Installation) -> Findings {
        let (mut findings, mut api_server, mut coordinator) = (Vec::new(), None, None);
        // A public endpoint has no security group.
        if let Some(vpc) = self
            .eks_cluster()
            .await?
            .and_then(|it| it.resources_vpc_config)
            .filter(|it| it.endpoint_private_access)
        {
            let groups = vpc
                .cluster_security_group_id
                .into_iter()
                .chain(vpc.security_group_ids.unwrap_or_default())
                .collect();
            api_server = Some(Destination {
                name: "the API server",
                groups,
                protocol: ["tcp", "6"],
                port: 443,
            });
        }
        if let Some((instance, port)) = &it.agent_endpoint
            && let Some(listed) = self.describe_ids([instance.as_str()]).await?.pop()
        {
            coordinator = Some(Destination {
                name: "the coordinator",
                groups: listed.security_groups,
                protocol: ["udp", "17"],
                port: *port,
            });
        } else {
            findings.push(Finding::skipped(
                "the agents' port is checked only where they dial the cluster IP of a pod on EC2",
            ));
        }
        for class in it.ready_classes() {
            let own: Vec<_> = class.status.security_groups.iter().map(|it| it.id.clone()).collect();
            if own.is_empty() {
                findings.push(Finding::skipped(format!(
                    "class {} has the groups of its launchTemplate",
                    class.name
                )));
                continue;
            }
            let (spec, subnets, groups) = (
                &class.object.spec,
                self.subnets_of(&class).await?,
                self.groups_by_id(&own).await?,
            );
            let has_agent = spec.has_agent() || spec.agent_from_image().is_some();
            for destination in api_server.iter().chain(coordinator.iter().filter(|_| has_agent)) {
                findings.push(destination.judge(
                    class.name,
                    &groups,
                    &subnets,
                    &self.groups_by_id(&destination.groups).await?,
                ));
            }
            if let Some(coordinator) = &coordinator {
                findings.extend(judge_dns(
                    class.name,
                    &groups,
                    &subnets,
                    &self.groups_by_id(&coordinator.groups).await?,
                ));
            }
        }
        Ok(findings)
    }

    async fn subnets_of(&self, class: &Class<'_>) -> Result<Vec<Subnet>, Error> {
        let api = self.api();
        let request = api
            .ec2
            .describe_subnets()
            .filters(filter("subnet-id", class.status.subnets.iter().map(|it| &it.id)))
            .max_results(PAGE);
        api.list(
            "ec2:DescribeSubnets",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.subnets, page.next_token),
        )
        .await
    }

    async fn groups_by_id(&self, ids: &[String]) -> Result<Vec<SecurityGroup>, Error> {
        let api = self.api();
        let request =
            api.ec2.describe_security_groups().filters(filter("group-id", ids)).max_results(PAGE);
        api.list(
            "ec2:DescribeSecurityGroups",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.security_groups, page.next_token),
        )
        .await
    }
}

fn judge_subnets(class: &str, subnets: &[Subnet], vpc: Option<&str>) -> Vec<Finding> {
    if let Some((own, vpc)) =
        subnets.first().and_then(Subnet::vpc_id).zip(vpc).filter(|it| it.0 != it.1)
    {
        return vec![Finding::warning(
            format!("class {class} has subnets of {own}, and the cluster is in {vpc}"),
            "unless the two are connected, correct subnetSelectorTerms",
        )];
    }
    let mut free = BTreeMap::new();
    for subnet in subnets.iter().filter(|it| it.ipv6_native != Some(true)) {
        *free.entry(subnet.availability_zone().unwrap_or_default()).or_insert(0) +=
            subnet.available_ip_address_count.unwrap_or_default();
    }
    let fix = "add a subnet in that zone, and have subnetSelectorTerms match it";
    let are_all_full = free.values().all(|it| *it < ADDRESSES_PER_NODE);
    let short = free.iter().filter(|it| *it.1 < FEW_NODES * ADDRESSES_PER_NODE).map(|(zone, free)| {
        let message = format!("class {class} has {free} free addresses in {zone}, and a node takes about {ADDRESSES_PER_NODE}");
        if are_all_full { Finding::failed(message, fix) } else { Finding::warning(message, fix) }
    });
    let short: Vec<_> = short.collect();
    if !short.is_empty() {
        return short;
    }
    let each: Vec<_> = free.iter().map(|(zone, free)| format!("{free} in {zone}")).collect();
    vec![Finding::passed(format!("class {class} has free addresses: {}", each.join(", ")))]
}

/// CoreDNS usually runs beside the coordinator. terraform-aws-eks closes those nodes to the group
/// that a class gets by default.
fn judge_dns(
    class: &str,
    from: &[SecurityGroup],
    subnets: &[Subnet],
    to: &[SecurityGroup],
) -> Option<Finding> {
    let dns = Destination {
        name: "the coordinator's node",
        groups: Vec::new(),
        protocol: ["udp", "17"],
        port: 53,
    };
    let Finding { message, fix, .. } = dns.judge(class, from, subnets, to);
    Some(Finding::warning(
        format!("{message}, so their pods may have no DNS"),
        format!("have securityGroupSelectorTerms select that node's group, or: {}", fix?),
    ))
}

impl Destination {
    fn judge(
        &self,
        class: &str,
        from: &[SecurityGroup],
        subnets: &[Subnet],
        to: &[SecurityGroup],
    ) -> Finding {
        let Self { name, protocol: [protocol, _], port, .. } = self;
        let first = |groups: &[SecurityGroup]| {
            groups.first().and_then(|it| it.group_id.clone()).unwrap_or_default()
        };
        let way = format!("{name} on {} port {port}", protocol.to_uppercase());
        let rule = |direction: &str, group: String, other: String| {
            format!(
                "aws ec2 authorize-security-group-{direction} --group-id {group} --protocol {protocol} --port {port} --source-group {other}"
            )
        };
        if !self.is_let_through(to.iter().flat_map(SecurityGroup::ip_permissions), from, subnets) {
            Finding::failed(
                format!("nodes of class {class} are not let in to {way}"),
                rule("ingress", first(to), first(from)),
            )
        } else if !self.is_let_through(
            from.iter().flat_map(SecurityGroup::ip_permissions_egress),
            to,
            &[],
        ) {
            Finding::failed(
                format!("nodes of class {class} are not let out to {way}"),
                rule("egress", first(from), first(to)),
            )
        } else {
            Finding::passed(format!("nodes of class {class} may reach {way}"))
        }
    }

    /// Whether the rules admit a peer with these groups, in any of these subnets. A prefix list is
    /// taken to hold it, and so is any range where its subnets are not known.
    fn is_let_through<'a>(
        &self,
        rules: impl Iterator<Item = &'a IpPermission>,
        groups: &[SecurityGroup],
        subnets: &[Subnet],
    ) -> bool {
        let rules: Vec<_> = rules
            .filter(|it| match it.ip_protocol() {
                Some("-1") => true,
                own => {
                    own.is_some_and(|it| self.protocol.contains(&it))
                        && (it.from_port..=it.to_port).contains(&Some(self.port.into()))
                }
            })
            .collect();
        let names_it = |rule: &&IpPermission| {
            !rule.prefix_list_ids().is_empty()
                || rule
                    .user_id_group_pairs()
                    .iter()
                    .any(|pair| groups.iter().any(|it| it.group_id == pair.group_id))
        };
        let ranges = rules.iter().flat_map(|rule| {
            rule.ip_ranges()
                .iter()
                .filter_map(|it| it.cidr_ip())
                .chain(rule.ipv6_ranges().iter().filter_map(|it| it.cidr_ipv6()))
        });
        let ranges: Vec<IpNet> = ranges.filter_map(|it| it.parse().ok()).collect();
        let is_covered = |subnet: &Subnet| {
            let blocks = subnet
                .ipv6_cidr_block_association_set()
                .iter()
                .filter_map(|it| it.ipv6_cidr_block())
                .chain(subnet.cidr_block());
            blocks
                .filter_map(|it| it.parse::<IpNet>().ok())
                .any(|block| ranges.iter().any(|it| it.contains(&block)))
        };
        rules.iter().any(names_it) || (!ranges.is_empty() && subnets.iter().all(is_covered))
    }
}
