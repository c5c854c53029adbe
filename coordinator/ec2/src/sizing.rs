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
use crate::built_in::with_processor;
use drover_api::labels::EPHEMERAL_STORAGE;
use drover_api::nodeclass::{PerType, TypeFacts};
use drover_cloud::Labels;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const LARGEST_DISK: i64 = 65_536 * GIB;
const HUGE_PAGES: &str = "hugepages-2Mi";
/// The disk of an image whose class does not tell.
const USUAL_DISK: i64 = 20 << 30;
/// The EBS limit of most Nitro types, for a catalog that does not give it.
const USUAL_EBS_VOLUMES: u32 = 27;
/// The root volume takes one attachment, and on most types so does each added network interface.
const EBS_VOLUMES_KEPT_BACK: i64 = 2;

type ByType = HashMap<String, Option<Arc<Kubelet>>>;

/// The settings of a node class that bear on the size of its nodes.
#[derive(Clone, Debug)]
pub struct Sizing {
    family: AmiFamily,
    kubelet: Arc<Kubelet>,
    /// By instance type, if the settings have expressions. `None` where one has no value.
    settled: Option<Arc<Mutex<ByType>>>,
    disk: i64,
    disk_per_vcpu: i64,
    /// Set if disks are sized for their pods.
    largest_disk: Option<i64>,
    has_prefixes: bool,
    reserved_interfaces: i64,
    is_single_threaded: bool,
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
        let volume = class.kubelet_volume().and_then(|it| it.ebs).unwrap_or_default();
        let bytes = |size: Option<Quantity>| Some(Resources::amount("", &size?).min(LARGEST_DISK));
        Self {
            settled: kubelet.has_expressions().then(Arc::default),
            disk_per_vcpu: bytes(volume.volume_size_per_vcpu).unwrap_or(0),
            largest_disk: bytes(volume.max_volume_size),
            has_prefixes: class.prefix_delegation == Some(true),
            reserved_interfaces: class.reserved_enis.unwrap_or(0).into(),
            is_single_threaded: class
                .cpu_options
                .as_ref()
                .is_some_and(|it| it.threads_per_core == Some(1)),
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
            kubelet: Arc::new(kubelet),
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
        let Some(kubelet) = self.settings(it) else { return 0 };
        let set = kubelet.max_pods.as_ref().and_then(|it| it.fixed());
        let most = set.map_or(self.default_max_pods(it), |it| (*it).into());
        match kubelet.pods_per_core {
            Some(each) if each > 0 && self.family != AmiFamily::Bottlerocket => {
                most.min(i64::from(each) * self.vcpus(it))
            }
            _ => most,
        }
    }

    fn default_max_pods(&self, it: &InstanceType) -> i64 {
        // A prefix has 16 addresses. The ceilings are those that EKS recommends.
        let (each, most) = match self.has_prefixes && it.hypervisor != "xen" {
            true => (16, if it.vcpus < 30 { 110 } else { 250 }),
            false => (1, i64::MAX),
        };
        if self.family.is_windows() {
            110
        } else {
            self.addressable_pods(it, self.reserved_interfaces, each).min(most)
        }
    }

    /// The kubelet's settings with no expression, unless one has no value for this type.
    fn settings(&self, it: &InstanceType) -> Option<Arc<Kubelet>> {
        let Some(settled) = &self.settled else { return Some(Arc::clone(&self.kubelet)) };
        let settle = || {
            let facts = TypeFacts {
                instance_type: &it.name,
                vcpus: self.vcpus(it).try_into().ok()?,
                memory_mib: it.memory_mib,
                default_enis: it.enis,
                ips_per_eni: it.ipv4_per_eni,
                max_pods: self.default_max_pods(it).try_into().ok()?,
            };
            self.kubelet.for_type(facts).ok().map(Arc::new)
        };
        settled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(it.name.clone())
            .or_insert_with(settle)
            .clone()
    }

    /// What user data has to set for this type, if the class's settings as written will not do. A
    /// node works out its own pod limit, but knows nothing of prefixes or of idle interfaces.
    pub fn kubelet_for(&self, it: &InstanceType) -> Option<Kubelet> {
        let mut kubelet = Kubelet::clone(&*self.settings(it)?);
        if kubelet.max_pods.is_none()
            && (self.has_prefixes || self.efa_on_first_card + self.reserved_interfaces > 0)
        {
            kubelet.max_pods = Some(PerType::Fixed(self.max_pods(it).try_into().ok()?));
        }
        Some(kubelet).filter(|it| *it != *self.kubelet)
    }

