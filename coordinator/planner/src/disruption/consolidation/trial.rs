//! Plans as if some nodes were leaving, and judges whether that pays.

use std::collections::BTreeSet;

use drover_api::disruption::ConsolidationPolicy;
use drover_api::nodeclaim::LAUNCHED;
use drover_api::nodepool::Spell;
use drover_api::{CapacityType, NodeClaim, NodePool};
use jiff::Timestamp;

use super::balance::{self, Unit};
use super::candidates::Candidate;
use super::{PEACE, SPELL_STEP, pool_generations, price, still_stands};
use crate::disruption::{Context, has_pods_to_evict};
use crate::provision::{Launch, Provisioning, Purpose, provision_without};
use crate::snapshot::Snapshot;

const USUAL_MIN_SAVING: u32 = 5;
/// What moving a pod has to save, in dollars an hour: about 35 cents a month.
const POD_TOLL: f64 = 0.0005;
/// A move that restores a ratio may cost more. Its new nodes may be this much dearer than planned.
const REBALANCING_SLACK: f64 = 1.1;
/// A move counts as restoring a ratio if it puts right this much of the vCPUs that it removes.
const REBALANCING_GAIN: f64 = 0.25;

/// A move that pays.
pub(super) struct Move {
    /// Dollars an hour, after what the move has to save anyway. Moves are ranked by it.
    pub score: f64,
    pub old_price: f64,
    pub new_price: f64,
    pub launches: usize,
    pub restores_ratio: bool,
}

impl Move {
    /// What the new nodes may cost, should EC2 not have those planned. Half the saving is kept.
    pub fn ceiling(&self) -> f64 {
        let halfway = self.new_price.midpoint(self.old_price);
        if self.restores_ratio { halfway.max(self.new_price * REBALANCING_SLACK) } else { halfway }
    }
}

pub(super) struct Judge<'r, 'a> {
    context: &'r Context<'a>,
    present: &'r Provisioning,
    /// What already lacks room, which no move may add to.
    lacking: u64,
    /// What `balance::excess` is now, if any pool asks for a ratio.
    excess: Option<f64>,
    last_pod_change: Option<Timestamp>,
    last_waste: f64,
}

/// As a fraction.
fn least_saving(pool: &NodePool) -> f64 {
    f64::from(pool.spec.disruption.min_saving_percentage.unwrap_or(USUAL_MIN_SAVING)) / 100.0
}

fn lacking(provisioning: &Provisioning) -> u64 {
    let pods = provisioning.unschedulable.iter().map(|it| it.pods.count);
    pods.chain(provisioning.shortfalls.iter().map(|it| it.missing)).map(u64::from).sum()
}

/// The price of the dearest node that had to be launched because the last moves did not land as
/// planned. Until pods come or go, the scheduler would do the same again, so a move must save more.
/// An edit to a pool earns one more try, once the moved pods have had their peace.
fn last_waste(context: &Context, last_pod_change: Option<Timestamp>) -> f64 {
    let snapshot = context.snapshot;
    let spells =
        snapshot.pools.iter().filter_map(|it| it.status.as_ref()?.last_consolidation.as_ref());
    let spells: Vec<_> = spells
        .filter(|it| still_stands(it, last_pod_change) && !is_outdated(it, context))
        .collect();
    let unplanned = snapshot.claims.iter().filter(|claim| {
        let launched = claim.state().conditions.true_since(LAUNCHED);
        let is_during = |spell: &&Spell| {
            launched.is_some_and(|at| spell.from.0 < at && at <= SPELL_STEP.after(spell.until.0))
        };
        claim.spec.replaces.is_empty() && spells.iter().any(is_during)
    });
    unplanned.map(|claim| price(claim, &snapshot.catalog)).fold(0.0, f64::max)
}

fn is_outdated(spell: &Spell, context: &Context) -> bool {
    context.now > PEACE.after(spell.until.0)
        && spell.pool_generations.is_some_and(|then| then != pool_generations(context.snapshot))
}

