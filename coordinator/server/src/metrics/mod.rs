//! The coordinator's Prometheus metrics.
//!
//! No label holds the name of a node, a pod or an instance type, so the number of series does not
//! grow with the cluster. What has happened is counted here; what is so now is read from the cache
//! at each scrape, in `gauges`.

mod bill;
mod gauges;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use drover_api::NodeClaim;
use drover_api::nodeclaim::{INITIALIZED, Phase};
use drover_planner::Snapshot;
use drover_planner::output::{PodSet, Provisioning};
use drover_planner::snapshot::AgentHealth;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

pub use bill::measure_bill;
pub use gauges::Gauges;

type Words<const N: usize> = [(&'static str, &'static str); N];
type Labels<const N: usize> = [(&'static str, String); N];
type Real = Gauge<f64, AtomicU64>;

struct Recorded {
    actions: Family<Labels<2>, Counter>,
    launches: Family<Words<1>, Counter>,
    departures: Family<Labels<1>, Counter>,
    pods: Family<Words<1>, Gauge>,
    agents: Family<Words<1>, Gauge>,
    last_round: Real,
    round_seconds: Histogram,
    start_seconds: Histogram,
}

static RECORDED: LazyLock<Recorded> = LazyLock::new(|| Recorded {
    actions: Family::default(),
    launches: Family::default(),
    departures: Family::default(),
    pods: Family::default(),
    agents: Family::default(),
    last_round: Real::default(),
    // From 1 ms to 16 s.
    round_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
    start_seconds: Histogram::new([
        15.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 900.0,
    ]),
});

/// `verb` is the executor's phrase for the kind of action.
pub fn action_finished(verb: &'static str, worked: bool) {
    let result = if worked { "success" } else { "error" };
    let labels = [("action", verb.replace(' ', "_")), ("result", result.to_owned())];
    RECORDED.actions.get_or_create(&labels).inc();
}

/// Only changes count, so a new leader does not count the fleet that it finds.
pub fn claim_changed(old: Option<&NodeClaim>, new: &NodeClaim) {
    let Some(old) = old else { return };
    let (was, is) = (old.state(), new.state());
    if was.instance_id.is_none() && is.instance_id.is_some() {
        RECORDED
            .launches
            .get_or_create(&[("capacity_type", new.spec.capacity_type.as_str())])
            .inc();
    }
    if let Some((opened, created)) =
        is.conditions.true_since(INITIALIZED).zip(new.metadata.creation_timestamp.as_ref())
        && !old.is_initialized()
    {
        RECORDED.start_seconds.observe(opened.duration_since(created.0).as_secs_f64());
    }
    if new.is_leaving() && !old.is_leaving() {
        let reason = is.departure.as_ref().map_or("Deleted", |it| &it.cause.reason);
        RECORDED.departures.get_or_create(&[("reason", reason.to_owned())]).inc();
    }
}

pub fn round_planned(
    snapshot: &Snapshot,
    provisioning: &Provisioning,
    took: Duration,
    now: Timestamp,
) {
    RECORDED.round_seconds.observe(took.as_secs_f64());
    RECORDED.last_round.set(now.as_duration().as_secs_f64());

    let count = |set: &PodSet| set.pods.len();
    let booting = provisioning.placements.iter().filter(|it| !it.open).flat_map(|it| &it.pods);
    let launching = provisioning.launches.iter().flat_map(|it| &it.pods);
    let unschedulable = provisioning.unschedulable.iter().map(|it| &it.pods);
    set(&RECORDED.pods, "awaiting_node", booting.chain(launching).map(count).sum());
    set(&RECORDED.pods, "unschedulable", unschedulable.map(count).sum());
    set(&RECORDED.pods, "refused", snapshot.refusals.len());

    let expected = snapshot
        .claims
        .iter()
        .filter(|claim| claim.spec.agent && claim.state().phase == Phase::Running);
    let ids = expected.filter_map(|claim| claim.state().instance_id.as_ref());
    let is_faulty = |health: &&Arc<AgentHealth>| health.faults.iter().any(|it| it.remedy.is_some());
    let faulty = snapshot.agents.values().filter(is_faulty).count();
    set(&RECORDED.agents, "healthy", snapshot.agents.len() - faulty);
    set(&RECORDED.agents, "faulty", faulty);
    set(&RECORDED.agents, "missing", ids.filter(|id| !snapshot.agents.contains_key(*id)).count());
}

fn set(family: &Family<Words<1>, Gauge>, state: &'static str, count: usize) {
    family.get_or_create(&[("state", state)]).set(count.try_into().unwrap_or(i64::MAX));
}

/// `gauges` are the leader's. A standby says only that it is one.
pub fn encode(gauges: Option<Gauges>, now: Timestamp) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("drover");
    registry.register(
        "build",
        "The coordinator's version",
        Info::new([("version", env!("CARGO_PKG_VERSION"))]),
    );
    registry.register(
        "leader",
        "Whether this coordinator holds the Lease",
        ConstGauge::new(i64::from(gauges.is_some())),
    );
    if let Some(gauges) = gauges {
        let it = &*RECORDED;
        registry.register("actions", "Actions carried out or tried", it.actions.clone());
        registry.register("launches", "Instances launched", it.launches.clone());
        registry.register("departures", "Nodes that began to leave", it.departures.clone());
        registry.register("pods", "Pods that have no room on an open node", it.pods.clone());
        registry.register("agents", "Agents, by what they report", it.agents.clone());
        registry.register(
            "last_round_timestamp_seconds",
            "When a plan was last made",
            it.last_round.clone(),
        );
        registry.register(
            "round_duration_seconds",
            "Time to observe and plan once",
            it.round_seconds.clone(),
        );
        registry.register(
            "node_start_duration_seconds",
            "From a claim until its node takes pods",
            it.start_seconds.clone(),
        );
        gauges.register(&mut registry, now);
        bill::register(&mut registry);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}
