//! Scale-up: turns pending pods, and the pods of leaving nodes, into the claims to create.
//!
//! The pods of nodes that are disrupted voluntarily are scheduled apart, in a view made for them:
//! nodes that are queued for a rollout take none, so no pod is moved twice, and a pool with a batch
//! under way launches from the class on trial. All other demand gets classes that are known to work.

mod price_ceiling;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use drover_api::NodeClaim;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::{NodeClaimSpec, Phase};

use crate::disruption::{Context, Decisions};
use crate::output::{Command, Launch, Provisioning, Purpose};
use crate::revisions::{DesiredTemplate, RevisionHistory};
use crate::scheduling::View;
use crate::state::{is_replacement_for, reason_of, step_of};

pub(crate) struct Provisioned<'a> {
    /// Each pool is on the class and the template that serve its demand.
    pub view: View<'a>,
    pub provisioning: Provisioning,
    /// The claim to store for each launch, still without its token.
    pub claims: Vec<NodeClaimSpec>,
    /// The leaving nodes that must not be drained yet.
    pub awaiting_room: BTreeSet<String>,
    /// By node, for those of them with a pod that no node could take: which, and why.
    pub stranded: BTreeMap<String, String>,
}

/// By node name, the claims that are leaving voluntarily and are not being called back.
type Disrupting<'a> = HashMap<&'a str, (&'a NodeClaim, Reason)>;

pub(crate) fn provision<'a>(
    context: &Context<'a>,
    plans_new_nodes: bool,
    histories: &[RevisionHistory<'a>],
    decisions: &mut Decisions<'a>,
) -> Provisioned<'a> {
    let (mut view, mut provisioning) = for_demand(context, histories, plans_new_nodes);
    view.held_gangs.extend(
        provisioning.gangs.iter().filter_map(|(key, it)| Some((key.clone(), it.obstacle.clone()?))),
    );
    let mut stranded = provisioning.stranded();
    let mut awaiting_room: BTreeSet<_> =
        provisioning.nodes_awaiting_room().into_iter().map(str::to_owned).collect();
    let voluntary =
        context.snapshot.claims.iter().filter(|claim| claim.state().phase != Phase::Terminating);
    let voluntary: Disrupting = voluntary
        .filter_map(|it| {
            Some((
                context.cluster.node_of_claim(it).node?.name.as_str(),
                (it.as_ref(), reason_of(it)?),
            ))
        })
        .collect();
    let is_ordered = |claim: &NodeClaim| {
        matches!(
            decisions.commands.get(claim.name()),
            Some(Command::Bake | Command::Continue | Command::Force)
        )
    };
    let (disrupting, cancelled): (Disrupting, Disrupting) =
        voluntary.into_iter().partition(|(_, (claim, _))| is_ordered(claim));
    if !cancelled.is_empty() {
        // They are about to be reopened, and whatever is planned for their pods would go unused.
        let spared: BTreeSet<_> =
            cancelled.values().map(|(claim, _)| &claim.spec.node_pool).collect();
        provisioning
            .launches
            .retain(|it| !spared.contains(&it.pool) && sources(it, &cancelled).is_empty());
    }
    // A node from the last good template would take a batch's pods, and prove nothing.
    let held = histories
        .iter()
        .filter(|it| decisions.batching.contains(it.name) && it.pool_for_demand().is_some());
    let held: Vec<_> = held.map(|it| it.name).collect();
    let mut on_trial = disrupting.clone();
    on_trial.retain(|_, (claim, _)| held.contains(&claim.spec.node_pool.as_str()));
    provisioning.launches.retain(|it| sources(it, &on_trial).is_empty());
    let mut claims = specs(&provisioning.launches, &view, &disrupting);
    if !disrupting.is_empty() {
        let (planned, moving_view, mut moving) =
            plan_moves(&view, histories, &disrupting, decisions);
        awaiting_room.extend(
            disrupting.keys().filter(|it| !planned.contains_key(*it)).map(|it| (*it).to_owned()),
        );
        let disrupting = planned;
        awaiting_room.extend(moving.nodes_awaiting_room().into_iter().map(str::to_owned));
        // That view knows best of its own pods: it has the class on trial, and no other demand.
        stranded.retain(|node, _| !disrupting.contains_key(node.as_str()));
        stranded.extend(moving.stranded());
        awaiting_room.extend(awaiting_spares(context, &moving, &disrupting));
        // A step's nodes start together, so that its pods can go from the largest down.
        let step = |it: &(&'a NodeClaim, Reason)| Some((&it.0.spec.node_pool, step_of(it.0)?));
        let waiting = disrupting.iter().filter(|(node, _)| awaiting_room.contains(**node));
        let waiting: BTreeSet<_> = waiting.filter_map(|(_, it)| step(it)).collect();
        let held =
            disrupting.iter().filter(|(_, it)| step(it).is_some_and(|it| waiting.contains(&it)));
        awaiting_room.extend(held.map(|(node, _)| (*node).to_owned()));
        if !price_ceiling::within_ceiling(context, &mut moving, &disrupting, decisions) {
            provisioning.launches.retain(|it| sources(it, &disrupting).is_empty());
            claims = specs(&provisioning.launches, &view, &disrupting);
        }
        provisioning.needed.extend(moving.needed);
        if !moving.launches.is_empty() {
            // Other demand waits for the next round, so that the two cannot overshoot a limit
            // together.
            claims = specs(&moving.launches, &moving_view, &disrupting);
            provisioning.launches = moving.launches;
        }
    }
    Provisioned { view, provisioning, claims, awaiting_room, stranded }
}

/// Plans from what is known to work. Pods that only a changed template suits get that.
fn for_demand<'a>(
    context: &Context<'a>,
    histories: &[RevisionHistory],
    plans_new_nodes: bool,
) -> (View<'a>, Provisioning) {
    let snapshot = context.snapshot;
    let mut view = View { plans_new_nodes, ..View::new(context.cluster, context.now) };
    let mut is_held = false;
    for (history, pool) in histories.iter().zip(&mut view.pools) {
        let class = history.for_demand(snapshot, context.budgets.is_last_good_broken(history.name));
        view.classes.extend(class.map(|it| (history.name.to_owned(), it)));
        if let Some(last_good) = history.pool_for_demand() {
            (*pool, is_held) = (last_good, true);
        }
    }
    let provisioning = view.schedule();
    if is_held && provisioning.launches.is_empty() && !provisioning.unschedulable.is_empty() {
        let written = View { pools: snapshot.pools.clone(), ..view.clone() };
        let mut second = written.schedule();
        second.launches.retain(|it| it.purpose == Purpose::Pods);
        if !second.launches.is_empty() {
            return (written, second);
        }
    }
    (view, provisioning)
}

