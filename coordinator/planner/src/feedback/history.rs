//! What the last minutes say about the next. It is kept in memory, and a restart only costs the
//! few minutes that it takes to see the same again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::output::{Action, Plan};
use crate::snapshot::{Snapshot, Trends};

#[derive(Debug, Default)]
pub struct History {
    trends: Trends,
    load: super::load::Samples,
    recurrence: super::recurrence::Recurrence,
}

impl History {
    /// For the next snapshot.
    pub fn trends(&self) -> Trends {
        self.trends.clone()
    }

    /// To be told of every plan.
    pub fn observe(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        self.load.observe(snapshot, now, &mut self.trends);
        self.recurrence.observe(snapshot, &plan.provisioning, now, &mut self.trends.awaiting_pods);
        if !plan.is_partial {
            crate::scheduling::note_short_gangs(
                &mut self.trends.gangs_short_since,
                snapshot,
                &plan.provisioning,
                now,
            );
        }
        self.trends.published_devices =
            crate::state::PublishedDevices::new(snapshot).by_type(snapshot);
        if plan.wants_search || snapshot.observer.seeks_savings {
            let mut all = BTreeMap::<_, BTreeSet<_>>::new();
            for pod in
                snapshot.cluster.pods.unfinished().filter(|it| self.trends.is_ranked_by_user(it))
            {
                all.entry(pod.namespace.clone()).or_default().insert(pod.workload.clone());
            }
            self.trends.ranked_by_user = all;
        }
        if plan.actions.iter().any(|it| matches!(it, Action::SetDeletionCosts { .. })) {
            self.trends.ranked_at = Some(now);
        }
    }
}
