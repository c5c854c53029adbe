//! Replacing and removing nodes that still work: rolls, expiry and consolidation.
//!
//! All three only decide *which* nodes leave, through one [`gate`]. A leaving node's pods are then
//! demand like any other, so replacements are sized to the pods, and the lifecycle evicts nothing
//! until their room is ready. Until a node is terminated the decision can be taken back.

mod budgets;
mod deleted_pools;
mod expiration;
mod limits;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;
use drover_api::nodepool::NodePoolStatus;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::consolidation;
use crate::output::{Action, Blocker, Force, Order, WaitingOn};
use crate::provisioning::Housing;
use crate::revisions::Lineage;
use crate::snapshot::Snapshot;
use crate::state::{Fleet, Machine, has_pods_to_evict, is_going_for_good, mark_of, reason_of};

pub(crate) use budgets::{Gate, standstill};
pub(crate) use deleted_pools::Removal;
pub use expiration::BATCH_TIME;
pub(crate) use expiration::soft_limit;

/// A voluntary drain that PodDisruptionBudgets have held up for this long gives its place in the
/// pool's budget to another node.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Context<'a> {
    pub snapshot: &'a Snapshot,
    pub fleet: &'a Fleet<'a>,
    pub gate: Gate<'a>,
    /// The claims that have to start leaving now to be gone before they expire.
    pub expiring: BTreeSet<&'a str>,
    pub now: Timestamp,
}

#[derive(Default)]
pub(crate) struct Decisions<'a> {
    pub actions: Vec<Action>,
    pub orders: BTreeMap<&'a str, Order>,
    /// The claims that new pods are to pass by.
    pub next: BTreeMap<&'a str, Reason>,
    /// The claims that a rollout will get to.
    pub rolled: BTreeSet<&'a str>,
    /// The new claims that a batch is being judged by.
    pub under_test: BTreeSet<&'a str>,
    /// The pools that have a batch under way.
    pub batching: BTreeSet<&'a str>,
}

/// One round's voluntary disruptions.
pub(crate) struct Disruptions<'a> {
    context: Context<'a>,
    decisions: Decisions<'a>,
    lineages: Vec<Lineage<'a>>,
}

impl Context<'_> {
    /// Whether a departure that is under way has to stop evicting.
    pub fn should_stop(&self, machine: &Machine, reason: Reason) -> bool {
        let began = machine.claim.state().draining_since.as_ref();
        let is_stuck = began.is_some_and(|began| self.now >= DRAIN_PATIENCE.after(began.0));
        self.gate.may_continue(machine, reason).is_err()
            || (is_stuck && !self.gate.force(machine.claim, reason).after_grace)
    }
}

