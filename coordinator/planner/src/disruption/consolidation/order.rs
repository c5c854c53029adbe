//! Evicts the pods of a step from the largest down.
//!
//! kube-scheduler gives each pod to the emptiest node. Small pods that came first would be spread
//! over all the room that was planned, and leave no place for the large ones.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::Duration;
use drover_api::disruption::Reason;

use super::candidates::in_cpus;
use crate::cluster::Pod;
use crate::disruption::{Context, reason_of};

/// A pod goes together with those up to this many times its size.
const ALIKE: f64 = 3.0;
/// After this long, a large pod that is being held holds up no other.
const PATIENCE: Duration = Duration::from_secs(15);

/// By claim, for those where some pods have to wait: the uids of the pods that do not.
pub(in crate::disruption) fn first_to_go<'a>(
    context: &Context<'a>,
) -> BTreeMap<&'a str, BTreeSet<String>> {
    let step = context.snapshot.claims.iter().filter(|claim| {
        let began = claim.state().draining_since.as_ref();
        reason_of(claim) == Some(Reason::Underutilized)
            && began.is_none_or(|began| context.now < PATIENCE.after(began.0))
    });
    let size = |pod: &Pod| in_cpus(&pod.needs.requests);
    let pods = |claim| {
        let pods = context.fleet.machine(claim).pods.iter();
        pods.filter(|pod| pod.is_workload() && pod.deleting.is_none())
    };
    let largest =
        step.clone().flat_map(|claim| pods(claim)).map(|pod| size(pod)).fold(0.0, f64::max);
    let is_large = move |pod: &&&Pod| size(pod) * ALIKE >= largest;
    step.filter(|claim| !pods(claim).all(|pod| is_large(&pod)))
        .map(|claim| {
            (claim.name(), pods(claim).filter(is_large).map(|pod| pod.uid.clone()).collect())
        })
        .collect()
}
