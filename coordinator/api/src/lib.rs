//! The custom resources of `drover.dev/v1`.
//!
//! A [`NodePool`] says which nodes may exist, an [`EC2NodeClass`] says how EC2 builds them, and a
//! [`NodeClaim`] records one instance from before its launch until after its termination. A
//! [`NodeRollout`] records one roll, and a [`DisruptionPause`] stops voluntary disruption.
//!
//! Fields are only ever added, and a field is here only when it works. Doc comments become the
//! descriptions in the CRDs, so they are written for the people who run `kubectl explain`.

#![allow(clippy::duplicated_attributes, reason = "printer columns rightly repeat their type")]

pub mod autoscaling;
pub mod commitment;
pub mod condition;
pub mod consolidation;
pub mod disruption;
pub mod duration;
pub mod expression;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod hours;
pub mod labels;
pub mod nodeclaim;
pub mod nodeclass;
pub mod nodepool;
pub mod overlay;
pub mod pause;
pub mod quantity;
pub mod repair;
pub mod requirement;
pub mod rollout;
pub mod schedule;
pub mod taint;
pub mod warm_pool;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use commitment::Commitment;
pub use condition::{Condition, ConditionStatus, Conditions};
pub use duration::{Duration, DurationOrNever};
pub use nodeclaim::{CapacityType, NodeClaim};
pub use nodeclass::EC2NodeClass;
pub use nodepool::NodePool;
pub use overlay::NodeOverlay;
pub use pause::DisruptionPause;
pub use quantity::{Quantity, ResourceList};
pub use requirement::{Operator, Requirement};
pub use rollout::NodeRollout;
pub use taint::{Taint, TaintEffect};

/// The definitions that a cluster needs before the coordinator can start.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        NodePool::crd(),
        EC2NodeClass::crd(),
        NodeClaim::crd(),
        NodeRollout::crd(),
        DisruptionPause::crd(),
        NodeOverlay::crd(),
        Commitment::crd(),
    ]
}
