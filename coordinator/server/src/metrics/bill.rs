//! The bill, who spends it, and how much of each commitment is used.

use std::sync::{Mutex, PoisonError};

use drover_explain::cost::{Costs, Grouping};
use drover_planner::Snapshot;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{Labels, Real};

/// The rest share one series.
const MOST_NAMESPACES: usize = 50;

static COSTS: Mutex<Option<Costs>> = Mutex::new(None);

/// It looks at every pod, so it is not done at each scrape.
pub fn measure_bill(snapshot: &Snapshot, now: Timestamp) {
    let costs = Costs::of(snapshot, &Grouping::Namespace, now).at_most(MOST_NAMESPACES);
    *COSTS.lock().unwrap_or_else(PoisonError::into_inner) = Some(costs);
}

pub(super) fn register(registry: &mut Registry) {
    let Some(costs) = &*COSTS.lock().unwrap_or_else(PoisonError::into_inner) else { return };
    let [spent, used, committed] = [(); 3].map(|()| Family::<Labels<1>, Real>::default());
    for row in &costs.rows {
        spent.get_or_create(&[("workload_namespace", row.name.clone())]).set(row.per_hour);
    }
    for it in &costs.commitments {
        used.get_or_create(&[("commitment", it.name.clone())]).set(it.used);
        committed.get_or_create(&[("commitment", it.name.clone())]).set(it.per_hour);
    }
    registry.register(
        "bill_dollars_per_hour",
        "Instances, disks, addresses and commitments",
        ConstGauge::new(costs.bill_per_hour),
    );
    registry.register(
        "idle_dollars_per_hour",
        "The part of the bill that no pod requests",
        ConstGauge::new(costs.idle_per_hour),
    );
    registry.register("namespace_dollars_per_hour", "A namespace's part of the bill", spent);
    registry.register("commitment_used_ratio", "How much of a commitment the nodes use", used);
    registry.register("commitment_dollars_per_hour", "What a commitment costs", committed);
}
