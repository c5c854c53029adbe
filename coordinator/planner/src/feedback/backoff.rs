//! Turns failures into outages, which grow longer while the same failure keeps coming back.

use std::collections::BTreeMap;

use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::outage::{Outage, Scope};
use crate::reason::DepartureReason;

/// Doubling stops here, so that a fix is noticed soon after it is made.
const LONGEST: u32 = 5 * 60;
/// A failure this long after the last outage ended is a new one. It exceeds the time that a node
/// takes to fail to join.
const MEMORY: Duration = Duration::from_secs(30 * 60);
/// How long an offering is left alone after EC2 wanted one of its instances back.
const AFTER_LOST_NODE: Duration = Duration::from_secs(3 * 60);
const AFTER_FAILED_START: Duration = Duration::from_secs(30);
/// Outlasts the pool's longest wait, so that the next try is with another type.
const TYPE_SET_ASIDE: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
pub struct Backoff(BTreeMap<Scope, (Outage, Duration)>);

impl Backoff {
    /// Failures during an outage come from launches that began before it, and do not lengthen it.
    pub fn fail(&mut self, scope: Scope, cause: String, first_wait: Duration, now: Timestamp) {
        self.0.retain(|_, (outage, _)| now < MEMORY.after(outage.until));
        let wait = match self.0.get(&scope) {
            Some((outage, _)) if now < outage.until => return,
            Some((_, last)) => {
                first_wait.max(Duration::from_secs(last.as_secs().saturating_mul(2).min(LONGEST)))
            }
            None => first_wait,
        };
        self.0.insert(scope.clone(), (Outage { scope, until: wait.after(now), cause }, wait));
    }

    /// Keeps a node's replacement from going the same way. To be called once for each departure.
    pub fn depart(&mut self, claim: &NodeClaim) {
        let state = claim.state();
        let (Some(departure), Some(instance_type), Some(zone)) =
            (&state.departure, &state.instance_type, &state.zone)
        else {
            return;
        };
        let cause = format!("{}: {}", claim.name(), departure.cause.message);
        let mut fail = |scope, wait| self.fail(scope, cause.clone(), wait, departure.since.0);
        let (instance_type, spec) = (instance_type.clone(), &claim.spec);
        let pool = Scope::Pool(spec.node_pool.clone());
        match DepartureReason::of(departure) {
            // Whether the fault is the machine's or the image's, the pool's waits grow if it
            // returns.
            Some(DepartureReason::FailedHardwareCheck) => fail(pool, AFTER_FAILED_START),
            Some(DepartureReason::NeverStarted) => {
                fail(pool, AFTER_FAILED_START);
                let class = spec.node_class.clone();
                fail(Scope::InstanceType { class, instance_type }, TYPE_SET_ASIDE);
            }
            Some(DepartureReason::SpotInterruption | DepartureReason::RebalanceRecommendation) => {
                let (zone, capacity_type) = (zone.clone(), spec.capacity_type);
                fail(Scope::Offering { instance_type, zone, capacity_type }, AFTER_LOST_NODE);
            }
            _ => {}
        }
    }

    /// For when a pool or class has been edited, which may have fixed it.
    pub fn reset(&mut self, is_fixed: impl Fn(&Scope) -> bool) {
        self.0.retain(|scope, _| !is_fixed(scope));
    }

    pub fn holds(&self, scope: &Scope, now: Timestamp) -> bool {
        self.0.get(scope).is_some_and(|(outage, _)| now < outage.until)
    }

    pub fn outages(&self, now: Timestamp) -> Vec<Outage> {
        self.0
            .values()
            .map(|(outage, _)| outage)
            .filter(|outage| now < outage.until)
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails at `second`, and returns the second at which launches may resume.
    fn fail(backoff: &mut Backoff, second: i64) -> i64 {
        let now = Timestamp::from_second(second).unwrap();
        backoff.fail(Scope::Everything, String::new(), Duration::from_secs(100), now);
        backoff.outages(now)[0].until.as_second()
    }

    #[test]
    fn waits_double_up_to_a_limit_and_start_over_after_a_quiet_spell() {
        let mut backoff = Backoff::default();
        let ends = [0, 50, 100, 300, 600, 5000].map(|second| fail(&mut backoff, second));
        assert_eq!(ends, [100, 100, 300, 600, 900, 5100]);
    }
}