/// A batch's replacements belong in its own pool, so launches are made for one batch at a time,
/// from the oldest. Returns the disrupting nodes that the plan covers, and the view that it was
/// made in.
fn plan_moves<'a>(
    view: &View<'a>,
    histories: &[RevisionHistory],
    disrupting: &Disrupting<'a>,
    decisions: &Decisions,
) -> (Disrupting<'a>, View<'a>, Provisioning) {
    let batch_of = |claim: &'a NodeClaim| {
        Some(&claim.spec.node_pool).filter(|pool| decisions.batching.contains(pool.as_str()))
    };
    let mut by_age: Vec<_> = disrupting.values().map(|(claim, _)| *claim).collect();
    by_age.sort_by_key(|it| (it.state().departure.as_ref().map(|it| it.since.0), it.name()));
    let mut seen = BTreeSet::new();
    let batches: Vec<_> = by_age.into_iter().map(batch_of).filter(|it| seen.insert(*it)).collect();
    let plan = |count: usize| {
        let mut some = disrupting.clone();
        some.retain(|_, (claim, _)| batches[..count].contains(&batch_of(claim)));
        let mut view = moving_view(view, histories, &some, decisions);
        view.preferred_pool = batches[..count].last().copied().flatten().cloned();
        let mut moving = match some.values().any(|(_, reason)| *reason == Reason::Underutilized) {
            true => view.schedule_without(&[]),
            false => view.schedule(),
        };
        moving.launches.retain(|it| !replaced_by(it, &some).is_empty());
        (some, view, moving)
    };
    let all = plan(batches.len());
    let earlier = (1..batches.len()).filter(|_| !all.2.launches.is_empty());
    earlier.map(plan).find(|(_, _, moving)| !moving.launches.is_empty()).unwrap_or(all)
}

