//! Why a node exists, why it is of its type, and what keeps it.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::nodeclaim::Offering;
use drover_api::rollout::RolloutPhase;
use drover_api::{CapacityType, NodeClaim};
use drover_planner::Snapshot;
use drover_planner::cluster::Pod;
use drover_planner::forecast::{NodeForecast, forecast};
use drover_planner::output::{Provisioning, Purpose};
use drover_planner::state::ClusterState;
use jiff::Timestamp;

use super::{Answer, instance};
use crate::status::attention;
use crate::status::{NodeStatus, Use};
use crate::{Decision, at_most, counted};

const MOST_WORKLOADS: usize = 10;
const MOST_RIVALS: usize = 3;

impl Answer {
    /// `name` is that of a Node, a claim or an instance. `None` if there is none such.
    pub fn for_node<'a>(
        name: &str,
        snapshot: &Snapshot,
        plan: &Provisioning,
        decisions: impl IntoIterator<Item = &'a Decision>,
        now: Timestamp,
    ) -> Option<Self> {
        let Some(claim) = snapshot.claims.iter().find(|it| it.answers_to(name)) else {
            snapshot.cluster.nodes.iter().find(|it| it.name == name)?;
            let summary = "drover did not launch it, and never removes it. Its free room is used before any launch.";
            return Some(Self { name: name.to_owned(), ..Self::new("NotManaged", summary) });
        };
        let cluster_state = ClusterState::new(snapshot);
        let status = NodeStatus::of(claim, &cluster_state, snapshot);
        let pods = cluster_state.node_of_claim(claim).pods;
        let summary = format!("{} in pool {}: {}.", status.state, status.pool, instance(claim));
        let answer = Self::new(&status.phase.to_string(), summary)
            .with("Problems", attention::of_node(claim, &status, now))
            .with("Why it exists", origin(claim, plan))
            .with("Why this type", choice(claim))
            .with("What it runs", load(&status, pods))
            .with("Why it is leaving", departure(claim))
            .with("What keeps it", holds(claim, &status, pods, snapshot, now))
            .with("History", history(claim, decisions));
        Some(Self { name: status.name, ..answer })
    }

    /// For a claim as it was last seen.
    pub fn for_removed<'a>(
        claim: &NodeClaim,
        decisions: impl IntoIterator<Item = &'a Decision>,
        now: Timestamp,
    ) -> Self {
        let summary = format!(
            "Removed at {now:.0}. It was in pool {}: {}.",
            claim.spec.node_pool,
            instance(claim)
        );
        let answer = Self::new("Removed", summary)
            .with("Why it was removed", [why_removed(claim)])
            .with("Why it existed", origin(claim, &Provisioning::default()))
            .with("Why this type", choice(claim))
            .with("History", history(claim, decisions));
        Self {
            name: claim.state().node_name.as_deref().unwrap_or(claim.name()).to_owned(),
            ..answer
        }
    }
}

pub fn why_removed(claim: &NodeClaim) -> String {
    match &claim.state().departure {
        Some(it) => format!("{}: {}", it.cause.reason, it.cause.message),
        None => "Deleted: something other than the coordinator deleted its NodeClaim".to_owned(),
    }
}

fn origin(claim: &NodeClaim, plan: &Provisioning) -> Vec<String> {
    let mut wanted: BTreeMap<&str, usize> = BTreeMap::new();
    for (key, count) in &claim.spec.planned_pods {
        // What follows the last slash tells unlike pods of one workload apart.
        *wanted.entry(key.rsplit_once('/').map_or(key, |it| it.0)).or_default() += *count as usize;
    }
    let lines = wanted.iter().map(|(what, count)| match *what {
        "headroom" => format!("launched for {} of the pool's headroom", counted(*count, "unit")),
        workload => format!("launched for {} of {workload}", counted(*count, "pod")),
    });
    let mut lines = at_most(MOST_WORKLOADS, lines);
    if lines.is_empty() {
        lines.push("launched to bring the pool up to its minNodes or replicas".to_owned());
    }
    lines.extend(plan.needed.get(claim.name()).map(|purpose| {
        let what = match purpose {
            Purpose::Pods => "pods that are waiting for room",
            Purpose::Replicas => "the pool's replicas",
            Purpose::Headroom => "the pool's headroom",
            Purpose::Buffer => "a CapacityBuffer",
            Purpose::MinNodes => "the pool's minNodes",
        };
        format!("needed now for {what}")
    }));
    lines
}

fn choice(claim: &NodeClaim) -> Vec<String> {
    let (offerings, state) = (&claim.spec.offerings, claim.state());
    let Some(first) = offerings.first() else { return Vec::new() };
    let priced =
        |it: &Offering| format!("{} in {} (${:.4})", it.instance_type, it.zone, it.price_per_hour);
    let measure = match claim.spec.capacity_type {
        CapacityType::Spot => "the cheapest once the risk of interruption is weighed in",
        CapacityType::OnDemand => "the cheapest",
        CapacityType::Reserved => "reserved, and so already paid for",
    };
    let mut lines = vec![format!(
        "EC2 was given {} that the pool allows and the planned pods fit; the first, {}, was {measure}",
        counted(offerings.len(), "choice"),
        priced(first),
    )];
    let is_got = |it: &Offering| {
        Some(&it.instance_type) == state.instance_type.as_ref()
            && Some(&it.zone) == state.zone.as_ref()
    };
    lines.extend(offerings.iter().position(is_got).map(|rank| {
        match (rank, claim.spec.capacity_type) {
            (0, _) => "EC2 launched that one".to_owned(),
            (_, CapacityType::Spot) => format!(
                "EC2 launched choice {}: for spot, it puts spare capacity before the order given",
                rank + 1
            ),
            _ => format!("EC2 launched choice {}, having no room for the earlier ones", rank + 1),
        }
    }));
    let mut seen = vec![&first.instance_type];
    let rivals = offerings.iter().filter(|it| {
        let is_new = !seen.contains(&&it.instance_type);
        seen.push(&it.instance_type);
        is_new
    });
    let rivals: Vec<_> = rivals.take(MOST_RIVALS).map(priced).collect();
    if !rivals.is_empty() {
        lines.push(format!("the next best types were {}", rivals.join(", ")));
    }
    lines
}

