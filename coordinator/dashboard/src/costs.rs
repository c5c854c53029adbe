//! The fleet's cost over time, in a bounded space: finely at first, and more coarsely as it grows.

use std::sync::Arc;

use drover_api::{CapacityType, NodeClaim};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

/// About one for each pixel of the chart.
const MOST_SAMPLES: usize = 720;
const FINEST: SignedDuration = SignedDuration::from_secs(5);
/// With this step the samples span ten days. From then on the oldest are dropped.
const COARSEST: SignedDuration = SignedDuration::from_secs(1280);

/// US dollars an hour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sample {
    at: Timestamp,
    spot: f64,
    /// With reserved capacity.
    on_demand: f64,
}

pub(crate) struct Costs {
    /// Oldest first.
    pub samples: Vec<Sample>,
    step: SignedDuration,
}

impl Default for Costs {
    fn default() -> Self {
        Self { samples: Vec::new(), step: FINEST }
    }
}

impl Costs {
    pub fn sample(&mut self, claims: &[Arc<NodeClaim>], at: Timestamp) {
        if self.samples.last().is_some_and(|last| at.duration_since(last.at) < self.step) {
            return;
        }
        if self.samples.len() >= MOST_SAMPLES {
            self.make_room();
        }
        let cost = |spot: bool| {
            let claims =
                claims.iter().filter(|it| (it.spec.capacity_type == CapacityType::Spot) == spot);
            claims.filter_map(|it| it.state().price_per_hour).fold(0.0, |sum, it| sum + it)
        };
        self.samples.push(Sample { at, spot: cost(true), on_demand: cost(false) });
    }

    fn make_room(&mut self) {
        if self.step < COARSEST {
            self.step *= 2;
            self.samples = self.samples.iter().step_by(2).copied().collect();
        } else {
            self.samples.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_rounds_leaves_a_bounded_history_of_the_last_ten_days() {
        let (mut costs, month) = (Costs::default(), 30 * 86_400);
        for second in (0..month).step_by(10) {
            costs.sample(&[], Timestamp::from_second(second).unwrap());
        }
        let age = |sample: &Sample| month - sample.at.as_second();
        assert_eq!(costs.samples.len(), MOST_SAMPLES);
        assert_eq!(age(&costs.samples[0]) / 86_400, 10);
        assert!(age(costs.samples.last().unwrap()) <= COARSEST.as_secs());
    }
}
