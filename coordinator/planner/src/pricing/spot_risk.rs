//! Learns from the cluster's own spot interruptions which offerings to avoid.

use std::collections::HashMap;

use drover_api::NodeClaim;
use drover_api::nodepool::SpotInterruption;
use jiff::Timestamp;

use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;

const MOST_KEPT: usize = 100;
const DAYS_KEPT: i64 = 7;
/// What a fresh interruption weighs as on the price. It fades by a step a day, so that a plan does
/// not change by the minute.
const WEIGHT: f64 = 0.05;
const MOST_WEIGHT: f64 = 0.3;
/// The part of it that counts for the same type in other zones.
const ELSEWHERE: f64 = 1.0 / 3.0;

fn days_ago(it: &SpotInterruption, now: Timestamp) -> i64 {
    (now.duration_since(it.at.0).as_hours() / 24).max(0)
}

/// Adds those of a pool's claims to the list in its status.
pub(crate) fn record_interruptions(
    list: &mut Vec<SpotInterruption>,
    claims: &[&NodeClaim],
    now: Timestamp,
) {
    let interrupted = claims.iter().map(|it| it.state()).filter_map(|state| {
        let departure =
            state.departure.as_ref().filter(|it| DepartureReason::SpotInterruption.is_of(it))?;
        Some(SpotInterruption {
            at: departure.since.clone(),
            instance_type: state.instance_type.clone()?,
            zone: state.zone.clone()?,
        })
    });
    list.extend(interrupted);
    list.retain(|it| days_ago(it, now) < DAYS_KEPT);
    list.sort_by(|a, b| b.cmp(a));
    list.dedup();
    list.truncate(MOST_KEPT);
}

/// By instance type: the zone and the weight of each interruption.
pub(crate) struct SpotRisk<'a>(HashMap<&'a str, Vec<(&'a str, f64)>>);

impl<'a> SpotRisk<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for it in
            snapshot.pools.iter().flat_map(|it| &it.status).flat_map(|it| &it.spot_interruptions)
        {
            let weight = WEIGHT * (DAYS_KEPT - days_ago(it, now)).max(0) as f64 / DAYS_KEPT as f64;
            all.entry(it.instance_type.as_str()).or_default().push((it.zone.as_str(), weight));
        }
        Self(all)
    }

    /// As a part of the price.
    pub fn of(&self, instance_type: &str, zone: &str) -> f64 {
        let own = self.0.get(instance_type).into_iter().flatten();
        own.map(|it| if it.0 == zone { it.1 } else { it.1 * ELSEWHERE })
            .sum::<f64>()
            .min(MOST_WEIGHT)
    }
}
