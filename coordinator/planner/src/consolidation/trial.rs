//! Plans as if some nodes of one pool were leaving, and judges whether that pays.

use drover_api::consolidation::ConsolidationResult;
use drover_api::disruption::ConsolidationPolicy;
use drover_api::{CapacityType, NodeClaim, NodePool};

use super::balance::{self, NodeCpus};
use super::candidates::{Candidate, usable_room};
use super::shortfall;
use crate::disruption::Context;
use crate::output::{Provisioning, Purpose};
use crate::pricing::PricedNode;
use crate::revisions::RevisionHistory;
use crate::scheduling::View;

const USUAL_MIN_SAVING: u32 = 5;
/// What moving a pod always has to save, in dollars an hour: about 35 cents a month.
const MIN_SAVING_PER_POD: f64 = 0.0005;
/// While the load changes, a saving is expected to last this many times as long as it has been
/// steady, within these bounds in seconds.
const LASTS: f64 = 5.0;
const HORIZONS: (f64, f64) = (120.0, 1800.0);
/// An eviction is priced at this many seconds of what the pool's average pod requests.
const EVICTION: f64 = 300.0;
/// The seconds for which old and new nodes are both paid for, and that a saving waits for a new
/// one.
const OVERLAP: f64 = 30.0;
const START: f64 = 50.0;
/// On average a Job's pod is half done.
const WORK_LOST: f64 = 0.5;
/// A step that restores a ratio may cost more. Its new nodes may be this much more expensive than
/// planned.
const REBALANCING_SLACK: f64 = 1.1;
/// A step counts as restoring a ratio if it puts right this much of the vCPUs that it removes.
const REBALANCING_GAIN: f64 = 0.25;

/// A step may leave this much more of the commitments unused, as no two sets of nodes use the same.
const COMMITMENT_SLACK: f64 = 0.01;

/// A step that pays.
pub(super) struct Saving {
    /// Dollars an hour, after what the step has to save anyway. Steps are ranked by it.
    pub score: f64,
    /// What the old and the new nodes add to the bill.
    pub old_price: f64,
    pub new_price: f64,
    /// The new instances' own price, which is what a launch is held to.
    instances: f64,
    pub launches: usize,
    pub restores_ratio: bool,
}

impl Saving {
    /// What the new nodes may cost, should EC2 not have those planned. Half the saving is kept.
    pub fn ceiling(&self) -> f64 {
        let halfway = self.instances + (self.old_price - self.new_price) / 2.0;
        if self.restores_ratio { halfway.max(self.instances * REBALANCING_SLACK) } else { halfway }
    }
}

pub(super) struct Evaluator<'r> {
    context: &'r Context<'r>,
    view: &'r View<'r>,
    pool: &'r NodePool,
    /// What already lacks room, which no step may add to.
    lacking: u64,
    /// The vCPUs that are on the wrong side of a ratio now.
    excess: f64,
    /// If it evicted nothing, only steps that need new nodes are in doubt.
    shortfall: Option<&'r ConsolidationResult>,
    /// The seconds for which a saving can be expected to last.
    horizon: f64,
    /// The pool's price for each of its pods.
    price_per_pod: f64,
    /// What one requests on average, in vCPUs.
    average_pod: f64,
    /// The least that a vCPU of requests costs on any of its nodes.
    pub unit_price: f64,
    /// The room on all nodes, in vCPUs.
    pub free: f64,
    /// The claims that stay and their prices, if there are commitments for them to use.
    staying: (Vec<&'r NodeClaim>, Vec<PricedNode<'r>>),
    /// What is paid for commitments and not used.
    unused: f64,
    pub covered: std::collections::HashSet<&'r str>,
}

fn lacking(provisioning: &Provisioning) -> u64 {
    let pods = provisioning.unschedulable.iter().map(|it| it.pods.count);
    pods.chain(provisioning.shortfalls.iter().map(|it| it.missing)).map(u64::from).sum()
}

