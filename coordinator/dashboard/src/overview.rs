//! All that the page shows at once.

use std::collections::{BTreeMap, HashMap};

use drover_explain::cost::{Costs, Grouping};
use drover_explain::{Decision, Status};
use drover_planner::forecast::forecast;
use serde::Serialize;

use crate::Round;
use crate::costs::Sample;
use crate::history::History;

/// More than anyone scrolls through. A node's own history is looked up in the whole log.
const SHOWN_DECISIONS: usize = 300;
const SHOWN_ITEMS: usize = 50;
const SHOWN_NAMESPACES: usize = 10;

#[derive(Serialize)]
pub(crate) struct Overview<'a> {
    cluster: String,
    status: Status,
    /// The claims that differ from what their pools would launch.
    outdated: Vec<String>,
    /// The last is of this round, so that the chart ends at the headline's figure.
    costs: Vec<Sample>,
    bill: Costs,
    unschedulable: Vec<Waiting<'a>>,
    gangs: Vec<Gang<'a>>,
    decisions: Vec<&'a Decision>,
    /// By claim: the name that a removed node had.
    removed: HashMap<&'a str, &'a str>,
}

#[derive(Serialize)]
struct Waiting<'a> {
    workload: &'a str,
    count: u32,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Gang<'a> {
    name: &'a str,
    min_pods: u32,
    with_room: u32,
    obstacle: Option<&'a str>,
}

impl<'a> Overview<'a> {
    pub fn new(
        cluster: String,
        Round { snapshot, provisioning, at }: &'a Round,
        history: &'a History,
    ) -> Self {
        let unschedulable = provisioning.unschedulable.iter().map(|it| Waiting {
            workload: &it.pods.workload,
            count: it.pods.count,
            reason: it.reason.to_string(),
        });
        let gangs = provisioning.gangs.iter().map(|(name, it)| Gang {
            name,
            min_pods: it.min_pods,
            with_room: it.with_room,
            obstacle: it.obstacle.as_deref(),
        });
        let earlier = history.costs.iter().copied().filter(|it| it.at < *at);
        // A flood of routine decisions must not empty the list of warnings.
        let mut counts = BTreeMap::<bool, usize>::new();
        let decisions = history.decisions.iter().filter(|it| {
            let count = counts.entry(it.warning).or_default();
            *count += 1;
            *count <= SHOWN_DECISIONS
        });
        Self {
            cluster,
            status: Status::of(snapshot, &history.interruptions, *at),
            outdated: forecast(snapshot, *at)
                .into_iter()
                .filter(|it| it.drift.is_some())
                .map(|it| it.claim)
                .collect(),
            costs: earlier.chain([Sample::of(&snapshot.claims, *at)]).collect(),
            bill: Costs::of(snapshot, &Grouping::Namespace, *at).at_most(SHOWN_NAMESPACES),
            unschedulable: unschedulable.take(SHOWN_ITEMS).collect(),
            gangs: gangs.take(SHOWN_ITEMS).collect(),
            decisions: decisions.collect(),
            removed: history
                .removed
                .iter()
                .map(|it| (it.claim.as_str(), it.answer.name.as_str()))
                .collect(),
        }
    }
}
