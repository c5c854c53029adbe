//! `EC2NodeClass`: how the instances of a pool are built and where they run.
//!
//! Fields that Karpenter's kind of the same name has keep its names and meanings. The schema
//! declares no defaults, so a stored class holds only what its author wrote.

mod faults;
mod hardware;
mod host_faults;
mod image;
mod kubelet;
mod kubelet_fields;
mod node;
mod per_type;
mod selectors;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labels;

pub use faults::ClassFault;
pub use hardware::{
    BlockDevice, BlockDeviceMapping, ConnectionTracking, CpuOptions, EnclaveOptions, HttpTokens,
    InstanceStorePolicy, InterfaceType, MetadataOptions, NetworkInterface, Switch, VolumeType,
};
pub use image::{AmiAlias, AmiFamily, AmiSelectorTerm};
pub use kubelet::Kubelet;
pub use kubelet_fields::PASSED_THROUGH;
pub use node::{Agent, AgentPackage, AgentPackages, Containerd, File, Hook, NodeSettings};
pub use per_type::{PerType, TypeFacts};
pub use selectors::{
    CapacityReservationSelectorTerm, InstanceMatchCriteria, PlacementGroupSelector,
    SecurityGroupSelectorTerm, SubnetSelectorTerm,
};
pub use status::{
    Ami, CapacityReservation, EC2NodeClassStatus, LaunchTemplate, PlacementGroup, SecurityGroup,
    Subnet, condition,
};

/// How the instances of a pool are built and where they run.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "EC2NodeClass",
    plural = "ec2nodeclasses",
    shortname = "dec2nc",
    category = "drover",
    status = "EC2NodeClassStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "How the instances of a pool are built and where they run.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".status.amis[0].id"}"#,
    printcolumn = r#"{"name":"Profile","type":"string","jsonPath":".status.instanceProfile","priority":1}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(has(self.role) && has(self.instanceProfile))",
        "message": "set role or instanceProfile, not both"
    },
    {
        "rule": "has(self.launchTemplate) || (has(self.amiSelectorTerms) && size(self.amiSelectorTerms) > 0)",
        "message": "add amiSelectorTerms, such as [{alias: al2023@latest}], or name a launchTemplate"
    },
    {
        "rule": "has(self.launchTemplate) || has(self.amiFamily) || !has(self.amiSelectorTerms) || self.amiSelectorTerms.all(t, has(t.alias))",
        "message": "set amiFamily: without an alias, drover cannot tell what user data the image needs"
    },
    {
        "rule": "!has(self.amiSelectorTerms) || size(self.amiSelectorTerms) <= 1 || !self.amiSelectorTerms.exists(t, has(t.alias))",
        "message": "an alias must be the only term of amiSelectorTerms"
    },
    {
        "rule": "!has(self.blockDeviceMappings) || self.blockDeviceMappings.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1",
        "message": "only one of blockDeviceMappings may be the rootVolume"
    }
]))]
pub struct EC2NodeClassSpec {
    /// The subnets to launch in. A subnet is selected when any term matches it. In each zone, the
    /// one with the most free addresses is used.
    #[schemars(length(min = 1, max = 30))]
    pub subnet_selector_terms: Vec<SubnetSelectorTerm>,
    /// The security groups to attach: every group that any term matches. Without terms, EKS's
    /// cluster security group or, off EKS, the one group tagged `kubernetes.io/cluster/CLUSTER`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30))]
    pub security_group_selector_terms: Vec<SecurityGroupSelectorTerm>,
    /// The images to boot. Of those that any term matches, each architecture gets the newest that
    /// is not deprecated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30))]
    pub ami_selector_terms: Vec<AmiSelectorTerm>,
    /// A new image is not used until it is this old, such as `7d`. Until then the newest that is
    /// old enough is used, or the one already in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_minimum_age: Option<crate::Duration>,
    /// Decides the format of user data and the default disks. An alias implies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,
    /// The name of the nodes' IAM role. drover makes an instance profile for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The name of an existing instance profile. With neither this nor `role`, the coordinator's
    /// default profile is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// The name of your own launch template, whose latest version is used in place of a generated
    /// one. It supplies the user data, security groups, instance profile and disks, and the image
    /// unless `amiSelectorTerms` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<String>,
    /// Your user data, merged with what drover generates. Where they disagree, drover's wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    /// Tags for instances, volumes and network interfaces. `Name` replaces drover's default; the
    /// keys by which drover and Karpenter recognise their instances are refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Kubelet settings. Planning takes them into account. With family `Custom` or a
    /// `launchTemplate` they only describe what your own user data sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Kubelet>,
    /// The EBS volumes. Without any, the family's defaults apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    /// `RAID0` makes the local NVMe disks the node's ephemeral storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<InstanceStorePolicy>,
    /// Access to the instance metadata service. The default is IMDSv2 only, from the host only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_options: Option<MetadataOptions>,
    /// Turns on CloudWatch metrics at one-minute intervals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,
    /// Whether instances get a public IPv4 address. Unset, the subnet decides.
    #[serde(rename = "associatePublicIPAddress", skip_serializing_if = "Option::is_none")]
    pub associate_public_ip_address: Option<bool>,
    /// The number of address prefixes, of the cluster's IP family, on the primary interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,
    /// Set it if the VPC CNI runs with `ENABLE_PREFIX_DELEGATION`. Nitro types then get as many
    /// pods as their prefixes can address, up to 110, or 250 from 30 vCPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_delegation: Option<bool>,
    /// How many network interfaces give pods no address: 1 for custom networking, and 1 for the
    /// trunk of security groups for pods. The pod limit is lowered to match.
    #[serde(rename = "reservedENIs", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 15))]
    pub reserved_enis: Option<u32>,
    /// Processor settings. Types that lack what they ask for are not launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_options: Option<CpuOptions>,
    /// Nitro Enclaves. Types that lack them are not launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enclave_options: Option<EnclaveOptions>,
    /// Capacity reservations to launch into, as capacity type `reserved`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30))]
    pub capacity_reservation_selector_terms: Vec<CapacityReservationSelectorTerm>,
    /// The placement group to launch into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// The interfaces attached at launch, for EFA. One must be a plain interface at card 0,
    /// device 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 150))]
    pub network_interfaces: Vec<NetworkInterface>,
    /// How long security groups track idle connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_tracking: Option<ConnectionTracking>,
    /// Passed to `CreateFleet` as `Context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// Files, sysctls, systemd hooks and containerd settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeSettings>,
    /// Where drover-agent comes from, and its settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
}