fn load(status: &NodeStatus, pods: &[Arc<Pod>]) -> Vec<String> {
    let mut workloads: BTreeMap<_, usize> = BTreeMap::new();
    for pod in pods.iter().filter(|it| it.is_workload()) {
        *workloads.entry((&pod.namespace, &pod.workload)).or_default() += 1;
    }
    let lines = workloads.iter().map(|((namespace, name), count)| {
        format!("{} of {namespace}/{name}", counted(*count, "pod"))
    });
    let mut lines: Vec<_> = lines.collect();
    let share =
        |(what, it): (&str, Use)| Some(format!("{:.0}% of its {what}", it.share()? * 100.0));
    let shares = [("CPU", status.cpu), ("memory", status.memory), ("GPUs", status.gpus)];
    let shares: Vec<_> = shares.into_iter().filter_map(share).collect();
    if !shares.is_empty() {
        lines.push(format!("requested, with DaemonSets: {}", shares.join(", ")));
    }
    lines
}

fn departure(claim: &NodeClaim) -> Vec<String> {
    let Some(departure) = &claim.state().departure else {
        return claim
            .is_leaving()
            .then(|| "its claim was deleted".to_owned())
            .into_iter()
            .collect();
    };
    let cause = format!(
        "{}, since {}: {}",
        departure.cause.reason, departure.since.0, departure.cause.message
    );
    let deadline =
        departure.deadline.as_ref().map(|it| format!("it stops at {}, drained or not", it.0));
    [cause].into_iter().chain(deadline).collect()
}

fn holds(
    claim: &NodeClaim,
    status: &NodeStatus,
    pods: &[Arc<Pod>],
    snapshot: &Snapshot,
    now: Timestamp,
) -> Vec<String> {
    let mut lines: Vec<_> = claim.state().waiting_on.iter().map(|it| it.message.clone()).collect();
    let outlooks = if claim.is_initialized() { forecast(snapshot, now) } else { Vec::new() };
    let Some(forecast) = outlooks.into_iter().find(|it| it.claim == claim.name()) else {
        return lines;
    };
    if status.pods > 0 {
        lines.push(match &forecast.consolidation_obstacle {
            Some(obstacle) => format!("it is not consolidated: {obstacle}"),
            None => {
                "nothing bars its consolidation; it stays until its pods can be housed for enough less"
                    .to_owned()
            }
        });
        lines.extend(forecast.shortfall.as_ref().map(|it| {
            format!(
                "its pool's last consolidation saved ${:.4}/h of ${:.4}/h, so for now the next has to save ${:.4}/h more",
                it.saving, it.expected_saving, it.margin()
            )
        }));
    }
    let rollouts = snapshot
        .rollouts
        .iter()
        .filter(|it| it.spec.node_pool == claim.spec.node_pool && !it.spec.rollback);
    let stopped = rollouts.max_by_key(|it| it.order()).filter(|it| {
        matches!(
            it.state().phase,
            RolloutPhase::Paused | RolloutPhase::Aborted | RolloutPhase::Failed
        )
    });
    lines.push(match (&forecast.drift, stopped) {
        (Some(drift), Some(it)) => format!(
            "it is outdated ({drift}), and rollout {} is {}; see `drover rollout status`",
            it.name(),
            it.state().phase
        ),
        _ => roll(&forecast),
    });
    if let (Some(pod), Some(grace)) =
        (pods.iter().find(|it| it.is_protected(now)), claim.spec.termination_grace_period)
    {
        lines.push(format!("once it begins to leave, its terminationGracePeriod of {grace} deletes even pod {}/{}, which is marked do-not-disrupt", pod.namespace, pod.name));
    }
    lines.extend(forecast.expires.map(|at| format!("it expires at {at:.0}")));
    lines
}

fn roll(forecast: &NodeForecast) -> String {
    match (&forecast.drift, &forecast.roll_blocker, forecast.rolls_from) {
        (None, None, _) => "it is up to date, and nothing would hold a roll back".to_owned(),
        (None, Some(blocker), _) => {
            format!("it is up to date; a roll would have to wait: {blocker}")
        }
        (Some(drift), Some(blocker), _) => {
            format!("it is outdated ({drift}), and is not rolled: {blocker}")
        }
        (Some(drift), None, None) => {
            format!("it is outdated ({drift}), and waits for `drover rollout start`")
        }
        (Some(drift), None, Some(_)) => {
            format!("it is outdated ({drift}), and waits for its turn; see `drover rollout status`")
        }
    }
}

fn history<'a>(
    claim: &NodeClaim,
    decisions: impl IntoIterator<Item = &'a Decision>,
) -> Vec<String> {
    let mut own: Vec<_> = decisions
        .into_iter()
        .filter(|it| it.kind == "NodeClaim" && it.name == claim.name())
        .collect();
    own.sort_by_key(|it| it.at);
    own.iter().map(|it| format!("{:.0} {}: {}", it.at, it.reason, it.message)).collect()
}
