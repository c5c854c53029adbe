//! Puts a new search off while pods are coming and going all over the fleet.
//!
//! The first few nodes to be quiet would be moved onto the emptiest of the others. Those would then
//! have to be left in peace, though they are the ones most worth removing.

use drover_api::disruption::Reason;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use super::candidates::quiet_at;
use crate::disruption::mark_on;
use crate::snapshot::Snapshot;

/// The fleet is in flux while more than one node in this many has yet to be quiet.
const ONE_IN: usize = 10;
/// Some fleets always are.
const LONGEST_WAIT: Duration = Duration::from_secs(2 * 60);

#[derive(Debug, Default)]
pub struct Lull {
    awaited_since: Option<Timestamp>,
}

impl Lull {
    /// Whether a search that is due should be made now.
    pub fn has_come(&mut self, snapshot: &Snapshot, now: Timestamp) -> bool {
        let since = self.awaited_since.take().unwrap_or(now);
        let waits =
            now < LONGEST_WAIT.after(since) && is_in_flux(snapshot, now) && !has_queue(snapshot);
        self.awaited_since = waits.then_some(since);
        !waits
    }
}

fn is_in_flux(snapshot: &Snapshot, now: Timestamp) -> bool {
    let quiet_at = |claim: &NodeClaim| {
        quiet_at(claim.state().node_name.as_ref()?, snapshot.pool(&claim.spec.node_pool)?, snapshot)
    };
    let times: Vec<_> = snapshot.claims.iter().filter_map(|claim| quiet_at(claim)).collect();
    times.iter().filter(|at| now < **at).count() * ONE_IN > times.len()
}

/// The next step of a set that has been chosen does not wait.
fn has_queue(snapshot: &Snapshot) -> bool {
    snapshot.cluster.nodes.iter().any(|node| mark_on(node) == Some(Reason::Underutilized))
}
