//! Applies commitments to nodes as AWS does each hour.
//!
//! Each is an amount that nodes use up at its rates. The list prices within a family are in
//! proportion to its sizes, so for Reserved Instances they serve as AWS's normalisation units.

use std::collections::BTreeMap;

use drover_api::commitment::{CommitmentSpec, CommitmentType};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::PricedNode;
use crate::catalog::InstanceType;
use crate::snapshot::Snapshot;

/// Those in force, in the order in which they apply.
pub struct Commitments<'a>(Vec<InForce<'a>>);

struct InForce<'a> {
    name: &'a str,
    spec: &'a CommitmentSpec,
    rates: Option<&'a BTreeMap<String, f64>>,
    reserved_type: Option<&'a InstanceType>,
    amount: f64,
    /// What it costs, used or not.
    cost: f64,
}

/// Money is in US dollars an hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bill {
    /// All of it, with commitments counted whether they are used or not.
    pub total: f64,
    /// By node: its extras, what no commitment covers, and its part of those that do.
    pub of_node: Vec<f64>,
    /// By node: the part of it that is covered, from 0 to 1.
    pub covered: Vec<f64>,
    /// By node: the first commitment that covers any of it.
    pub(crate) covered_by: Vec<Option<usize>>,
    pub commitments: Vec<CommitmentUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitmentUse {
    pub name: String,
    pub per_hour: f64,
    /// From 0 to 1.
    pub used: f64,
}

impl Bill {
    /// What is paid for commitments and not used.
    pub fn unused(&self) -> f64 {
        self.commitments.iter().map(|it| it.per_hour * (1.0 - it.used)).sum()
    }
}

impl<'a> Commitments<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let valid = snapshot
            .commitments
            .iter()
            .filter(|it| it.spec.is_in_force(now) && it.spec.faults().is_empty());
        let read = valid.filter_map(|it| {
            let spec = &it.spec;
            let reserved_type =
                spec.instance_type.as_ref().and_then(|name| snapshot.catalog.get(name));
            let reserved =
                reserved_type.zip(spec.count).map(|(it, count)| it.on_demand * f64::from(count));
            let amount = if spec.kind == CommitmentType::ReservedInstances {
                reserved?
            } else {
                spec.dollars_per_hour?
            };
            (amount > 0.0).then(|| InForce {
                name: it.metadata.name.as_deref().unwrap_or_default(),
                spec,
                rates: it
                    .status
                    .as_ref()
                    .map(|it| &it.rates)
                    .filter(|_| spec.savings_plan_id.is_some()),
                reserved_type,
                amount,
                cost: spec.dollars_per_hour.unwrap_or(discounted(amount, spec)),
            })
        });
        let mut all: Vec<_> = read.collect();
        all.sort_by_key(|it| (it.spec.kind, it.spec.zone.is_none(), it.name));
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn amounts(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|it| it.amount)
    }

    /// How much of a commitment a node uses, if that can cover it.
    pub(crate) fn rate(&self, index: usize, node: &PricedNode) -> Option<f64> {
        let (InForce { spec, rates, reserved_type, .. }, it) = (&self.0[index], node.on_demand?);
        let rate = match reserved_type {
            Some(own) => {
                let is_flexible = spec.zone.is_none() && !own.has_accelerator();
                let is_like = it.name == own.name || (is_flexible && it.family() == own.family());
                let is_there = spec.zone.as_ref().is_none_or(|zone| zone == node.zone);
                (is_like && is_there && node.is_standard).then_some(it.on_demand)?
            }
            None if spec.family.as_ref().is_some_and(|family| family != it.family()) => {
                return None;
            }
            None => rates
                .and_then(|all| all.get(&it.name).copied())
                .unwrap_or(discounted(it.on_demand, spec)),
        };
        (rate > 0.0).then_some(rate)
    }

    pub fn bill(&self, nodes: &[PricedNode]) -> Bill {
        let mut bill = Bill {
            of_node: nodes.iter().map(PricedNode::whole).collect(),
            covered: vec![0.0; nodes.len()],
            covered_by: vec![None; nodes.len()],
            ..Bill::default()
        };
        for (index, commitment) in self.0.iter().enumerate() {
            let open = nodes.iter().enumerate().filter(|(at, _)| bill.covered[*at] < 1.0);
            let open = open.filter_map(|(at, node)| {
                let rate = self.rate(index, node)?;
                // The largest discount goes first, and then the lowest rate.
                Some(((rate / node.on_demand?.on_demand * 1e6).round(), rate, at))
            });
            let mut open: Vec<_> = open.collect();
            open.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let mut left = commitment.amount;
            for (_, rate, at) in open {
                let part = (1.0 - bill.covered[at]).min(left / rate);
                if part < 1e-9 {
                    continue;
                }
                left -= part * rate;
                bill.covered[at] += part;
                bill.covered_by[at].get_or_insert(index);
                bill.of_node[at] +=
                    part * (rate / commitment.amount * commitment.cost - nodes[at].instance);
            }
            let used = (1.0 - left / commitment.amount).clamp(0.0, 1.0);
            bill.commitments.push(CommitmentUse {
                name: commitment.name.to_owned(),
                per_hour: commitment.cost,
                used,
            });
        }
        bill.total = bill.of_node.iter().fold(bill.unused() + 0.0, |sum, it| sum + it);
        bill
    }
}

fn discounted(price: f64, spec: &CommitmentSpec) -> f64 {
    price * (1.0 - spec.discount_percentage.unwrap_or(0.0) / 100.0)
}
