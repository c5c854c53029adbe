//! Amounts of named resources, in the whole numbers that kube-scheduler compares.

use std::collections::BTreeMap;
use std::fmt;

use drover_api::Quantity;
use k8s_openapi::apimachinery::pkg::api::resource;
use serde::{Deserialize, Serialize};

/// Amounts by resource name: millicores for `cpu`, bytes or a count for all else.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resources(BTreeMap<String, i64>);

impl Resources {
    pub const CPU: &str = "cpu";
    pub const MEMORY: &str = "memory";
    pub const PODS: &str = "pods";
    pub const STORAGE: &str = "ephemeral-storage";

    /// Whether something other than the kubelet offers the resource, some time after a node joins.
    pub fn is_extended(name: &str) -> bool {
        name.contains('/')
    }

    /// Whether the resource is a GPU or a Neuron device, or a part of one.
    pub fn is_accelerator(name: &str) -> bool {
        let vendors =
            ["nvidia.com/", "gpu.nvidia.com/", "amd.com/", "habana.ai/", "aws.amazon.com/neuron"];
        vendors.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The amount of a resource; 0 if it is not listed.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match self.0.get_mut(name) {
            Some(held) => *held = amount,
            None => drop(self.0.insert(name.to_owned(), amount)),
        }
    }

    /// Each listed resource and its amount, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Adds `other`, `times` over.
    pub fn add(&mut self, other: &Self, times: i64) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).saturating_add(amount.saturating_mul(times)));
        }
    }

    pub fn equals(&self, list: &BTreeMap<String, Quantity>) -> bool {
        self.iter().eq(list.iter().map(|(name, it)| (name.as_str(), Self::amount(name, it))))
    }

    pub fn add_list(&mut self, list: &BTreeMap<String, Quantity>) {
        for (name, it) in list {
            self.set(name, self.get(name).saturating_add(Self::amount(name, it)));
        }
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).max(amount));
        }
    }

    /// Roughly what it costs, in vCPUs. It puts things in order, and prices nothing.
    pub fn in_cpus(&self) -> f64 {
        const GIB: f64 = 0.1;
        const DEVICE: f64 = 20.0;
        let worth = |(name, amount): (&str, i64)| match name {
            Self::CPU => amount as f64 / 1000.0,
            Self::MEMORY => amount as f64 / f64::from(1 << 30) * GIB,
            _ if name.ends_with("/gpu") || name.ends_with("/neuron") => amount as f64 * DEVICE,
            _ => 0.0,
        };
        self.iter().map(worth).sum()
    }

    /// Requests of one class are within twice each other's size.
    pub fn size_class(&self) -> u32 {
        ((self.in_cpus() * 4.0) as u64).checked_ilog2().map_or(0, |it| it + 1)
    }

    pub fn lists(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A quantity of the named resource in its unit, rounded up.
    pub fn amount(name: &str, quantity: &Quantity) -> i64 {
        let amount = if name == Self::CPU { quantity.millis() } else { quantity.units() };
        // Far above any machine, and low enough that sums of requests cannot overflow.
        amount.min(1 << 52) as i64
    }

    /// Reads a Kubernetes resource list. An entry that is no quantity is left out.
    pub fn read(list: Option<&BTreeMap<String, resource::Quantity>>) -> Self {
        let amount = |name, text: &str| Some(Self::amount(name, &text.parse().ok()?));
        let entries = list.into_iter().flatten();
        Self(entries.filter_map(|(name, it)| Some((name.clone(), amount(name, &it.0)?))).collect())
    }

    /// The same amounts as a resource list of drover's API.
    pub fn to_quantities(&self) -> BTreeMap<String, Quantity> {
        let quantity = |name, amount| Amount(name, amount).exact().parse().ok();
        self.iter().filter_map(|(name, it)| Some((name.to_owned(), quantity(name, it)?))).collect()
    }
}

impl From<&BTreeMap<String, Quantity>> for Resources {
    fn from(list: &BTreeMap<String, Quantity>) -> Self {
        Self(list.iter().map(|(name, it)| (name.clone(), Self::amount(name, it))).collect())
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect())
    }
}

/// An amount of a named resource, which displays as Kubernetes would write it.
pub struct Amount<'a>(pub &'a str, pub i64);

impl Amount<'_> {
    fn is_bytes(&self) -> bool {
        matches!(self.0, Resources::MEMORY | Resources::STORAGE) || self.0.starts_with("hugepages-")
    }

    fn exact(&self) -> String {
        let Self(name, amount) = *self;
        let units: &[(i64, &str)] = match name {
            Resources::CPU => &[(1000, ""), (1, "m")],
            _ if self.is_bytes() => &[(1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")],
            _ => &[],
        };
        let (size, unit) = units.iter().find(|(size, _)| amount % size == 0).unwrap_or(&(1, ""));
        format!("{}{unit}", amount / size)
    }
}

impl fmt::Display for Amount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MIB: i64 = 1 << 20;
        if self.is_bytes() && self.1 > MIB && self.1 % MIB != 0 {
            write!(f, "{:.1}Mi", self.1 as f64 / MIB as f64)
        } else if self.0 == Resources::CPU && self.1 > 1000 {
            write!(f, "{}", self.1 as f64 / 1000.0)
        } else {
            f.write_str(&self.exact())
        }
    }
}

pub const GPU: &str = "nvidia.com/gpu";
pub const EFA: &str = "vpc.amazonaws.com/efa";
pub const EBS_DRIVER: &str = "ebs.csi.aws.com";

/// The name under which a driver's attachments are counted like any other resource of a node.
pub fn attachments_of(driver: &str) -> String {
    format!("attachable-volumes-{driver}")
}
