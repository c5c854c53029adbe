//! The labels that describe an instance type, named as Karpenter names them.

use std::borrow::Cow;

use drover_api::labels::{ARCH, INSTANCE_PREFIX, INSTANCE_TYPE, OS, REGION, ZONE};

use super::InstanceType;
use crate::Labels;

/// What may follow [`INSTANCE_PREFIX`].
const TRAITS: [&str; 21] = [
    "accelerator-count",
    "accelerator-manufacturer",
    "accelerator-name",
    "capability-flex",
    "category",
    "cpu",
    "cpu-manufacturer",
    "cpu-sustained-clock-speed-mhz",
    "ebs-bandwidth",
    "encryption-in-transit-supported",
    "family",
    "generation",
    "gpu-count",
    "gpu-manufacturer",
    "gpu-memory",
    "gpu-name",
    "hypervisor",
    "local-nvme",
    "memory",
    "network-bandwidth",
    "size",
];

/// Other spellings of a label, each with the label that it stands for.
const ALIASES: [(&str, &str); 6] = [
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    ("topology.ebs.csi.aws.com/zone", ZONE),
];

/// The usual spelling of a label's key.
pub fn canonical_key(key: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, usual)| usual)
}

/// Adds the other spellings of each label. Pods that select on one are planned as if nodes had it.
pub fn with_aliases(mut labels: Labels) -> Labels {
    for (alias, usual) in ALIASES {
        if let Some(value) = labels.get(usual).cloned() {
            labels.entry(alias.to_owned()).or_insert(value);
        }
    }
    labels
}

/// Whether the instance type alone decides the value of a label, given in its usual spelling.
pub fn describes_type(key: &str) -> bool {
    matches!(key, ARCH | INSTANCE_TYPE)
        || key.strip_prefix(INSTANCE_PREFIX).is_some_and(|name| TRAITS.contains(&name))
}

impl InstanceType {
    /// Every label that follows from the type alone. One that does not apply is absent.
    pub fn labels(&self) -> Labels {
        let traits = TRAITS.iter().map(|name| format!("{INSTANCE_PREFIX}{name}"));
        let keys = traits.chain([ARCH, INSTANCE_TYPE].map(str::to_owned));
        keys.filter_map(|key| self.label(&key).map(|value| (key, value.into_owned()))).collect()
    }

    /// The value of one of [`labels`](Self::labels).
    pub fn label(&self, key: &str) -> Option<Cow<'_, str>> {
        fn text(value: &str) -> Option<Cow<'_, str>> {
            (!value.is_empty()).then_some(Cow::Borrowed(value))
        }
        fn shown(value: impl ToString) -> Option<Cow<'static, str>> {
            Some(Cow::Owned(value.to_string()))
        }
        let (gpu, neuron) = (self.gpu.as_ref(), self.neuron.as_ref());
        match key {
            ARCH => return text(&self.arch),
            INSTANCE_TYPE => return text(&self.name),
            _ => {}
        }
        match key.strip_prefix(INSTANCE_PREFIX)? {
            "accelerator-count" => shown(neuron?.count),
            "accelerator-manufacturer" => neuron.and(text("aws")),
            "accelerator-name" => text(&neuron?.name),
            "capability-flex" => shown(self.family().ends_with("-flex")),
            "category" => text(self.category()),
            "cpu" => shown(self.vcpus),
            "cpu-manufacturer" => text(&self.cpu_manufacturer),
            "cpu-sustained-clock-speed-mhz" => shown(self.clock_mhz?),
            "ebs-bandwidth" => shown(self.ebs_mbps?),
            "encryption-in-transit-supported" => shown(self.encryption_in_transit?),
            "family" => text(self.family()),
            "generation" => text(self.generation()),
            "gpu-count" => shown(gpu?.count),
            "gpu-manufacturer" => text(&gpu?.manufacturer),
            "gpu-memory" => shown(gpu?.memory_mib),
            "gpu-name" => text(&gpu?.name),
            "hypervisor" => text(&self.hypervisor),
            "local-nvme" => shown(self.local_nvme_gb?),
            "memory" => shown(self.memory_mib),
            "network-bandwidth" => shown(self.network_mbps?),
            "size" => text(self.size()),
            _ => None,
        }
    }

    /// The digits after the category. In `u-6tb1` the memory size comes first, and it is `1`.
    fn generation(&self) -> &str {
        let rest = self.family().trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let after_size = rest.strip_prefix('-').and_then(|it| it.split_once("tb"));
        let rest = after_size.map_or(rest, |(_, rest)| rest);
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
    }
}
