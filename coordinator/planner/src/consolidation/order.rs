//! Evicts the pods of a step from the largest down.
//!
//! kube-scheduler gives each pod to the emptiest node. Small pods that came first would be spread
//! over all the room that was planned, and leave no place for the large ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::{Duration, NodeClaim};

use crate::cluster::Pod;
use crate::disruption::Context;
use crate::state::step_of;

/// After this long, a large pod that is being held holds up no other.
const ORDERING_TIMEOUT: Duration = Duration::from_secs(20);

/// By claim, for those where some pods have to wait: the uids of the pods that do not.
pub(crate) fn first_to_go<'a>(context: &Context<'a>) -> BTreeMap<&'a str, BTreeSet<String>> {
    let mut steps: BTreeMap<_, Vec<&NodeClaim>> = BTreeMap::new();
    for claim in &context.snapshot.claims {
        let began = claim.state().draining_since.as_ref();
        let is_ordered = began.is_none_or(|began| context.now < ORDERING_TIMEOUT.after(began.0));
        if let Some(step) = step_of(claim).filter(|_| is_ordered) {
            steps.entry((&claim.spec.node_pool, step)).or_default().push(claim);
        }
    }
    let pods = |claim| {
        let pods = context.cluster.node_of_claim(claim).pods.iter().map(Arc::as_ref);
        pods.filter(|pod| pod.is_live_workload())
    };
    let mut first = BTreeMap::new();
    for step in steps.into_values() {
        let class = |pod: &Pod| pod.needs.requests.size_class();
        let largest = step.iter().flat_map(|claim| pods(claim)).map(class).max();
        let is_large = |pod: &&Pod| Some(class(pod)) == largest;
        for claim in step.into_iter().filter(|claim| !pods(claim).all(|pod| is_large(&pod))) {
            first.insert(
                claim.name(),
                pods(claim).filter(is_large).map(|it| it.uid.clone()).collect(),
            );
        }
    }
    first
}
