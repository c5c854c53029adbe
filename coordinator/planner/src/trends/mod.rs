//! What the last minutes say about the next. It is kept in memory, and a restart only costs the
//! few minutes that it takes to see the same again.

mod load;
mod recurrence;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::cluster::Resources;
use crate::plan::Plan;
use crate::snapshot::Snapshot;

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
    /// When deletion costs were last written.
    pub ranked_at: Option<Timestamp>,
}

impl Trends {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Default)]
pub struct History {
    trends: Trends,
    load: load::Samples,
    recurrence: recurrence::Recurrence,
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
        if plan.actions.iter().any(|it| matches!(it, Action::Rank { .. })) {
            self.trends.ranked_at = Some(now);
        }
    }
}