impl<'r> Evaluator<'r> {
    pub fn new(
        history: &'r RevisionHistory,
        context: &'r Context,
        view: &'r View<'r>,
        present: &Provisioning,
    ) -> Self {
        let (mut total, mut requested, mut pods, mut unit_price) = (0.0, 0.0, 0, None);
        for state_node in history.claims.iter().map(|it| context.cluster.node_of_claim(it)) {
            let priced = context.priced(state_node.claim);
            let price = priced.whole();
            let work = state_node.pods.iter().filter(|pod| pod.is_workload());
            let room = state_node.node.map_or(0.0, |it| it.allocatable.in_cpus());
            requested += work.clone().map(|pod| pod.needs.requests.in_cpus()).sum::<f64>();
            (total, pods) = (total + price, pods + work.count());
            // A reserved node is paid for already, and says nothing of what room is worth.
            let own = (priced.instance > 0.0 && room > 0.0).then(|| price / room);
            unit_price = unit_price.into_iter().chain(own).reduce(f64::min);
        }
        let commitments = &context.prices.commitments;
        let staying = context
            .prices
            .of_claims(context.cluster, |it| !commitments.is_empty() && !it.is_leaving());
        Self {
            unused: commitments.bill(&staying.1).unused(),
            staying,
            covered: context.covered_claims(),
            context,
            view,
            pool: history.pool,
            lacking: lacking(present),
            excess: balance::excess_after(&[], &[], view.snapshot),
            shortfall: shortfall(history, context),
            horizon: (view.snapshot.trends.since_change(history.name, context.now))
                .map_or(f64::INFINITY, |steady| (steady * LASTS).clamp(HORIZONS.0, HORIZONS.1)),
            price_per_pod: total / pods.max(1) as f64,
            average_pod: requested / pods.max(1) as f64,
            unit_price: unit_price.unwrap_or(0.0),
            free: view
                .snapshot
                .claims
                .iter()
                .map(|it| usable_room(&context.cluster.node_of_claim(it)))
                .sum(),
        }
    }

    pub fn is_steady(&self) -> bool {
        self.horizon.is_infinite()
    }

    /// Whether any node may be worth moving, however well it is packed.
    pub fn has_idle_commitment(&self) -> bool {
        self.unused > MIN_SAVING_PER_POD
    }

    pub fn may_restore_ratio(&self) -> bool {
        self.excess > 0.0 && self.shortfall.is_none()
    }

    /// What any step has to save. Room that the pool is about to need again is no saving.
    fn threshold(&self) -> f64 {
        let growth = self
            .pool
            .metadata
            .name
            .as_ref()
            .and_then(|it| self.view.snapshot.trends.growth.get(it));
        self.shortfall.filter(|it| it.evicted).map_or(0.0, |it| it.margin())
            + growth.map_or(0.0, |it| it.in_cpus() * self.unit_price)
    }

    /// What removing this node has to save.
    pub fn disruption_cost(&self, node: &Candidate) -> f64 {
        let policy = &self.pool.spec.disruption;
        let least = f64::from(policy.min_saving_percentage.unwrap_or(USUAL_MIN_SAVING)) / 100.0;
        let is_balanced = policy.consolidation_policy == Some(ConsolidationPolicy::Balanced);
        let balanced = if is_balanced { self.price_per_pod / 2.0 } else { 0.0 };
        let eviction = self.average_pod * self.unit_price * EVICTION / self.horizon;
        let per_pod = MIN_SAVING_PER_POD.max(balanced).max(eviction);
        let lost_work = node.requested_by_jobs * self.unit_price * WORK_LOST;
        (node.price * least).max(per_pod * node.pods as f64) + lost_work
    }

    /// What it costs to have new nodes start first, over the time that the saving lasts.
    fn cost_of_launching(&self, old_price: f64, new_price: f64) -> f64 {
        let margin = self.shortfall.filter(|it| !it.evicted).map_or(0.0, |it| it.margin());
        margin + (new_price * OVERLAP + (old_price - new_price).max(0.0) * START) / self.horizon
    }

