//! What the earlier steps of a round have decided about the nodes that exist or are in flight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::Pod;
use crate::consolidation::first_to_go;
use crate::disruption::{Context, Decisions};
use crate::output::{Command, DrainOverrides, Provisioning};
use crate::provisioning::Provisioned;
use crate::state::reason_of;

#[derive(Debug, Default)]
pub(crate) struct LifecycleInputs<'a> {
    /// By claim: the pods that are meant for it, pending or still on a leaving node.
    pub awaited: BTreeMap<&'a str, Vec<Arc<Pod>>>,
    /// How many pods in the cluster wait for a node that could be had.
    pub pending_pods: usize,
    /// The claims that must stay even when empty.
    pub needed: BTreeSet<&'a str>,
    /// The claims of a gang that has given up.
    pub abandoned: BTreeSet<&'a str>,
    /// The claims that their pools have too many of.
    pub surplus: BTreeSet<&'a str>,
    /// The leaving nodes that have a pod with no room yet on an open node.
    pub awaiting_room: BTreeSet<&'a str>,
    /// By node, for those of them with a pod that no node could take: which, and why.
    pub stranded: BTreeMap<String, String>,
    /// By claim: the uids of the only pods that may be evicted for now.
    pub first_to_go: BTreeMap<&'a str, BTreeSet<String>>,
    /// By claim: what rollouts, expiry and consolidation want done, and what its drain may
    /// override.
    pub commands: BTreeMap<&'a str, (Command, DrainOverrides)>,
}

impl<'a> LifecycleInputs<'a> {
    pub fn new(
        provisioned: &'a Provisioned,
        context: &Context<'a>,
        decisions: &Decisions<'a>,
    ) -> Self {
        let Provisioning { placements, launches, needed, surplus, abandoned, .. } =
            &provisioned.provisioning;
        let awaited = placements.iter().filter_map(|it| {
            Some((
                it.claim.as_deref()?,
                it.pods.iter().flat_map(|set| &set.pods).cloned().collect(),
            ))
        });
        let sets = placements
            .iter()
            .flat_map(|it| &it.pods)
            .chain(launches.iter().flat_map(|it| &it.pods));
        let commands = context.snapshot.claims.iter().filter_map(|claim| {
            let overrides = reason_of(claim).map(|it| context.budgets.overrides(claim, it));
            Some((claim.name(), (decisions.command(claim)?.clone(), overrides.unwrap_or_default())))
        });
        Self {
            awaited: awaited.collect(),
            pending_pods: sets.flat_map(|it| &it.pods).filter(|pod| pod.node.is_none()).count(),
            needed: needed
                .keys()
                .map(String::as_str)
                .chain(decisions.under_test.iter().copied())
                .collect(),
            abandoned: abandoned.iter().map(String::as_str).collect(),
            surplus: surplus.iter().map(String::as_str).collect(),
            awaiting_room: provisioned.awaiting_room.iter().map(String::as_str).collect(),
            stranded: provisioned.stranded.clone(),
            first_to_go: first_to_go(context),
            commands: commands.collect(),
        }
    }
}
