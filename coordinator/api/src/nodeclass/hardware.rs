//! Disks, network interfaces and the metadata service of an instance.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;

/// One volume of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BlockDeviceMapping {
    /// The device name, such as `/dev/xvda`.
    pub device_name: String,
    /// The EBS volume behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ebs: Option<BlockDevice>,
    /// Marks the volume that holds the kubelet's data, whose size is the node's ephemeral storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<bool>,
}

impl BlockDeviceMapping {
    pub(super) fn encrypted_gp3(device: &str, gib: u64) -> Self {
        let ebs = BlockDevice {
            volume_size: Some(Quantity::from_bytes(gib << 30)),
            volume_type: Some(VolumeType::Gp3),
            encrypted: Some(true),
            ..BlockDevice::default()
        };
        Self { device_name: device.to_owned(), ebs: Some(ebs), root_volume: None }
    }
}

/// An EBS volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.volumeSize) || has(self.snapshotID)",
    "message": "set volumeSize, snapshotID or both"
}]))]
pub struct BlockDevice {
    /// The size, such as `100Gi`. It is rounded up to whole GiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_size: Option<Quantity>,
    /// Added to `volumeSize` for each of the instance's vCPUs. Only for the kubelet's volume.
    #[serde(rename = "volumeSizePerVCPU", skip_serializing_if = "Option::is_none")]
    pub volume_size_per_vcpu: Option<Quantity>,
    /// If set, the volume grows up to this size to hold the `ephemeral-storage` requests of the pods
    /// that a node is launched for. Only for the kubelet's volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_volume_size: Option<Quantity>,
    /// The snapshot to start from.
    #[serde(rename = "snapshotID", skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<String>,
    /// The volume type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_type: Option<VolumeType>,
    /// Provisioned operations a second, for `gp3`, `io1` and `io2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iops: Option<i32>,
    /// Provisioned MiB a second, for `gp3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<i32>,
    /// Whether the volume is encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<bool>,
    /// The KMS key to encrypt with. The coordinator's role needs a grant on it.
    #[serde(rename = "kmsKeyID", skip_serializing_if = "Option::is_none")]
    pub kms_key_id: Option<String>,
    /// Whether the volume is deleted with its instance. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_on_termination: Option<bool>,
    /// MiB a second at which the snapshot is fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 100, max = 300))]
    pub volume_initialization_rate: Option<i32>,
}

impl BlockDevice {
    /// The size in whole GiB, rounded up.
    pub fn size_gib(&self) -> Option<u64> {
        Some(self.volume_size.as_ref()?.units().div_ceil(1 << 30))
    }
}

/// An EBS volume type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VolumeType {
    Gp2,
    Gp3,
    Io1,
    Io2,
    Sc1,
    St1,
    Standard,
}

/// What is done with local NVMe disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstanceStorePolicy {
    #[serde(rename = "RAID0")]
    Raid0,
}

/// Access to the instance metadata service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MetadataOptions {
    /// Whether the service answers. The default is `enabled`, which the agent needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_endpoint: Option<Switch>,
    /// Whether it answers over IPv6. The default is `enabled` in an IPv6 cluster, else `disabled`.
    #[serde(rename = "httpProtocolIPv6", skip_serializing_if = "Option::is_none")]
    pub http_protocol_ipv6: Option<Switch>,
    /// How many hops a token travels. The default, 1, shuts out pods that are not on the host
    /// network.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub http_put_response_hop_limit: Option<i32>,
    /// The default, `required`, allows IMDSv2 only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_tokens: Option<HttpTokens>,
}

/// On or off, as EC2 spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    Enabled,
    Disabled,
}

/// Whether metadata requests need a session token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HttpTokens {
    Required,
    Optional,
}

/// A network interface attached at launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkInterface {
    /// The network card, from 0. Instance types without it are not launched.
    #[schemars(range(min = 0))]
    pub network_card_index: i32,
    /// The position on that card, from 0.
    #[schemars(range(min = 0))]
    pub device_index: i32,
    /// `interface` carries IP traffic; `efa-only` is an EFA device with no address.
    pub interface_type: InterfaceType,
}

/// The kind of a network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InterfaceType {
    Interface,
    EfaOnly,
}

/// Idle time-outs in seconds. Unset ones keep EC2's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectionTracking {
    /// For established TCP connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 60, max = 432_000))]
    pub tcp_established_timeout: Option<i32>,
    /// For UDP flows with more than one exchange.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 60, max = 180))]
    pub udp_stream_timeout: Option<i32>,
    /// For other UDP flows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 30, max = 60))]
    pub udp_timeout: Option<i32>,
}

/// Processor settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CpuOptions {
    /// 1 turns off simultaneous multithreading, which halves the vCPUs of most x86 types at the same
    /// price. Bare metal cannot have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1))]
    pub threads_per_core: Option<u32>,
    /// Lets the instance run virtual machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nested_virtualization: Option<Switch>,
    /// AMD's encryption of the instance's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amd_sev_snp: Option<Switch>,
}

/// Nitro Enclaves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnclaveOptions {
    /// Whether instances can run enclaves. Reserve the enclaves' CPU and memory in
    /// `kubelet.systemReserved`.
    pub enabled: bool,
}
