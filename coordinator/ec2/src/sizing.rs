//! The capacity and allocatable resources of a node that does not exist yet, by formula.
//!
//! The formula is that of the EKS images with the VPC CNI. It is a prediction: provisioning
//! corrects it from what real nodes report.

use drover_api::Quantity;
use drover_api::nodeclass::{AmiFamily, EC2NodeClassSpec, InstanceStorePolicy, Kubelet};

use drover_cloud::catalog::InstanceType;
use drover_cloud::class::NodeSize;
use drover_cloud::resources::{EBS_DRIVER, Resources, attachments_of};

use crate::branch_interfaces;

const MIB: i64 = 1 << 20;
const HUGE_PAGES: &str = "hugepages-2Mi";
/// The disk of an image whose class does not tell.
const USUAL_DISK: i64 = 20 << 30;
/// The EBS limit of most Nitro types, for a catalog that does not give it.
const USUAL_EBS_VOLUMES: u32 = 27;
/// The root volume takes one attachment, and on most types so does each added network interface.
const EBS_VOLUMES_KEPT_BACK: i64 = 2;

/// The settings of a node class that bear on the size of its nodes.
#[derive(Clone, Debug)]
pub struct Sizing {
    family: AmiFamily,
    kubelet: Kubelet,
    disk: i64,
    raid: bool,
    /// The bytes that the class sets aside as huge pages.
    huge_pages: i64,
    efa_on_first_card: i64,
    efa_configured: i64,
    memory_threshold: Threshold,
    disk_threshold: Threshold,
    ebs_resource: String,
}

/// A hard eviction threshold.
#[derive(Clone, Copy, Debug)]
enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Threshold {
    fn read(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            // To the kubelet, 100% means that the signal is off.
            Some(percent) => Some(Self::Percent(percent.parse::<f64>().ok()? % 100.0)),
            None => Some(Self::Bytes(Resources::amount("", &text.parse().ok()?))),
        }
    }

    fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0).ceil() as i64,
        }
    }
}

impl Sizing {
    pub fn new(class: &EC2NodeClassSpec) -> Self {
        let kubelet = class.kubelet.clone().unwrap_or_default();
        let threshold = |signal| Threshold::read(kubelet.eviction_hard.get(signal)?);
        Self {
            family: class.family(),
            disk: class
                .kubelet_volume_bytes()
                .map_or(USUAL_DISK, |bytes| bytes.min(1 << 52) as i64),
            raid: class.instance_store_policy == Some(InstanceStorePolicy::Raid0),
            huge_pages: (class.node.as_ref())
                .and_then(|it| it.sysctls.get("vm.nr_hugepages")?.trim().parse::<u32>().ok())
                .map_or(0, |pages| i64::from(pages) * 2 * MIB),
            efa_on_first_card: class.efa_interfaces(Some(0)) as i64,
            efa_configured: class.efa_interfaces(None) as i64,
            memory_threshold: threshold("memory.available").unwrap_or(Threshold::Bytes(100 * MIB)),
            disk_threshold: threshold("nodefs.available").unwrap_or(Threshold::Percent(10.0)),
            ebs_resource: attachments_of(EBS_DRIVER),
            kubelet,
        }
    }

    /// The size of a node of this type, as its Node would report it.
    pub fn of(&self, it: &InstanceType) -> NodeSize {
        const NAMES: [&str; 11] = [
            Resources::CPU,
            Resources::MEMORY,
            Resources::PODS,
            Resources::STORAGE,
            HUGE_PAGES,
            "nvidia.com/gpu",
            "amd.com/gpu",
            "habana.ai/gaudi",
            "aws.amazon.com/neuron",
            "aws.amazon.com/neuroncore",
            "vpc.amazonaws.com/efa",
        ];
        let present = || NAMES.into_iter().filter(|name| self.capacity(it, name) > 0);
        NodeSize {
            capacity: present().map(|name| (name, self.capacity(it, name))).collect(),
            allocatable: present().map(|name| (name, self.allocatable(it, name))).collect(),
        }
    }

    /// The kubelet's `maxPods`.
    pub fn max_pods(&self, it: &InstanceType) -> i64 {
        let by_default = if self.family.is_windows() { 110 } else { self.addressable_pods(it) };
        let most = self.kubelet.max_pods.map_or(by_default, i64::from);
        match self.kubelet.pods_per_core {
            Some(each) if each > 0 && self.family != AmiFamily::Bottlerocket => {
                most.min(i64::from(each) * i64::from(it.vcpus))
            }
            _ => most,
        }
    }

    /// Each interface keeps one address for itself. The 2 are the pods on the host's network.
    fn addressable_pods(&self, it: &InstanceType) -> i64 {
        match i64::from(it.enis) - self.efa_on_first_card {
            ..=0 => 0,
            interfaces => interfaces.saturating_mul(i64::from(it.ipv4_per_eni) - 1) + 2,
        }
    }

