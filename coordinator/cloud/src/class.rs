//! A node class of any kind, resolved to what planning needs.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use drover_api::nodeclaim::{NodeClaimStatus, Origin};
use drover_api::nodeclass::CapacityReservation;
use drover_api::rollout::ProvenClass;
use drover_api::{CapacityType, Condition, ConditionStatus};
use serde::{Deserialize, Serialize};

use crate::Labels;
use crate::catalog::InstanceType;
use crate::devices::Device;
use crate::resources::Resources;

#[derive(Debug)]
pub struct NodeClass {
    pub name: String,
    pub generation: Option<i64>,
    /// Zone ids by name. `None` for a class that was read from a file, which has every zone.
    pub zones: Option<BTreeMap<String, String>>,
    /// Its `Ready` condition, once it has been looked up.
    pub ready: Option<Condition>,
    /// The ids of the networks that it places nodes in.
    pub locations: Vec<String>,
    pub reservations: Vec<CapacityReservation>,
    /// What all of its nodes have. The operating system is missing if only a pool can tell it.
    pub labels: Labels,
    pub has_agent: bool,
    /// Whether its nodes have a fixed number of EFA interfaces, whatever their pods request.
    pub has_fixed_efas: bool,
    /// Names the settings that bear on the size of its nodes.
    pub build: String,
    /// The part of a claim's `builtFrom` that is not about the pool.
    pub origin: Origin,
    /// Why its instances cannot be kept stopped in a warm pool.
    pub warm_pool_obstacle: Option<&'static str>,
    pub kind: Box<dyn ClassKind>,
}

impl PartialEq for NodeClass {
    fn eq(&self, other: &Self) -> bool {
        (&self.ready, &self.origin, &self.locations)
            == (&other.ready, &other.origin, &other.locations)
    }
}

impl NodeClass {
    pub fn is_ready(&self) -> bool {
        self.ready.as_ref().is_some_and(|it| it.status == ConditionStatus::True)
    }
}

/// What a node has, and how much of it pods may request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSize {
    pub capacity: Resources,
    pub allocatable: Resources,
}

/// A need of a class, in words and as a test of an instance type.
pub type TypeTest<'a> = (&'static str, Box<dyn Fn(&InstanceType) -> bool + 'a>);

/// What only the kind of class can work out.
pub trait ClassKind: Any + Debug + Send + Sync {
    /// The predicted amount of one resource on a node of this type.
    fn capacity(&self, it: &InstanceType, resource: &str) -> i64;
    fn allocatable(&self, it: &InstanceType, resource: &str) -> i64;
    /// As the Node would report it.
    fn size(&self, it: &InstanceType) -> NodeSize;
    /// If disks are sized for their pods: the allocatable storage of the smallest. `allocatable`
    /// gives that of the largest.
    fn least_storage(&self, it: &InstanceType) -> Option<i64>;

    /// What the drivers of dynamic resource allocation would publish, and how many of each.
    fn devices(&self, it: &InstanceType) -> Vec<(Device, u32)>;

    /// US dollars an hour besides the instance's price, for a node with these labels.
    fn extra_cost(&self, it: &InstanceType, labels: &Labels) -> f64;

    /// What it costs an hour besides, to keep this many millicores busy.
    fn usage_cost(&self, it: &InstanceType, millicores: i64) -> f64;

    fn type_tests(&self) -> Vec<TypeTest<'_>>;
    /// Names the instance types that share a quota with this one.
    fn quota_group<'a>(&self, instance_type: &'a str, capacity_type: CapacityType) -> &'a str;
    /// How a node that was built from another revision differs from this one, if that matters.
    fn drift(&self, built_from: &Origin, node: &NodeClaimStatus, labels: &Labels)
    -> Option<String>;
    /// A copy for a pool's status, which only this kind reads.
    fn copy(&self) -> ProvenClass;
    /// The class that a copy was made of. What is left of reservations is known only for this one.
    fn restore(&self, copy: &ProvenClass, with_reservations: bool) -> Arc<NodeClass>;
}
