//! A gang gets room for all the pods that it needs, or for none.
//!
//! The plan is made for every pod, and then again without each gang that it leaves short. Nothing
//! is stored but the gang's key on its claims, so a new coordinator finds the same.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use drover_api::autoscaling::FAILED;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use super::View;
use crate::cluster::{PROVISIONING_REQUEST, gang_key};
use crate::output::{GangProgress, PodSet, Provisioning, Purpose};
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, has_pods_to_evict};

/// How long a gang keeps the nodes that it has while it cannot have the rest. It outlasts a pool's
/// first two waits after a failed hardware check.
const PATIENCE: Duration = Duration::from_secs(75);
/// From the same moment: when it may try again.
const NEXT_TRY: Duration = Duration::from_secs(75 + 120);
/// A gang that gives way may leave enough for the next, so this many do so one at a time.
const ONE_AT_A_TIME: usize = 4;

/// The gangs of which no pod is bound yet. Once one is, its scheduler has let it start.
pub(super) fn not_started<'a>(cluster: &'a ClusterState) -> HashSet<&'a str> {
    let pods = &cluster.snapshot.cluster.pods;
    let templates = cluster
        .snapshot
        .cluster
        .replicas
        .iter()
        .chain(cluster.virtual_pods().sets.iter().map(|it| &it.0));
    let waiting = pods.pending().iter().chain(templates.map(|it| &it.template));
    let gangs = waiting.filter_map(|pod| cluster.gang_of(pod)).filter(|it| it.min_pods > 0);
    let mut keys: HashSet<_> = gangs.map(|it| it.key.as_str()).collect();
    if !keys.is_empty() {
        let bound = pods
            .unfinished()
            .filter(|pod| pod.gang.is_some() && pod.node.is_some() && pod.deleting.is_none());
        for gang in bound
            .filter_map(|pod| cluster.gang_of(pod))
            .filter(|it| !it.key.contains(PROVISIONING_REQUEST))
        {
            keys.remove(gang.key.as_str());
        }
    }
    keys
}

pub(super) fn all_or_nothing(
    view: &View,
    schedule: impl Fn(&View) -> Provisioning,
) -> Provisioning {
    if !view.plans_new_nodes || view.only_pods_of.is_some() {
        return schedule(view);
    }
    let (keys, mut view) = (not_started(view.cluster), view.clone());
    for (key, since) in &view.snapshot.trends.gangs_short_since {
        let (gave_up, next_try) = (PATIENCE.after(*since), NEXT_TRY.after(*since));
        if (gave_up..next_try).contains(&view.now) {
            let why = format!(
                "its gang, {key}, could not have all its nodes and gave back the rest; the next try is at {next_try:.0}"
            );
            view.held_gangs.insert(key.clone(), why);
        }
    }
    let mut attempt = 0;
    loop {
        let mut plan = schedule(&view);
        let open = keys.iter().filter(|key| !view.held_gangs.contains_key(**key));
        let mut short: Vec<_> =
            open.filter_map(|key| Some((*key, obstacle(key, &view, &plan)?))).collect();
        if short.is_empty() {
            plan.gangs =
                keys.iter().map(|key| ((*key).to_owned(), progress(key, &view, &plan))).collect();
            keep_or_abandon(&view, &mut plan);
            return plan;
        }
        // The one that has the fewest nodes gives way first.
        short.sort_by_cached_key(|(key, _)| (claims_of(key, view.snapshot).count(), Reverse(*key)));
        attempt += 1;
        short.truncate(if attempt <= ONE_AT_A_TIME { 1 } else { usize::MAX });
        view.held_gangs.extend(short.into_iter().map(|(key, why)| (key.to_owned(), why)));
    }
}

fn claims_of<'a>(key: &'a str, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a NodeClaim> {
    let claims = snapshot.claims.iter().map(AsRef::as_ref);
    claims.filter(move |it| {
        it.spec.gang.as_deref() == Some(key) && !it.is_leaving() && it.state().instance_id.is_some()
    })
}

