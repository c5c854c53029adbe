//! PodDisruptionBudgets.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use serde::{Deserialize, Serialize};

use super::{Pod, Selector};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodBudget {
    pub namespace: String,
    pub name: String,
    /// With none it covers no pod, and with an empty one every pod of its namespace.
    pub(crate) selector: Option<Selector>,
    /// Whether a pod that is ready could be evicted now.
    pub allows_eviction: bool,
    /// Whether a pod that is not ready could be evicted now.
    pub frees_unready: bool,
}

impl PodBudget {
    pub(crate) fn covers(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace
            && self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    }
}

impl From<&PodDisruptionBudget> for PodBudget {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let spec = budget.spec.as_ref();
        Self {
            namespace: budget.metadata.namespace.clone().unwrap_or_else(|| "default".to_owned()),
            name: budget.metadata.name.clone().unwrap_or_default(),
            selector: spec.and_then(|it| it.selector.as_ref()).map(Selector::read),
            allows_eviction: budget
                .status
                .as_ref()
                .is_some_and(|it| it.disruptions_allowed > Some(0)),
            frees_unready: spec.and_then(|it| it.unhealthy_pod_eviction_policy.as_deref())
                == Some("AlwaysAllow")
                || budget.status.as_ref().is_some_and(is_met),
        }
    }
}

fn is_met(status: &PodDisruptionBudgetStatus) -> bool {
    status.desired_healthy > Some(0) && status.current_healthy >= status.desired_healthy
}