impl EC2NodeClassSpec {
    /// The alias among the image terms, if there is a well-formed one.
    pub fn alias(&self) -> Option<AmiAlias> {
        self.ami_selector_terms.iter().find_map(|term| AmiAlias::parse(term.alias.as_deref()?))
    }

    /// The family in force: the one named, else the alias's, else `Custom`.
    pub fn family(&self) -> AmiFamily {
        self.ami_family.or_else(|| Some(self.alias()?.family)).unwrap_or(AmiFamily::Custom)
    }

    /// Whether a node of this class must have a report from drover-agent before it opens.
    pub fn has_agent(&self) -> bool {
        let family = self.family();
        let by_default = family != AmiFamily::Custom && self.launch_template.is_none();
        family.uses_cloud_init()
            && self.agent.as_ref().map_or(by_default, |agent| agent.enabled.unwrap_or(true))
    }

    /// Whether a node of this architecture would have the agent that it is meant to run. A class
    /// that names no package at all relies on its images.
    pub fn has_agent_for(&self, architecture: &str) -> bool {
        let packages = self.agent.as_ref().and_then(|agent| agent.packages.as_ref());
        match packages.map(|it| (it.amd64.is_some(), it.arm64.is_some())) {
            Some((true, false)) => architecture == "amd64",
            Some((false, true)) => architecture == "arm64",
            _ => true,
        }
    }

    /// How its nodes get the agent from drover's image, as a value of [`labels::AGENT`].
    pub fn agent_from_image(&self) -> Option<&'static str> {
        let agent = self.agent.as_ref();
        let packages = agent.and_then(|it| it.packages.as_ref());
        let has_package = packages.is_some_and(|it| it.amd64.is_some() || it.arm64.is_some());
        if has_package || self.launch_template.is_some() {
            None
        } else if self.family() == AmiFamily::Bottlerocket {
            agent.is_none_or(|it| it.enabled != Some(false)).then_some(labels::AGENT_CONTAINER)
        } else {
            self.has_agent().then_some(labels::AGENT_SERVICE)
        }
    }

    /// The volumes that instances get: those listed, else the family's defaults.
    pub fn block_devices(&self) -> Vec<BlockDeviceMapping> {
        if !self.block_device_mappings.is_empty() || self.launch_template.is_some() {
            return self.block_device_mappings.clone();
        }
        let disks = self.family().default_disks().iter();
        disks.map(|(device, gib)| BlockDeviceMapping::encrypted_gp3(device, *gib)).collect()
    }

    /// The volume that holds the kubelet's data, where the class tells it.
    pub fn kubelet_volume(&self) -> Option<BlockDeviceMapping> {
        let devices = self.block_devices();
        let volume =
            devices.iter().find(|it| it.root_volume == Some(true)).or_else(|| {
                match self.family().default_disks().last() {
                    Some((name, _)) => devices.iter().find(|it| it.device_name == *name),
                    None => devices.last(),
                }
            });
        volume.cloned()
    }

    /// Its `volumeSize`, or the family's default, in bytes.
    pub fn kubelet_volume_bytes(&self) -> Option<u64> {
        let gib = self.kubelet_volume().and_then(|it| it.ebs?.size_gib());
        let gib = gib.or(self.family().default_disks().last().map(|disk| disk.1));
        gib.map(|gib| gib.saturating_mul(1 << 30))
    }

    /// The number of EFA-only interfaces on a network card, or on all cards. They take up
    /// interface slots and give pods no addresses.
    pub fn efa_interfaces(&self, card: Option<i32>) -> usize {
        let on_card =
            |it: &&NetworkInterface| card.is_none_or(|card| it.network_card_index == card);
        let interfaces = self.network_interfaces.iter().filter(on_card);
        interfaces.filter(|it| it.interface_type == InterfaceType::EfaOnly).count()
    }

    /// Why instances of this class cannot wait, stopped, in a warm pool.
    pub fn warm_pool_obstacle(&self) -> Option<&'static str> {
        if self.launch_template.is_some() {
            Some("drover does not write the user data of a launchTemplate")
        } else if !matches!(self.family(), AmiFamily::AL2023 | AmiFamily::AL2 | AmiFamily::Ubuntu) {
            Some("only AL2023, AL2 and Ubuntu can hold the kubelet back on the first boot")
        } else if self.instance_store_policy.is_some() {
            Some("the disks of instanceStorePolicy are wiped when an instance stops")
        } else {
            None
        }
    }
}

/// Whether nodes of this class are meant to run drover-agent.
pub fn has_agent(class: &EC2NodeClass) -> bool {
    class.spec.has_agent()
}