    /// The most that a step could save beyond what it has to, were its pods to need new nodes for
    /// this many vCPUs.
    pub fn best_score(&self, nodes: &[&Candidate], unplaced: f64) -> f64 {
        let saving: f64 = nodes.iter().map(|node| node.price - self.disruption_cost(node)).sum();
        saving - unplaced.max(0.0) * self.unit_price - self.threshold()
    }

    pub fn try_without(&self, nodes: &[&Candidate]) -> Option<Saving> {
        let names: Vec<_> = nodes.iter().map(|node| node.claim.name()).collect();
        let outcome = self.view.schedule_without(&names);
        if outcome.would_strand_pods
            || lacking(&outcome) > self.lacking
            || self.returns_to_spot_unasked(nodes, &outcome)
        {
            return None;
        }
        let prices = &self.context.prices;
        let old: Vec<_> = nodes.iter().map(|node| self.context.priced(node.claim)).collect();
        let new: Vec<_> = outcome.launches.iter().filter_map(|it| prices.of_launch(it)).collect();
        let others =
            self.staying.0.iter().zip(&self.staying.1).filter(|it| !names.contains(&it.0.name()));
        let others: Vec<_> = others.map(|it| *it.1).collect();
        let after = prices.commitments.bill(&[&others[..], &new].concat());
        if after.unused()
            > self.unused
                + COMMITMENT_SLACK * after.commitments.iter().map(|it| it.per_hour).sum::<f64>()
        {
            return None;
        }
        let (old_price, new_price) =
            (prices.marginal(&old, &others), prices.marginal(&new, &others));
        let covered = nodes.iter().map(|node| node.price).sum::<f64>() - old_price;
        let launching = if outcome.launches.is_empty() {
            0.0
        } else {
            self.cost_of_launching(old_price, new_price)
        };
        let score = self.best_score(nodes, 0.0)
            - covered
            - new_price
            - launching
            - self.price_of_kept_room(&outcome);
        let catalog = &self.view.snapshot.catalog;
        let launched: Vec<_> =
            outcome.launches.iter().map(|it| NodeCpus::of_launch(it, catalog)).collect();
        let gain = self.excess - balance::excess_after(&names, &launched, self.view.snapshot);
        let removed: f64 =
            nodes.iter().map(|node| NodeCpus::of_claim(node.claim, catalog).vcpus).sum();
        // One node may be more than a small excess calls for, but nothing smaller could mend it.
        let least_gain = match nodes {
            [_] => (removed * REBALANCING_GAIN).min(self.excess),
            _ => removed * REBALANCING_GAIN,
        };
        let pays = score > 0.0 && gain >= 0.0;
        let restores_ratio = !pays && self.may_restore_ratio() && gain > 0.0 && gain >= least_gain;
        let launches = launched.len();
        (pays || restores_ratio).then_some(Saving {
            score,
            old_price,
            new_price,
            instances: outcome.cost_per_hour(),
            launches,
            restores_ratio,
        })
    }

    /// A node that is kept for a recurring job would have to be bought again if other pods took it.
    fn price_of_kept_room(&self, outcome: &Provisioning) -> f64 {
        let is_taken = |name: &str| {
            self.view.snapshot.trends.awaits_pods(name, self.context.now)
                && outcome.needed.get(name) == Some(&Purpose::Pods)
        };
        let claims = self.view.snapshot.claims.iter().filter(|it| is_taken(it.name()));
        claims.map(|it| self.context.priced(it).whole()).sum()
    }

    fn returns_to_spot_unasked(&self, nodes: &[&Candidate], outcome: &Provisioning) -> bool {
        self.pool.spec.spot.as_ref().and_then(|spot| spot.return_to_spot) == Some(false)
            && nodes.iter().any(|it| it.claim.spec.capacity_type == CapacityType::OnDemand)
            && outcome.launches.iter().any(|it| it.capacity_type == CapacityType::Spot)
    }
}
