//! What nodes cost: the instance's price, what comes on top of it, and the bill under commitments.

mod commitments;
mod spot_risk;

use drover_api::labels::{self, DEDICATED, TENANCY};
use drover_api::overlay::NodeOverlaySpec;
use drover_api::{CapacityType, NodeClaim};
use jiff::Timestamp;

pub use commitments::{Bill, CommitmentUse, Commitments};
pub(crate) use spot_risk::{SpotRisk, record_interruptions};

use crate::catalog::{InstanceType, canonical_key, describes_type};
use crate::cluster::{Labels, Resources};
use crate::output::Launch;
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode};

/// An estimate. Dedicated Instances cost 6 to 10% more than shared ones.
const DEDICATED_FACTOR: f64 = 1.1;

/// One node, as the bill sees it. Money is in US dollars an hour.
#[derive(Clone, Copy, Debug)]
pub struct PricedNode<'a> {
    /// Set if it is bought on demand, so that a commitment may cover it.
    pub on_demand: Option<&'a InstanceType>,
    pub zone: &'a str,
    /// Whether it runs Linux on shared hardware, which is what Reserved Instances are for.
    pub is_standard: bool,
    pub instance: f64,
    /// Disks, address, licences and surplus credits.
    pub extras: f64,
}

impl<'a> PricedNode<'a> {
    /// With no extras.
    pub fn new(
        kind: Option<&'a InstanceType>,
        zone: &'a str,
        bought: CapacityType,
        labels: &Labels,
        instance: f64,
    ) -> Self {
        let is = |key: &str, value: &str| labels.get(key).is_some_and(|it| it == value);
        let is_standard = !is(labels::OS, "windows") && !is(TENANCY, DEDICATED);
        Self {
            on_demand: kind.filter(|_| bought == CapacityType::OnDemand),
            zone,
            is_standard,
            instance,
            extras: 0.0,
        }
    }

    /// With no commitment.
    pub fn whole(&self) -> f64 {
        self.instance + self.extras
    }
}

pub struct Prices<'a> {
    snapshot: &'a Snapshot,
    overlays: Vec<&'a NodeOverlaySpec>,
    pub commitments: Commitments<'a>,
}

impl<'a> Prices<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let mut overlays = snapshot.overlays_in_order();
        overlays.retain(|it| it.has_price());
        Self { snapshot, overlays, commitments: Commitments::new(snapshot, now) }
    }

    /// The price of an instance, from its list price and its node's other labels.
    pub fn adjusted(&self, listed: f64, it: &InstanceType, zone: &str, labels: &Labels) -> f64 {
        let is_dedicated = labels.get(TENANCY).is_some_and(|it| it == DEDICATED) && !it.is_metal();
        let listed =
            if is_dedicated { (listed * DEDICATED_FACTOR * 1e6).round() / 1e6 } else { listed };
        let applies = |overlay: &&&NodeOverlaySpec| {
            overlay.requirements.iter().all(|need| match canonical_key(&need.key) {
                labels::ZONE => need.admits(Some(zone)),
                key if describes_type(key) => need.admits(it.label(key).as_deref()),
                key => need.admits(labels.get(key).map(String::as_str)),
            })
        };
        self.overlays.iter().find(applies).and_then(|it| it.adjust(listed)).unwrap_or(listed)
    }

    fn extras(
        &self,
        class: &str,
        kind: Option<&InstanceType>,
        labels: &Labels,
        millicores: impl Fn() -> i64,
    ) -> f64 {
        self.snapshot.class(class).zip(kind).map_or(0.0, |(class, it)| {
            let credits =
                if it.is_burstable() { class.kind.usage_cost(it, millicores()) } else { 0.0 };
            class.kind.extra_cost(it, labels) + credits
        })
    }

    /// At the prices of now. Until EC2 has chosen, it is taken to get its first offering.
    pub fn of_claim<'c>(&self, state_node: &StateNode<'c>) -> PricedNode<'c>
    where
        'a: 'c,
    {
        let (spec, state) = (&state_node.claim.spec, state_node.claim.state());
        let first = spec.offerings.first();
        let kind = state.instance_type.as_ref().or(first.map(|it| &it.instance_type));
        let kind = kind.and_then(|name| self.snapshot.catalog.get(name));
        let zone = state.zone.as_ref().or(first.map(|it| &it.zone)).map_or("", String::as_str);
        let listed = kind.and_then(|it| {
            let listed = match spec.capacity_type {
                CapacityType::OnDemand => it.on_demand,
                CapacityType::Spot => *it.spot.get(zone)?,
                CapacityType::Reserved => return None,
            };
            (listed > 0.0).then(|| {
                self.adjusted(
                    listed,
                    it,
                    zone,
                    state_node.node.map_or(&spec.labels, |it| &it.labels),
                )
            })
        });
        let price =
            listed.or(state.price_per_hour).or(first.map(|it| it.price_per_hour)).unwrap_or(0.0);
        let requested =
            || state_node.pods.iter().map(|it| it.needs.requests.get(Resources::CPU)).sum();
        PricedNode {
            extras: self.extras(&spec.node_class, kind, &spec.labels, requested),
            ..PricedNode::new(kind, zone, spec.capacity_type, &spec.labels, price)
        }
    }

    pub fn of_launch<'l>(&self, launch: &'l Launch) -> Option<PricedNode<'l>>
    where
        'a: 'l,
    {
        let offering = launch.offerings.first()?;
        let kind = self.snapshot.catalog.get(&offering.instance_type);
        Some(PricedNode {
            extras: self.extras(&launch.class, kind, &launch.labels, || {
                launch.requested.get(Resources::CPU)
            }),
            ..PricedNode::new(
                kind,
                &offering.zone,
                launch.capacity_type,
                &launch.labels,
                offering.price_per_hour,
            )
        })
    }

    /// Each claim that `is_wanted`, with its price.
    pub fn of_claims<'c>(
        &self,
        cluster: &'c ClusterState<'a>,
        is_wanted: impl Fn(&NodeClaim) -> bool,
    ) -> (Vec<&'c NodeClaim>, Vec<PricedNode<'c>>) {
        let claims = cluster.snapshot.claims.iter().filter(|it| is_wanted(it));
        claims.map(|it| (it.as_ref(), self.of_claim(&cluster.node_of_claim(it)))).unzip()
    }

    /// What some nodes add to the bill of the others.
    pub fn marginal(&self, nodes: &[PricedNode], others: &[PricedNode]) -> f64 {
        if self.commitments.is_empty() {
            return nodes.iter().map(PricedNode::whole).sum();
        }
        self.commitments.bill(&[others, nodes].concat()).total - self.commitments.bill(others).total
    }
}
