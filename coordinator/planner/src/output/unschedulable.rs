//! Why pods fit nowhere, in words for the person on call.

use std::fmt;

use jiff::Timestamp;

use crate::cluster::Amount;
use crate::snapshot::Refusal;

/// Why no node can be had for a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnschedulableReason {
    /// The pod uses this, and drover does not know its rules.
    Unmodelled(String),
    /// One of its volumes could not be mounted on any node.
    Volume(String),
    /// One of its claims for devices cannot be read.
    Devices(String),
    /// Its gang cannot have all its nodes.
    Gang(String),
    /// Its affinity, anti-affinity or spread leaves it nowhere to go.
    Topology(String),
    /// The scheduler would not use the room that it had, and its next try is not yet due.
    Refused(Refusal),
    /// What rules out each pool, by name.
    Pools(Vec<(String, PoolMismatch)>),
}

/// What keeps a pod out of one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolMismatch {
    /// The pool can launch nothing, for this cause.
    Unusable(String),
    /// It has `replicas`, so pods cause no launch.
    FixedSize,
    Taint(String),
    /// None of its nodes would meet this part of the pod's selector, affinity or volumes.
    Selector(String),
    /// No instance type has room for the request, once DaemonSets have theirs.
    TooLarge {
        resource: String,
        wanted: i64,
        most: i64,
    },
    /// No instance type can run the pool's DaemonSets, of which this is the largest.
    DaemonSetTooLarge(String),
    /// Only burstable types would hold the pod, and neither it nor the pool asks for one.
    Burstable,
    /// Each request fits some instance type, and none fits them all.
    NoTypeFits,
    /// The pod cannot share a node with this DaemonSet.
    DaemonSet(String),
    MinValues {
        key: String,
        wanted: u32,
    },
    /// Everything that would hold the pod has been refused lately.
    Outage {
        what: String,
        cause: String,
        until: Timestamp,
    },
    /// The pod must wait for spot capacity.
    NoFallback,
    /// A node for the pod would take the pool past its limit of this resource.
    Limit(String),
}

impl UnschedulableReason {
    /// One word in CamelCase, for Events and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unmodelled(_) => "Unmodelled",
            Self::Volume(_) => "VolumeUnusable",
            Self::Devices(_) => "DeviceClaimUnusable",
            Self::Gang(_) => "GangIncomplete",
            Self::Topology(_) => "TopologyUnsatisfiable",
            Self::Refused(_) => Refusal::EVENT,
            Self::Pools(_) => "NoPoolFits",
        }
    }
}

impl fmt::Display for UnschedulableReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmodelled(what) => write!(f, "drover does not model {what}"),
            Self::Volume(why) | Self::Devices(why) | Self::Gang(why) | Self::Topology(why) => {
                f.write_str(why)
            }
            Self::Refused(it) => write!(f, "{it} (it is planned again at {:.0})", it.retry_at),
            Self::Pools(pools) if pools.is_empty() => {
                f.write_str("there is no NodePool; create one")
            }
            Self::Pools(pools) => {
                let each = pools.iter().map(|(pool, obstacle)| format!("pool {pool}: {obstacle}"));
                f.write_str(&each.collect::<Vec<_>>().join("; "))
            }
        }
    }
}

impl fmt::Display for PoolMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unusable(why) => f.write_str(why),
            Self::FixedSize => f.write_str("it has a fixed number of nodes, and none has room"),
            Self::Taint(taint) => write!(f, "the pod does not tolerate the taint {taint}"),
            Self::Selector(wanted) => {
                write!(f, "the pod needs {wanted}, which the pool does not offer")
            }
            Self::TooLarge { resource, most: ..=0, .. } => {
                write!(
                    f,
                    "the pod requests {resource}, which no allowed instance type has to spare"
                )
            }
            Self::TooLarge { resource, wanted, most } => write!(
                f,
                "the pod requests {} of {resource}, and no allowed instance type has more than {} to spare",
                Amount(resource, *wanted),
                Amount(resource, *most),
            ),
            Self::DaemonSetTooLarge(name) => write!(
                f,
                "no allowed instance type has room for its DaemonSets, of which {name} is the largest; lower its requests, or allow larger types"
            ),
            Self::Burstable => f.write_str(
                "only burstable types would do, and none is launched unless the pool or the pod names its type, family or category; a fractional GPU likewise needs its type or family named",
            ),
            Self::NoTypeFits => f.write_str(
                "no allowed instance type has room for all of the pod's requests at once",
            ),
            Self::DaemonSet(name) => {
                write!(
                    f,
                    "a host port or anti-affinity keeps the pod off every node that runs DaemonSet {name}"
                )
            }
            Self::MinValues { key, wanted } => write!(
                f,
                "the instance types that hold the pod have fewer than {wanted} values of {key}; lower minValues or allow more types"
            ),
            Self::Outage { what, cause, until } => {
                write!(f, "{what} is unavailable ({cause}), and is tried again at {until:.0}")
            }
            Self::NoFallback => {
                f.write_str("no spot capacity is available, and spot.fallbackToOnDemand is false")
            }
            Self::Limit(resource) => write!(f, "another node would exceed limits.{resource}"),
        }
    }
}