impl<'r, 'a> Judge<'r, 'a> {
    pub fn new(context: &'r Context<'a>, present: &'r Provisioning) -> Self {
        let last_pod_change = context.snapshot.last_pod_change.values().max().copied();
        let mut judge = Self {
            context,
            present,
            lacking: lacking(present),
            excess: None,
            last_pod_change,
            last_waste: last_waste(context, last_pod_change),
        };
        judge.excess = balance::matters(context.snapshot)
            .then(|| judge.excess_after(&[], &Provisioning::default(), &[]));
        judge
    }

    fn excess_after(&self, gone: &[&str], outcome: &Provisioning, more: &[Unit]) -> f64 {
        let (snapshot, gone) = (self.context.snapshot, BTreeSet::from_iter(gone));
        let staying = snapshot
            .claims
            .iter()
            .filter(|claim| !claim.is_leaving() && !gone.contains(&claim.name()));
        let launched =
            outcome.launches.iter().map(|launch| Unit::of_launch(launch, &snapshot.catalog));
        let staying = staying.map(|claim| Unit::of_claim(claim, &snapshot.catalog));
        let units: Vec<_> = staying.chain(launched).chain(more.iter().copied()).collect();
        balance::excess(snapshot, &units)
    }

    pub fn try_without(&self, view: &Snapshot, nodes: &[&Candidate]) -> Option<Move> {
        let names: Vec<_> = nodes.iter().map(|node| node.claim.name()).collect();
        let outcome = provision_without(view, self.context.now, &names);
        let is_stranded =
            outcome.unschedulable.iter().flat_map(|it| &it.pods.pods).any(|pod| pod.node.is_some());
        if is_stranded
            || lacking(&outcome) > self.lacking
            || !nodes.iter().all(|node| self.permits(node, &outcome))
        {
            return None;
        }
        let (old_price, new_price) =
            (nodes.iter().map(|node| node.price).sum::<f64>(), outcome.cost_per_hour());
        let spares = self.spare_nodes(&outcome);
        let spares_price: f64 = spares.iter().map(|claim| price(claim, &view.catalog)).sum();
        let charge = spares_price.max(self.last_waste).max(self.second_move_price(nodes));
        let saving = old_price - new_price - charge;
        let score = saving - nodes.iter().map(|node| self.toll(node)).sum::<f64>();
        let gain_with = |more: &[Unit]| {
            self.excess.map_or(0.0, |before| before - self.excess_after(&names, &outcome, more))
        };
        // What is launched in place of the spare nodes can be of either kind, and undo the gain.
        let gain_if_refilled = |is_spot| {
            let refill = |it: &&'a NodeClaim| Unit { is_spot, ..Unit::of_claim(it, &view.catalog) };
            gain_with(&spares.iter().map(refill).collect::<Vec<_>>())
        };
        let gain = gain_with(&[]);
        let sure_gain = if spares.is_empty() {
            gain
        } else {
            gain.min(gain_if_refilled(true)).min(gain_if_refilled(false))
        };
        let removed: f64 =
            nodes.iter().map(|node| Unit::of_claim(node.claim, &view.catalog).vcpus).sum();
        let least_gain = (removed * REBALANCING_GAIN).min(self.excess.unwrap_or(0.0));
        // No saving stands against the waste of the last moves, so after any a ratio has to wait.
        let would_repeat =
            self.last_waste > 0.0 || nodes.iter().all(|it| self.is_of_the_last_moves(it));
        let restores_ratio = sure_gain > 0.0 && sure_gain >= least_gain && !would_repeat;
        let pays = score > 0.0 && gain >= 0.0;
        (pays || restores_ratio).then_some(Move {
            score,
            old_price,
            new_price,
            launches: outcome.launches.len(),
            restores_ratio,
        })
    }