fn count<'a>(key: &str, sets: impl Iterator<Item = &'a PodSet>) -> u32 {
    sets.filter(|it| it.gang.as_deref() == Some(key)).map(|it| it.count).sum()
}

/// How many more pods need room. Those of a request may be bound before it is told.
fn wanted(key: &str, view: &View) -> u32 {
    let least = view.cluster.gangs().get(key).map_or(0, |it| it.min_pods);
    let pods =
        view.snapshot.cluster.pods.unfinished().take_while(|_| key.contains(PROVISIONING_REQUEST));
    let bound = pods.filter(|it| {
        it.node.is_some() && it.deleting.is_none() && it.gang_key().as_deref() == Some(key)
    });
    least.saturating_sub(bound.count() as u32)
}

fn obstacle(key: &str, view: &View, plan: &Provisioning) -> Option<String> {
    let sets = plan
        .placements
        .iter()
        .flat_map(|it| &it.pods)
        .chain(plan.launches.iter().flat_map(|it| &it.pods));
    let (placed, wanted) = (count(key, sets), wanted(key, view));
    let left_over = plan.unschedulable.iter().find(|it| it.pods.gang.as_deref() == Some(key));
    (placed < wanted).then(|| match left_over {
        Some(it) => format!("its gang, {key}, needs room for {wanted} pods at once, and not all can have it: {}", it.reason),
        None => format!("its gang, {key}, needs room for {wanted} pods at once, and only {placed} have room or can cause a launch"),
    })
}

fn progress(key: &str, view: &View, plan: &Provisioning) -> GangProgress {
    let open = || plan.placements.iter().filter(|it| it.open);
    GangProgress {
        min_pods: wanted(key, view),
        with_room: count(key, open().flat_map(|it| &it.pods)),
        node: open().find(|it| count(key, it.pods.iter()) > 0).and_then(|it| it.node.clone()),
        obstacle: view.held_gangs.get(key).cloned(),
    }
}

fn keep_or_abandon(view: &View, plan: &mut Provisioning) {
    let snapshot = view.snapshot;
    let held = plan.gangs.iter().filter(|it| it.1.obstacle.is_some()).map(|(key, _)| {
        let since = snapshot.trends.gangs_short_since.get(key);
        (key.clone(), since.is_some_and(|since| view.now >= PATIENCE.after(*since)))
    });
    let requests = snapshot.cluster.provisioning_requests.iter();
    let failed =
        requests.filter(|it| it.status.as_ref().is_some_and(|it| it.conditions.is_true(FAILED)));
    for (key, has_given_up) in
        held.chain(failed.map(|it| (gang_key(PROVISIONING_REQUEST, &it.metadata), true)))
    {
        for claim in claims_of(&key, snapshot) {
            if !has_given_up {
                plan.needed.entry(claim.name().to_owned()).or_insert(Purpose::Pods);
            } else if !plan.needed.contains_key(claim.name())
                && !has_pods_to_evict(&view.cluster.node_of_claim(claim))
            {
                plan.abandoned.insert(claim.name().to_owned());
            }
        }
    }
}

/// Brings [`Trends::gangs_short_since`](crate::snapshot::Trends) up to date with a whole plan.
pub(crate) fn note_short_gangs(
    since: &mut BTreeMap<String, Timestamp>,
    snapshot: &Snapshot,
    plan: &Provisioning,
    now: Timestamp,
) {
    let before = std::mem::take(since);
    for (key, _) in plan.gangs.iter().filter(|it| it.1.obstacle.is_some()) {
        let began = before.get(key).copied().unwrap_or(now);
        if claims_of(key, snapshot).next().is_some()
            || (PATIENCE.after(began)..NEXT_TRY.after(began)).contains(&now)
        {
            since.insert(key.clone(), began);
        }
    }
}
