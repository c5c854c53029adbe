//! The fleet's cost over time, in a bounded space: finely for the last hour, and then more coarsely.

use std::sync::Arc;

use drover_api::{CapacityType, NodeClaim};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// In seconds: up to this age, one sample is kept in each period of this length. Under 1,000 in all.
const TIERS: [(i64, i64); 3] = [(3600, 10), (86_400, 300), (8 * 86_400, 1800)];

/// US dollars an hour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sample {
    pub at: Timestamp,
    spot: f64,
    /// With reserved capacity.
    on_demand: f64,
}

impl Sample {
    pub fn of(claims: &[Arc<NodeClaim>], at: Timestamp) -> Self {
        let cost = |spot: bool| {
            let claims =
                claims.iter().filter(|it| (it.spec.capacity_type == CapacityType::Spot) == spot);
            let sum =
                claims.filter_map(|it| it.state().price_per_hour).fold(0.0, |sum, it| sum + it);
            (sum * 1e6).round() / 1e6
        };
        Self { at, spot: cost(true), on_demand: cost(false) }
    }
}

/// `samples` are from the oldest.
pub(crate) fn add(samples: &mut Vec<Sample>, claims: &[Arc<NodeClaim>], now: Timestamp) {
    let period = |at: Timestamp| {
        let (_, length) = TIERS.iter().find(|it| now.as_second() - at.as_second() <= it.0)?;
        Some((length, at.as_second() / length))
    };
    if samples.last().is_none_or(|last| last.at < now && period(last.at) != period(now)) {
        samples.push(Sample::of(claims, now));
        samples.retain(|it| period(it.at).is_some());
        samples.dedup_by_key(|it| period(it.at));
    }
}
