//! The nodes of a pool that no longer exists. They leave within the budgets and windows that it
//! had, and only if their pods can go elsewhere. If the pool comes back, those that are left stay.

use std::collections::BTreeMap;

use drover_api::NodeClaim;
use drover_api::disruption::Reason;

use super::{Context, Decisions};
use crate::output::{Blocker, Command, WaitingOn};
use crate::reason::DepartureReason;
use crate::scheduling::View;
use crate::state::{StateNode, has_pods_to_evict, is_going_for_good, reason_of};

pub(crate) struct Removal<'a> {
    pub claims: Vec<&'a NodeClaim>,
    /// By node: a pod that would have nowhere to go, were all of them to leave.
    stranded: BTreeMap<String, String>,
}

impl<'a> Removal<'a> {
    pub fn new(context: &Context<'a>) -> Self {
        let snapshot = context.snapshot;
        let claims: Vec<_> = (snapshot.claims.iter().map(AsRef::<NodeClaim>::as_ref))
            .filter(|it| snapshot.is_pool_deleted(&it.spec.node_pool) && !is_going_for_good(it))
            .collect();
        let names: Vec<_> = claims.iter().map(|it| it.name()).collect();
        let trial = (!names.is_empty())
            .then(|| View::new(context.cluster, context.now).schedule_without(&names));
        Self { claims, stranded: trial.map(|it| it.stranded()).unwrap_or_default() }
    }

    pub fn has_room(&self, state_node: &StateNode) -> Result<(), Blocker> {
        let why = state_node.node.and_then(|node| self.stranded.get(&node.name));
        why.map_or(Ok(()), |why| Err(Blocker::NoRoom(why.clone())))
    }
}

pub(super) fn plan<'a>(context: &mut Context<'a>, decisions: &mut Decisions<'a>) {
    let removal = Removal::new(context);
    for claim in &removal.claims {
        decisions.queued.insert(claim.name(), Reason::Drifted);
        let command = command(&context.cluster.node_of_claim(claim), &removal, context);
        decisions.commands.extend(command.map(|it| (claim.name(), it)));
    }
}

/// An empty node is left to go as any empty node does.
fn command(state_node: &StateNode, removal: &Removal, context: &mut Context) -> Option<Command> {
    let has_pods = has_pods_to_evict(state_node);
    if let Some(reason) = reason_of(state_node.claim) {
        let may_go_on =
            removal.has_room(state_node).is_ok() && !context.should_stop(state_node, reason);
        // One that was leaving for something else has pods that are still to be judged.
        let is_ours =
            DepartureReason::of_claim(state_node.claim) == Some(DepartureReason::PoolDeleted);
        return (!has_pods || (is_ours && may_go_on)).then_some(Command::Continue);
    }
    let departure =
        DepartureReason::PoolDeleted.replacing_first("its pool was deleted", context.now);
    let disrupt = Command::Disrupt(departure);
    if !has_pods {
        return (!state_node.claim.is_initialized()).then_some(disrupt);
    }
    let admitted = removal
        .has_room(state_node)
        .and_then(|()| context.budgets.admit(state_node, Reason::Drifted));
    Some(
        admitted
            .map_or_else(|blocker| Command::Wait(WaitingOn::PoolDeleted(blocker)), |()| disrupt),
    )
}