    /// kube-scheduler gives evicted pods to the emptiest node, whatever was planned. So an empty
    /// node that is kept for headroom or other pods will be used up, and another be launched.
    fn spare_nodes(&self, outcome: &Provisioning) -> Vec<&'a NodeClaim> {
        let Context { snapshot, fleet, .. } = self.context;
        let claims = snapshot.claims.iter().map(AsRef::<NodeClaim>::as_ref);
        let is_refilled = outcome.launches.iter().any(|it| it.purpose == Purpose::Headroom);
        let spare = claims.filter(|claim| {
            let is_spare =
                |plan: &Provisioning| plan.needed.get(claim.name()) == Some(&Purpose::Headroom);
            let is_awaited = self.present.needed.get(claim.name()) == Some(&Purpose::Pods);
            // One that is planned to take some of the pods may still be counted on for its rest.
            let holds_headroom = is_spare(outcome) || (is_spare(self.present) && !is_refilled);
            holds_headroom || (is_awaited && claim.is_initialized())
        });
        spare.filter(|claim| !has_pods_to_evict(&fleet.machine(claim))).collect()
    }

    /// A spell never lands quite as planned, so there is always a little more to be had. Until pods
    /// come or go, moving the same ones again has to matter to their whole pool.
    fn second_move_price(&self, nodes: &[&Candidate]) -> f64 {
        let moved_before = |node: &&&Candidate| {
            node.moved_in.is_some_and(|spell| still_stands(spell, self.last_pod_change))
        };
        nodes.iter().find(moved_before).map_or(0.0, |node| {
            self.pool_price(&node.claim.spec.node_pool) * least_saving(node.pool)
        })
    }

    /// Whether the last moves launched and filled it. Split again, its pods would gather again.
    fn is_of_the_last_moves(&self, node: &Candidate) -> bool {
        let stands =
            |it: &Spell| still_stands(it, self.last_pod_change) && !is_outdated(it, self.context);
        !node.claim.spec.replaces.is_empty() && node.moved_in.is_some_and(stands)
    }

    fn pool_price(&self, pool: &str) -> f64 {
        let snapshot = self.context.snapshot;
        let claims = snapshot.claims.iter().filter(|claim| claim.spec.node_pool == pool);
        claims.map(|claim| price(claim, &snapshot.catalog)).sum()
    }

    fn permits(&self, node: &Candidate, outcome: &Provisioning) -> bool {
        let spell = node.pool.status.as_ref().and_then(|status| status.last_consolidation.as_ref());
        let is_backing_off = spell
            .and_then(|it| it.retry_at.as_ref())
            .is_some_and(|retry| self.context.now < retry.0);
        let stays_on_demand = node.claim.spec.capacity_type == CapacityType::OnDemand
            && node.pool.spec.spot.as_ref().and_then(|spot| spot.return_to_spot) == Some(false);
        let is_barred = |launch: &Launch| {
            is_backing_off || (stays_on_demand && launch.capacity_type == CapacityType::Spot)
        };
        !outcome.launches.iter().any(is_barred)
    }

    /// What removing this node has to save.
    fn toll(&self, node: &Candidate) -> f64 {
        let least = node.price * least_saving(node.pool);
        let per_pod = match node.pool.spec.disruption.consolidation_policy {
            Some(ConsolidationPolicy::Balanced) => {
                POD_TOLL.max(self.price_per_pod(&node.claim.spec.node_pool) / 2.0)
            }
            _ => POD_TOLL,
        };
        least.max(per_pod * node.pods as f64)
    }

    fn price_per_pod(&self, pool: &str) -> f64 {
        let claims = self.context.snapshot.claims.iter();
        let pods = claims
            .filter(|claim| claim.spec.node_pool == pool)
            .flat_map(|claim| self.context.fleet.machine(claim).pods)
            .filter(|pod| pod.is_workload())
            .count();
        self.pool_price(pool) / pods.max(1) as f64
    }
}