    pub fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        let gpus =
            |maker| it.gpu.as_ref().filter(|gpu| gpu.manufacturer == maker).map(|gpu| gpu.count);
        let neuron = it.neuron.as_ref();
        let count = match resource {
            Resources::CPU => return i64::from(it.vcpus) * 1000,
            Resources::MEMORY => return memory_mib(it) * MIB,
            Resources::PODS => return self.max_pods(it),
            Resources::STORAGE => {
                let local = it.local_nvme_gb.filter(|_| self.raid);
                return local.map_or(self.disk, |gb| i64::from(gb) * 1_000_000_000);
            }
            HUGE_PAGES => return self.huge_pages,
            "nvidia.com/gpu" => gpus("nvidia"),
            "amd.com/gpu" => gpus("amd"),
            "habana.ai/gaudi" => gpus("habana"),
            "aws.amazon.com/neuron" => neuron.map(|it| it.count),
            "aws.amazon.com/neuroncore" => {
                neuron.map(|it| it.count.saturating_mul(it.cores_per_device))
            }
            "vpc.amazonaws.com/efa" if self.efa_configured > 0 => {
                return self.efa_configured.min(it.efas.unwrap_or(0).into());
            }
            "vpc.amazonaws.com/efa" => it.efas,
            // EKS's webhook adds a request for one of these two to the pods that need them.
            "vpc.amazonaws.com/PrivateIPv4Address" if self.family.is_windows() => {
                it.ipv4_per_eni.checked_sub(1)
            }
            "vpc.amazonaws.com/pod-eni" if !self.family.is_windows() => branch_interfaces(&it.name),
            _ if resource == self.ebs_resource => {
                return i64::from(it.ebs_volumes.unwrap_or(USUAL_EBS_VOLUMES))
                    - EBS_VOLUMES_KEPT_BACK;
            }
            _ => None,
        };
        count.unwrap_or(0).into()
    }

    pub fn allocatable(&self, it: &InstanceType, resource: &str) -> i64 {
        let capacity = self.capacity(it, resource);
        let (by_default, threshold) = match resource {
            Resources::CPU => (reserved_millicores(it.vcpus.into()), 0),
            Resources::MEMORY => (
                self.reserved_memory(it),
                self.memory_threshold.of(capacity).saturating_add(self.huge_pages),
            ),
            Resources::STORAGE => (1 << 30, self.disk_threshold.of(capacity)),
            _ => return capacity,
        };
        let amount = |quantity: &Quantity| Resources::amount(resource, quantity);
        let kube = self.kubelet.kube_reserved.get(resource).map_or(by_default, amount);
        let system = self.kubelet.system_reserved.get(resource).map_or(0, amount);
        capacity.saturating_sub(kube).saturating_sub(system).saturating_sub(threshold).max(0)
    }

    fn reserved_memory(&self, it: &InstanceType) -> i64 {
        let follows_max_pods = self.family == AmiFamily::Bottlerocket || self.family.is_windows();
        let pods = if follows_max_pods { self.max_pods(it) } else { self.addressable_pods(it) };
        pods.saturating_mul(11).saturating_add(255).saturating_mul(MIB)
    }
}

/// The kernel and firmware keep some of the nominal memory: about 7.5%, and 64 MiB more on arm64.
fn memory_mib(it: &InstanceType) -> i64 {
    let nominal = i64::from(it.memory_mib) - if it.arch == "arm64" { 64 } else { 0 };
    nominal - (nominal * 75 + 999) / 1000
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: i64) -> i64 {
    60 + 10 * (vcpus - 1).clamp(0, 1) + 5 * (vcpus - 2).clamp(0, 2) + 5 * (vcpus - 4).max(0) / 2
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Millicores, MiB, pods and GiB of disk.
    fn allocatable(name: &str, mut class: Value) -> [i64; 4] {
        class["subnetSelectorTerms"] = json!([]);
        let sizing = Sizing::new(&serde_json::from_value(class).unwrap());
        let it = sizing.of(crate::built_in_catalog().get(name).unwrap()).allocatable;
        [it.get("cpu"), it.get("memory") >> 20, it.get("pods"), it.get("ephemeral-storage") >> 30]
    }

    #[test]
    fn default_settings_give_the_published_figures() {
        let class = json!({"amiFamily": "AL2023"});
        assert_eq!(allocatable("m5.large", class.clone()), [1930, 6903, 29, 17]);
        assert_eq!(allocatable("m6g.xlarge", class), [3920, 14103, 58, 17]);
    }

    #[test]
    fn max_pods_changes_reserved_memory_only_on_bottlerocket_and_windows() {
        let class = |family| json!({"amiFamily": family, "kubelet": {"maxPods": 110}});
        assert_eq!(allocatable("m5.large", class("AL2023")), [1930, 6903, 110, 17]);
        assert_eq!(allocatable("m5.large", class("Bottlerocket")), [1930, 6903 - 11 * 81, 110, 17]);
    }

    #[test]
    fn reservations_thresholds_and_local_disks_count() {
        let class = json!({"amiFamily": "AL2023", "instanceStorePolicy": "RAID0", "kubelet": {
            "podsPerCore": 5,
            "kubeReserved": {"cpu": "200m"},
            "systemReserved": {"cpu": "100m", "memory": "1Gi"},
            "evictionHard": {"memory.available": "500Mi", "nodefs.available": "100%"},
        }});
        assert_eq!(allocatable("m5d.large", class), [1700, 6903 - 1024 - 400, 10, 68]);
    }
}