    /// How many cores to ask for, if the class turns off threads that the type has.
    pub fn cores_without_threads(&self, it: &InstanceType) -> Option<u32> {
        let threads = self.is_single_threaded.then(|| with_processor(it).threads_per_core)??;
        (threads > 1).then(|| (it.vcpus / threads).max(1))
    }

    fn vcpus(&self, it: &InstanceType) -> i64 {
        self.cores_without_threads(it).unwrap_or(it.vcpus).into()
    }

    fn least_disk(&self, it: &InstanceType) -> i64 {
        let added =
            (self.disk_per_vcpu.saturating_mul(it.vcpus.into()).min(LARGEST_DISK) + GIB - 1) / GIB
                * GIB;
        (self.disk + added).min(self.largest_disk.unwrap_or(LARGEST_DISK))
    }

    pub(crate) fn least_storage(&self, it: &InstanceType) -> Option<i64> {
        self.largest_disk.map(|_| self.less_reserved(it, Resources::STORAGE, self.least_disk(it)))
    }

    /// How many GiB the kubelet's volume has beyond `volumeSize`, on a node with these labels.
    pub fn added_gib(&self, it: &InstanceType, labels: &Labels) -> i64 {
        let wanted = labels.get(EPHEMERAL_STORAGE).and_then(|it| it.parse::<u32>().ok());
        let mut disk = self.least_disk(it);
        if let Some((wanted, largest)) = wanted.zip(self.largest_disk) {
            let holds =
                |disk| self.less_reserved(it, Resources::STORAGE, disk) >= i64::from(wanted) * GIB;
            disk = (disk..largest).step_by(1 << 30).find(|disk| holds(*disk)).unwrap_or(largest);
        }
        (disk - self.disk + GIB - 1) / GIB
    }

    /// Each interface keeps one address for itself. The 2 are the pods on the host's network.
    fn addressable_pods(&self, it: &InstanceType, reserved: i64, per_slot: i64) -> i64 {
        match i64::from(it.enis) - self.efa_on_first_card - reserved {
            ..=0 => 0,
            interfaces => interfaces
                .saturating_mul((i64::from(it.ipv4_per_eni) - 1) * per_slot)
                .saturating_add(2),
        }
    }

    pub fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        let gpus =
            |maker| it.gpu.as_ref().filter(|gpu| gpu.manufacturer == maker).map(|gpu| gpu.count);
        let neuron = it.neuron.as_ref();
        let count = match resource {
            Resources::CPU => return self.vcpus(it) * 1000,
            Resources::MEMORY => return memory_mib(it) * MIB,
            Resources::PODS => return self.max_pods(it),
            Resources::STORAGE => {
                let local = it.local_nvme_gb.filter(|_| self.raid);
                let disk = self.largest_disk.unwrap_or_else(|| self.least_disk(it));
                return local.map_or(disk, |gb| i64::from(gb) * 1_000_000_000);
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
        self.less_reserved(it, resource, self.capacity(it, resource))
    }

    fn less_reserved(&self, it: &InstanceType, resource: &str, capacity: i64) -> i64 {
        let (by_default, threshold) = match resource {
            Resources::CPU => (reserved_millicores(self.vcpus(it)), 0),
            Resources::MEMORY => (
                self.reserved_memory(it),
                self.memory_threshold.of(capacity).saturating_add(self.huge_pages),
            ),
            Resources::STORAGE => (1 << 30, self.disk_threshold.of(capacity)),
            _ => return capacity,
        };
        let Some(kubelet) = self.settings(it) else { return 0 };
        let amount =
            |reserved: &PerType<Quantity>| Some(Resources::amount(resource, reserved.fixed()?));
        let kube = kubelet.kube_reserved.get(resource).and_then(amount).unwrap_or(by_default);
        let system = kubelet.system_reserved.get(resource).and_then(amount).unwrap_or(0);
        capacity.saturating_sub(kube).saturating_sub(system).saturating_sub(threshold).max(0)
    }

    fn reserved_memory(&self, it: &InstanceType) -> i64 {
        let follows_max_pods = self.family == AmiFamily::Bottlerocket || self.family.is_windows();
        let pods =
            if follows_max_pods { self.max_pods(it) } else { self.addressable_pods(it, 0, 1) };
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
