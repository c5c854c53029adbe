//! What the last minutes say about the next.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::Duration;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::{DeletionCost, Pod, Resources};

pub(crate) const CHANGE_MATTERS_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trends {
    /// By pool, for those whose load is climbing now: what the very next pods will request.
    pub imminent: BTreeMap<String, Resources>,
    /// By pool, for those whose load has climbed for 10 minutes: what the next 10 will add.
    pub growth: BTreeMap<String, Resources>,
    /// By pool: when its load was last seen to change, if that was within the hour.
    pub changed_at: BTreeMap<String, Timestamp>,
    /// By claim, for nodes whose pods keep coming back: until when it stays, even if empty.
    pub awaiting_pods: BTreeMap<String, Timestamp>,
    /// By namespace: the workloads of which a pod has had a deletion cost of its user's.
    pub ranked_by_user: BTreeMap<String, BTreeSet<String>>,
    /// When deletion costs were last written.
    pub ranked_at: Option<Timestamp>,
    /// By gang, for those that have had some nodes: since when they cannot have the rest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gangs_short_since: BTreeMap<String, Timestamp>,
    /// By build, pool and instance type: what drivers last published on such a node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub published_devices: BTreeMap<String, Vec<std::sync::Arc<crate::cluster::ResourceSlice>>>,
}

impl Trends {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The seconds since the pool's load last changed, if that was within the hour.
    pub(crate) fn since_change(&self, pool: &str, now: Timestamp) -> Option<f64> {
        let at = self.changed_at.get(pool).filter(|at| now < CHANGE_MATTERS_FOR.after(**at))?;
        Some(now.duration_since(*at).as_secs_f64())
    }

    /// Whether the claim's node is being kept for pods that keep coming back.
    pub(crate) fn awaits_pods(&self, claim: &str, now: Timestamp) -> bool {
        self.awaiting_pods.get(claim).is_some_and(|until| now < *until)
    }

    /// Whoever has set one cost will set others, just before a scale-down.
    pub(crate) fn is_ranked_by_user(&self, pod: &Pod) -> bool {
        pod.deletion_cost == DeletionCost::User
            || self.ranked_by_user.get(&pod.namespace).is_some_and(|it| it.contains(&pod.workload))
    }
}
