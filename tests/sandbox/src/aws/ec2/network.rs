//! The VPC: a subnet in each zone, security groups and placement groups.
//!
//! There are also a public subnet and a default group that are not the cluster's, so that a
//! selector which matches too much shows. As in a real account, a load balancer's group has the
//! cluster's tag.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::select::{Ids, Listing};
use crate::aws::account::Account;
use crate::aws::wire::{Reply, new_id, tag_set};
use crate::aws::{ACCOUNT, CLUSTER, Mistake, State, Tags, ZONES, zone_id};

/// A /16 less the five addresses that AWS keeps.
const ADDRESSES: usize = 65_531;

pub(in crate::aws) struct Network {
    pub(in crate::aws) vpc_id: String,
    pub(super) subnets: Vec<Subnet>,
    pub(super) groups: Vec<Group>,
    placement_groups: Vec<(String, &'static str)>,
}

pub(super) struct Subnet {
    pub(super) id: String,
    pub(super) zone: &'static str,
    /// Its block is 127.OCTET.0.0/16: even an address that nobody should dial is on loopback.
    octet: u8,
    tags: Tags,
}

pub(super) struct Group {
    pub(super) id: String,
    name: &'static str,
    tags: Tags,
}

impl Network {
    pub(in crate::aws) fn new() -> Self {
        let named = |name: &str| Tags::from([("Name".to_owned(), name.to_owned())]);
        let of_cluster = |name: &str| {
            let mut tags = named(name);
            tags.insert(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into());
            tags.extend(
                ["drover.dev/discovery", "karpenter.sh/discovery"]
                    .map(|key| (key.into(), CLUSTER.into())),
            );
            tags
        };
        let subnet = |zone, octet, tags| Subnet { id: new_id("subnet"), zone, octet, tags };
        let private = ZONES
            .into_iter()
            .zip(1..)
            .map(|(zone, octet)| subnet(zone, octet, of_cluster(&format!("private-{zone}"))));
        Self {
            vpc_id: new_id("vpc"),
            subnets: private.chain([subnet(ZONES[0], 10, named("public"))]).collect(),
            groups: vec![
                Group { id: new_id("sg"), name: "nodes", tags: of_cluster("nodes") },
                Group { id: new_id("sg"), name: "default", tags: Tags::new() },
                Group {
                    id: new_id("sg"),
                    name: "k8s-elb-a1b2c3",
                    tags: [(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into())].into(),
                },
            ],
            placement_groups: ["cluster", "partition", "spread"]
                .map(|strategy| (new_id("pg"), strategy))
                .into(),
        }
    }

    pub(in crate::aws) fn cluster_security_group(&self) -> Option<&str> {
        self.groups.first().map(|group| group.id.as_str())
    }

    pub(super) fn is_cluster_placement_group(&self, id: &str) -> bool {
        self.placement_groups.iter().any(|(own, strategy)| own == id && *strategy == "cluster")
    }
}

impl Subnet {
    /// The address of the account's `n`th instance.
    pub(super) fn address(&self, n: usize) -> Ipv4Addr {
        let [high, low] = ((n % ADDRESSES) as u16 + 4).to_be_bytes();
        Ipv4Addr::new(127, self.octet, high, low)
    }

    fn free_addresses(&self, account: &Account) -> usize {
        let used = account
            .instances
            .iter()
            .filter(|it| it.subnet_id == self.id && it.state != State::Terminated);
        if account.faults.full_zones.contains(self.zone) {
            0
        } else {
            ADDRESSES.saturating_sub(used.count())
        }
    }
}

pub(super) fn describe_subnets(account: &Account, params: &Value) -> Reply {
    const SUBNETS: Listing = Listing {
        set: "subnetSet",
        page: 1000,
        filters: &[
            ("subnet-id", "/subnetId"),
            ("vpc-id", "/vpcId"),
            ("availability-zone", "/availabilityZone"),
            ("state", "/state"),
        ],
        ids: Some(Ids {
            parameter: "SubnetId",
            field: "subnetId",
            missing: "InvalidSubnetID.NotFound",
        }),
    };
    SUBNETS.page(params, &account.network.subnets, |subnet| {
        Some(json!({
            "subnetId": subnet.id,
            "vpcId": account.network.vpc_id,
            "ownerId": ACCOUNT,
            "state": "available",
            "cidrBlock": format!("127.{}.0.0/16", subnet.octet),
            "availabilityZone": subnet.zone,
            "availabilityZoneId": zone_id(subnet.zone),
            "availableIpAddressCount": subnet.free_addresses(account),
            "tagSet": tag_set(&subnet.tags),
        }))
    })
}

pub(super) fn describe_security_groups(account: &Account, params: &Value) -> Reply {
    const GROUPS: Listing = Listing {
        set: "securityGroupInfo",
        page: 1000,
        filters: &[("group-id", "/groupId"), ("group-name", "/groupName"), ("vpc-id", "/vpcId")],
        ids: Some(Ids { parameter: "GroupId", field: "groupId", missing: "InvalidGroup.NotFound" }),
    };
    let protocol =
        match (account.has(Mistake::AgentsPortClosed), account.has(Mistake::ApiServerClosed)) {
            (false, false) => "-1",
            (true, false) => "tcp",
            (false, true) => "udp",
            (true, true) => "icmp",
        };
    let port = |number: u16| (protocol != "-1").then_some(number);
    GROUPS.page(params, &account.network.groups, |group| {
        Some(json!({
            "groupId": group.id,
            "groupName": group.name,
            "ipPermissions": [{"ipProtocol": protocol, "fromPort": port(0), "toPort": port(u16::MAX), "groups": [{"groupId": group.id}]}],
            "ipPermissionsEgress": [{"ipProtocol": "-1", "ipRanges": [{"cidrIp": "0.0.0.0/0"}]}],
            "vpcId": account.network.vpc_id,
            "ownerId": ACCOUNT,
            "tagSet": tag_set(&group.tags),
        }))
    })
}

/// There is one group of each strategy, named after it.
pub(super) fn describe_placement_groups(account: &Account, params: &Value) -> Reply {
    const GROUPS: Listing = Listing {
        set: "placementGroupSet",
        page: 1000,
        filters: &[("group-name", "/groupName"), ("state", "/state")],
        ids: Some(Ids {
            parameter: "GroupId",
            field: "groupId",
            missing: "InvalidPlacementGroup.Unknown",
        }),
    };
    GROUPS.page(params, &account.network.placement_groups, |(id, strategy)| {
        Some(json!({"groupId": id, "groupName": strategy, "strategy": strategy, "state": "available"}))
    })
}