impl<'a> Disruptions<'a> {
    /// Decides on rolls and expiry, which do not depend on provisioning.
    pub fn new(snapshot: &'a Snapshot, fleet: &'a Fleet<'a>, now: Timestamp) -> Self {
        let lineages = Lineage::of_each_pool(snapshot);
        let gate = Gate::new(snapshot, fleet, now);
        let due = |lineage: &Lineage<'a>| {
            let at_once = gate.allowed(lineage.name, Reason::Expired).ok()?;
            Some(expiration::due(lineage.pool, &lineage.claims, at_once, now))
        };
        let expiring = lineages.iter().filter_map(due).flatten().collect();
        let mut context = Context { snapshot, fleet, gate, expiring, now };
        let mut decisions = Decisions::default();
        for lineage in &lineages {
            rollout::plan(lineage, &mut context, &mut decisions);
            for claim in &lineage.claims {
                if let Some(order) = by_age(claim, lineage, &mut context, &decisions) {
                    decisions.orders.insert(claim.name(), order);
                }
            }
        }
        consolidation::carry_on(&context, &mut decisions);
        deleted_pools::plan(&mut context, &mut decisions);
        Self { context, decisions, lineages }
    }

    /// Finds room for all pods, then looks for savings if there is nothing more pressing.
    pub fn house(&mut self) -> Housing {
        let housing =
            crate::provisioning::house(&self.context, &self.lineages, &mut self.decisions);
        let Snapshot { observer, is_gathering, .. } = self.context.snapshot;
        if observer.seeks_savings && !is_gathering {
            consolidation::rank(&self.lineages, &self.context, &mut self.decisions);
            if housing.claims.is_empty() {
                consolidation::search(
                    &self.lineages,
                    &mut self.context,
                    &housing,
                    &mut self.decisions,
                );
            }
        }
        housing
    }

    pub fn order(&self, claim: &NodeClaim) -> Option<&Order> {
        let unwanted = reason_of(claim).is_some() && !is_going_for_good(claim);
        self.decisions.orders.get(claim.name()).or(unwanted.then_some(&Order::Keep))
    }

    pub fn force(&self, claim: &NodeClaim) -> Force {
        reason_of(claim).map(|reason| self.context.gate.force(claim, reason)).unwrap_or_default()
    }

    pub fn first_to_go(&self) -> BTreeMap<&'a str, BTreeSet<String>> {
        consolidation::first_to_go(&self.context)
    }

    pub fn is_under_test(&self, claim: &NodeClaim) -> bool {
        self.decisions.under_test.contains(claim.name())
    }

    pub fn admit_empty(&mut self, machine: &Machine) -> Result<(), Blocker> {
        self.context.gate.admit(machine, Reason::Empty)
    }

    /// Brings the part of a pool's status that is about disruption up to date.
    pub fn record(&self, pool: &str, status: &mut NodePoolStatus) {
        if let Some(lineage) = self.lineages.iter().find(|lineage| lineage.name == pool) {
            lineage.record(status, self.context.snapshot);
            consolidation::record(lineage, status, &self.context);
        }
    }

    pub fn into_actions(self) -> Vec<Action> {
        let Self { context, decisions, .. } = self;
        let marks = context.snapshot.claims.iter().filter(|claim| !claim.is_leaving()).filter_map(
            |claim| {
                let machine = context.fleet.machine(claim);
                let wanted = decisions.next.get(claim.name()).copied();
                (mark_of(&machine) != wanted).then_some(Action::MarkNext {
                    node: machine.node?.name.clone(),
                    reason: wanted,
                })
            },
        );
        marks.chain(decisions.actions.iter().cloned()).collect()
    }
}

/// What a claim's age calls for, where no rollout has a say.
fn by_age(
    claim: &NodeClaim,
    lineage: &Lineage,
    context: &mut Context,
    decisions: &Decisions,
) -> Option<Order> {
    let (name, now) = (claim.name(), context.now);
    let is_due = |limit: &Timestamp| {
        now >= *limit && standstill(lineage.name, context.snapshot, now).is_none()
    };
    let overdue_since = expiration::hard_limit(claim, lineage.pool).filter(is_due);
    let reason = reason_of(claim);
    if overdue_since.is_none()
        && reason != Some(Reason::Expired)
        && !context.expiring.contains(name)
    {
        return None;
    }
    let is_in_batch = matches!(
        decisions.orders.get(name),
        Some(Order::Bake | Order::Proceed | Order::Insist | Order::Retire(_))
    );
    if is_in_batch || !claim.is_initialized() || is_going_for_good(claim) {
        return None;
    }
    let retire = |message: String| {
        Order::Retire(Departure {
            replace_first: true,
            ..Departure::new(Reason::Expired.as_str(), message, now)
        })
    };
    let machine = context.fleet.machine(claim);
    match (overdue_since, reason) {
        (Some(_), Some(Reason::Expired)) => Some(Order::Insist),
        (Some(limit), _) => Some(retire(format!("it passed its expireAfter at {limit:.0}"))),
        _ if decisions.rolled.contains(name) => None,
        (None, Some(_)) => (!has_pods_to_evict(&machine)
            || !context.should_stop(&machine, Reason::Expired))
        .then_some(Order::Proceed),
        (None, None) => Some(match context.gate.admit(&machine, Reason::Expired) {
            Ok(()) => retire(format!(
                "it reaches its expireAfter at {:.0}",
                expiration::soft_limit(claim, lineage.pool)?
            )),
            Err(blocker) => Order::Wait(WaitingOn::Disruption(Reason::Expired, blocker)),
        }),
    }
}
