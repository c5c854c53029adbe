//! What a pool's spec holds it to at one moment.

use drover_api::disruption::Reason;
use drover_api::nodepool::NodePoolSpec;
use drover_planner::budget_schedule::BudgetSchedule;
use jiff::Timestamp;

use crate::counted;

pub(super) fn of(spec: &NodePoolSpec, nodes: usize, now: Timestamp) -> Vec<String> {
    let mut all: Vec<_> =
        spec.limits.iter().map(|(name, most)| format!("at most {most} {name}")).collect();
    all.extend(
        spec.min_nodes_at(now).map(|it| format!("at least {}", counted(it as usize, "node"))),
    );
    all.extend(spec.replicas.map(|it| format!("exactly {}", counted(it as usize, "node"))));
    for it in spec.headroom_at(now) {
        all.extend(it.units.map(|it| format!("{} of headroom", counted(it as usize, "unit"))));
        all.extend(it.percentage.map(|it| format!("{it}% headroom")));
    }
    all.extend(spec.spot.as_ref().and_then(|it| it.percentage).map(|it| format!("{it}% spot")));
    all.extend(spec.share.map(|it| format!("a share of {it}")));
    all.extend(spec.is_shut_down(now).then(|| "shut down".to_owned()));
    let budgets = BudgetSchedule::new(&spec.disruption);
    let frozen = Reason::ALL
        .into_iter()
        .filter(|it| nodes > 0 && budgets.allowance(*it, nodes, now).nodes() == 0);
    let frozen: Vec<_> = frozen.map(|it| it.as_str()).collect();
    all.extend(
        (!frozen.is_empty()).then(|| format!("no budget now for {} nodes", frozen.join(" or "))),
    );
    all
}