/// Nodes that a rollout will get to take no pods, unless they are replacements: one can be drifted
/// from the start, and would otherwise be followed by another without end. The headroom on them is
/// still there, so only a pool that is losing nodes to a rollout goes on asking for its own.
fn moving_view<'a>(
    view: &View<'a>,
    histories: &[RevisionHistory],
    disrupting: &Disrupting<'a>,
    decisions: &Decisions,
) -> View<'a> {
    let by_claim: HashMap<_, _> = disrupting.values().map(|(it, _)| (it.name(), *it)).collect();
    let is_replacement = |claim: &NodeClaim| {
        let mut replaced = claim.spec.replaces.iter().filter_map(|it| by_claim.get(it.as_str()));
        replaced.any(|old| is_replacement_for(claim, old))
    };
    let is_queued =
        |claim: &NodeClaim| decisions.queued.get(claim.name()) == Some(&Reason::Drifted);
    let cordoned = view.snapshot.claims.iter().filter(|it| is_queued(it) && !is_replacement(it));
    let cordoned = cordoned.map(|it| it.name()).collect();
    let mut view =
        View { cordoned, only_pods_of: Some(by_claim.into_keys().collect()), ..view.clone() };
    for (history, pool) in histories.iter().zip(&mut view.pools) {
        let is_rolled = |(claim, reason): &(&NodeClaim, Reason)| {
            claim.spec.node_pool == history.name && *reason != Reason::Underutilized
        };
        if !pool.spec.headroom.is_empty() && !disrupting.values().any(is_rolled) {
            Arc::make_mut(pool).spec.headroom.clear();
        }
        if decisions.batching.contains(history.name) {
            Arc::make_mut(pool).spec.template.clone_from(&history.target_pool.spec.template);
            view.classes.extend(history.target.clone().map(|it| (history.name.to_owned(), it)));
        }
    }
    view
}

/// The claims whose pods this launch takes.
fn sources<'a>(launch: &Launch, disrupting: &Disrupting<'a>) -> BTreeMap<&'a str, Reason> {
    let pods = launch.pods.iter().flat_map(|set| &set.pods);
    pods.filter_map(|pod| disrupting.get(pod.node.as_deref()?))
        .map(|(claim, reason)| (claim.name(), *reason))
        .collect()
}

/// A node that holds no pod stands in for the spare capacity of the nodes that its pool is rolling.
fn replaced_by<'a>(launch: &Launch, disrupting: &Disrupting<'a>) -> BTreeSet<&'a str> {
    let rolled = disrupting.values().filter(|(claim, reason)| {
        claim.spec.node_pool == launch.pool && *reason != Reason::Underutilized
    });
    let spares = rolled.filter(|_| launch.purpose != Purpose::Pods).map(|(claim, _)| claim.name());
    sources(launch, disrupting).into_keys().chain(spares).collect()
}

/// The nodes that wait for a replacement that no pod waits for: one for headroom or a least size.
fn awaiting_spares(
    context: &Context,
    moving: &Provisioning,
    disrupting: &Disrupting,
) -> Vec<String> {
    let starting = context
        .snapshot
        .claims
        .iter()
        .filter(|claim| !claim.is_initialized() && !claim.is_leaving());
    let mut waiting: BTreeSet<&str> =
        starting.flat_map(|claim| &claim.spec.replaces).map(String::as_str).collect();
    waiting.extend(moving.launches.iter().flat_map(|launch| replaced_by(launch, disrupting)));
    let is_short = |pool: &String| {
        moving.shortfalls.iter().any(|it| {
            it.pool == *pool && !matches!(it.purpose, Purpose::Headroom | Purpose::Buffer)
        })
    };
    let held = disrupting.iter().filter(|(_, (claim, _))| {
        waiting.contains(claim.name()) || is_short(&claim.spec.node_pool)
    });
    held.map(|(node, _)| (*node).to_owned()).collect()
}

fn specs(launches: &[Launch], view: &View, disrupting: &Disrupting) -> Vec<NodeClaimSpec> {
    let mut by_pool = HashMap::new();
    let spec = |launch: &Launch| {
        let pool = view.pool(&launch.pool)?;
        let class = view.class_of(pool)?;
        let origin = &by_pool
            .entry(launch.pool.clone())
            .or_insert_with(|| DesiredTemplate::new(pool, class))
            .origin;
        let template = &pool.spec.template;
        Some(NodeClaimSpec {
            node_pool: launch.pool.clone(),
            node_class: class.name.clone(),
            capacity_type: launch.capacity_type,
            offerings: launch.offerings.to_vec(),
            launch_token: String::new(),
            labels: launch.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            taints: template.spec.taints.clone(),
            startup_taints: template.spec.startup_taints.clone(),
            planned_pods: launch.planned_pods.clone(),
            devices: launch.devices.clone(),
            agent: class.has_agent,
            termination_grace_period: template.spec.termination_grace_period,
            expire_after: template.spec.expire_after,
            gang: launch.pods.iter().find_map(|it| it.gang.clone()),
            built_from: Some(origin.clone()),
            replaces: replaced_by(launch, disrupting).into_iter().map(str::to_owned).collect(),
        })
    };
    launches.iter().filter_map(spec).collect()
}
