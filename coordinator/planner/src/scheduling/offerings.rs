//! Every node that could be launched, numbered, so that what a pod allows is a set of numbers.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use drover_api::labels::HOSTNAME;
use drover_api::{CapacityType, Requirement};
use jiff::Timestamp;

use super::daemons::Daemon;
use super::devices::Devices;
use super::pod_groups::own_selectors;
use super::pools::{Pool, ReferencedLabels, ZonalTemplate, names};
use super::resource_vec::{self, ResourceIndex, UNLIMITED};
use crate::bitset::BitSet;
use crate::catalog::{InstanceType, canonical_key, describes_type};
use crate::cluster::{EBS_DRIVER, PodRequirements, Resources, Selector, attachments_of};
use crate::outage::{Outage, Scope, Target};
use crate::pricing::{PricedNode, Prices, SpotRisk};
use crate::snapshot::Snapshot;

/// A set of offers. Equal filters from [`OfferingIndex::intern`] are one allocation.
pub(super) type OfferingSet = Rc<BitSet>;

/// Each step up in the interruption rate (about 5% of nodes a month) weighs as 5% on the price.
const RISK_PER_BAND: f64 = 0.05;
/// A type with no published rate is taken to be middling.
const USUAL_BAND: u8 = 2;
/// Bare metal takes many minutes to boot, so it must be cheaper by this much to be chosen.
const METAL_SURCHARGE: f64 = 0.02;

/// Added to each node's cost, so that of two plans at one price the one with fewer nodes wins.
const FEWER_NODES: f64 = 1e-6;

/// An instance type at a template.
pub(super) struct Offer {
    pub template: usize,
    /// An index into the catalog.
    pub instance_type: usize,
    /// US dollars an hour.
    pub price: f64,
    /// What its node costs besides.
    pub extras: f64,
    /// Those two with risks weighed in, which is what plans minimise.
    pub cost: f64,
}

pub(super) struct OfferingIndex<'a> {
    pub types: &'a [InstanceType],
    pub templates: Vec<ZonalTemplate>,
    /// From the lowest cost.
    pub offers: Vec<Offer>,
    /// The offers that no outage covers.
    pub available: BitSet,
    /// The offers of burstable types and fractional GPUs, which are only for pods that ask for them.
    on_request: BitSet,
    /// By pool.
    pub of_pool: Vec<BitSet>,
    /// By daemon: the offers whose nodes would run it.
    pub of_daemon: Vec<BitSet>,
    /// For each template in turn, the offer of each instance type.
    of_template: Vec<Option<u32>>,
    /// The daemons, as `NAMESPACE/NAME` from the largest, each with its place in `of_daemon`.
    daemons_by_size: Vec<(String, usize)>,
    /// For each offer in turn, the room that its daemons leave.
    rooms: Vec<i64>,
    dims: usize,
    matches: RefCell<HashMap<Requirement, OfferingSet>>,
    interned: RefCell<HashSet<OfferingSet>>,
}

impl<'a> OfferingIndex<'a> {
    /// Lists the offers of the pools, and marks a pool that has none as unusable.
    pub fn new(
        snapshot: &'a Snapshot,
        prices: &Prices,
        pools: &mut [Pool],
        referenced: &ReferencedLabels,
        now: Timestamp,
    ) -> Self {
        let (mut offerings, risk) =
            (Self::empty(snapshot, pools.len()), SpotRisk::new(snapshot, now));
        for (index, pool) in
            pools.iter_mut().enumerate().filter(|(_, pool)| pool.unusable.is_none())
        {
            let listed = pool.types(offerings.types).and_then(|types| {
                let templates = pool.templates(index, snapshot, referenced, now)?;
                offerings.list(&types, templates, |it, template| {
                    price(it, template, pool, prices, &risk)
                })
            });
            pool.unusable = listed.err();
        }
        offerings.offers.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        offerings.of_pool = (0..pools.len())
            .map(|pool| offerings.select(|offer| offerings.template(offer).pool == pool))
            .collect();
        offerings.on_request = offerings.select(|offer| {
            let template = offerings.template(offer);
            template.reservation.is_none()
                && !pools[template.pool].allows_by_default(offerings.instance_type(offer))
        });
        offerings.of_template = vec![None; offerings.templates.len() * offerings.types.len()];
        for (offer, number) in offerings.offers.iter().zip(0..) {
            offerings.of_template[offer.template * offerings.types.len() + offer.instance_type] =
                Some(number);
        }
        let outages = snapshot.outages.iter().filter(|it| now < it.until);
        let (of_types, others): (Vec<_>, Vec<_>) =
            outages.partition(|it| matches!(it.scope, Scope::InstanceType { .. }));
        offerings.available = offerings.without(&others, pools);
        if !of_types.is_empty() {
            offerings.set_aside(&of_types, pools);
        }
        offerings
    }

    fn empty(snapshot: &'a Snapshot, pools: usize) -> Self {
        Self {
            types: &snapshot.catalog.instance_types,
            templates: Vec::new(),
            offers: Vec::new(),
            available: BitSet::default(),
            on_request: BitSet::default(),
            of_pool: vec![BitSet::default(); pools],
            of_daemon: Vec::new(),
            of_template: Vec::new(),
            daemons_by_size: Vec::new(),
            rooms: Vec::new(),
            dims: 0,
            matches: RefCell::default(),
            interned: RefCell::default(),
        }
    }

    fn list(
        &mut self,
        types: &[usize],
        templates: Vec<ZonalTemplate>,
        price: impl Fn(&InstanceType, &ZonalTemplate) -> Option<[f64; 3]>,
    ) -> Result<(), String> {
        let before = self.offers.len();
        for template in templates {
            let offer = |index: &usize| {
                let [price, extras, cost] = price(&self.types[*index], &template)?;
                Some(Offer {
                    template: self.templates.len(),
                    instance_type: *index,
                    price,
                    extras,
                    cost,
                })
            };
            let offers: Vec<_> = types.iter().filter_map(offer).collect();
            self.offers.extend(offers);
            self.templates.push(template);
        }
        if self.offers.len() == before {
            return Err(
                "none of its instance types has a price in its zones and capacity types".to_owned()
            );
        }
        Ok(())
    }

    /// A type is only suspected, so a pool that has no other keeps it.
    fn set_aside(&mut self, outages: &[&Outage], pools: &[Pool]) {
        let trusted = self.without(outages, pools);
        for pool in 0..pools.len() {
            if !self.default_offers(pool).and(&self.available).and(&trusted).is_empty() {
                self.available = self.available.minus(&self.of_pool[pool].minus(&trusted));
            }
        }
    }

    /// The offers of a pool that nobody has to ask for.
    pub fn default_offers(&self, pool: usize) -> BitSet {
        self.of_pool[pool].minus(&self.on_request)
    }

    /// Without the types on request that the pod does not ask for.
    pub fn as_asked(&self, offers: BitSet, needs: &PodRequirements) -> BitSet {
        let selectors = || needs.node_selectors().flat_map(|it| &it.0);
        if !selectors().any(|it| describes_type(canonical_key(&it.key))) {
            return offers.minus(&self.on_request);
        }
        let is_asked = |offer| selectors().any(|it| names(it, self.instance_type(offer)));
        offers.minus(&self.on_request.filter(|offer| !is_asked(offer)))
    }

    fn without(&self, outages: &[&Outage], pools: &[Pool]) -> BitSet {
        // There can be thousands of single offerings, but only a few wider outages.
        let (mut single, mut wide) = (HashSet::new(), Vec::new());
        for outage in outages {
            match &outage.scope {
                Scope::Offering { instance_type, zone, capacity_type } => {
                    single.insert((instance_type.as_str(), zone.as_str(), *capacity_type));
                }
                scope => wide.push(scope),
            }
        }
        self.select(|offer| {
            let it = self.target(offer, pools);
            !single.contains(&(it.instance_type, it.zone, it.capacity_type))
                && !wide.iter().any(|scope| scope.covers(&it))
        })
    }

    pub fn target<'s>(&'s self, offer: usize, pools: &'s [Pool]) -> Target<'s> {
        let template = self.template(offer);
        Target {
            pool: pools[template.pool].name,
            class: pools[template.pool].class_name(),
            instance_type: &self.instance_type(offer).name,
            quota_group: pools[template.pool].class.map_or("", |it| {
                it.kind.quota_group(&self.instance_type(offer).name, template.capacity_type)
            }),
            zone: &template.zone,
            capacity_type: template.capacity_type,
        }
    }

    /// Works out the room of each offer: what its node would have, less what its daemons take.
    pub fn measure(
        &mut self,
        pools: &[Pool],
        daemons: &[Daemon],
        devices: &Devices,
        dims: &ResourceIndex,
    ) {
        self.dims = dims.len();
        self.of_daemon = daemons.iter().map(|it| self.suiting(&it.pod.needs, pools)).collect();
        let requests: Vec<_> = daemons.iter().map(|it| dims.vector(&it.requests)).collect();
        let name = |it: &Daemon| format!("{}/{}", it.pod.namespace, it.pod.name);
        self.daemons_by_size = daemons.iter().map(name).zip(0..).collect();
        // A GiB weighs as a quarter of a vCPU.
        let size = |it: &Daemon| {
            it.requests.get(Resources::CPU) + (it.requests.get(Resources::MEMORY) >> 22)
        };
        self.daemons_by_size.sort_by_key(|(_, index)| std::cmp::Reverse(size(&daemons[*index])));
        let ebs = attachments_of(EBS_DRIVER);
        let unlimited = |name: &str| name.starts_with(&attachments_of("")) && name != ebs;
        let unlimited: Vec<_> = dims.names().map(unlimited).collect();
        let mut allocatable = vec![None; pools.len() * self.types.len()];
        let mut rooms = Vec::with_capacity(self.offers.len() * self.dims);
        for (index, offer) in self.offers.iter().enumerate() {
            let (pool, it) =
                (self.templates[offer.template].pool, &self.types[offer.instance_type]);
            let size: &Vec<i64> = allocatable[pool * self.types.len() + offer.instance_type]
                .get_or_insert_with(|| {
                    let amount = |(name, unlimited)| {
                        if unlimited {
                            UNLIMITED
                        } else {
                            devices
                                .on_new_node(name, &pools[pool], it)
                                .unwrap_or_else(|| pools[pool].sizes.allocatable(it, name))
                        }
                    };
                    dims.names().zip(unlimited.iter().copied()).map(amount).collect()
                });
            rooms.extend(size);
            let room = &mut rooms[index * self.dims..];
            for (request, _) in
                requests.iter().zip(&self.of_daemon).filter(|(_, runs)| runs.has(index))
            {
                resource_vec::add(room, request, -1);
            }
            // A node that cannot run its own daemons has room for nothing.
            if room.iter().any(|amount| *amount < 0) {
                room.fill(0);
            }
        }
        self.rooms = rooms;
    }

    /// The largest DaemonSet of these offers, if their daemons leave room for nothing on any.
    pub fn crowded_out_by(&self, offers: &BitSet) -> Option<&str> {
        let first = offers.iter().next()?;
        let is_full = |offer| self.room(offer).iter().all(|amount| *amount == 0);
        let largest = self.daemons_by_size.iter().find(|(_, it)| self.of_daemon[*it].has(first));
        largest.filter(|_| offers.iter().all(is_full)).map(|(name, _)| name.as_str())
    }

    pub fn priced(&self, offer: usize) -> PricedNode<'_> {
        let (Offer { price, extras, .. }, template) = (&self.offers[offer], self.template(offer));
        let node = PricedNode::new(
            Some(self.instance_type(offer)),
            &template.zone,
            template.capacity_type,
            &template.labels,
            *price,
        );
        PricedNode { extras: *extras, ..node }
    }

    pub fn template(&self, offer: usize) -> &ZonalTemplate {
        &self.templates[self.offers[offer].template]
    }

    pub fn instance_type(&self, offer: usize) -> &'a InstanceType {
        &self.types[self.offers[offer].instance_type]
    }

    /// The offers that differ from this one in their zone at most.
    pub fn in_each_zone(&self, offer: usize) -> impl Iterator<Item = usize> + '_ {
        let Offer { template, instance_type, .. } = self.offers[offer];
        // The templates of a variant are listed together.
        let first = self.templates[..template]
            .iter()
            .rposition(|it| !it.shares_launch_with(&self.templates[template]))
            .map_or(0, |it| it + 1);
        let alike = (first..self.templates.len()).take_while(move |it| {
            self.templates[*it].shares_launch_with(&self.templates[template])
        });
        alike.filter_map(move |template| {
            Some(self.of_template[template * self.types.len() + instance_type]? as usize)
        })
    }

    pub fn room(&self, offer: usize) -> &[i64] {
        &self.rooms[offer * self.dims..][..self.dims]
    }

    pub fn holds(&self, offer: usize, request: &[i64]) -> bool {
        resource_vec::fits(request, self.room(offer))
    }

    /// The cheapest of some offers that holds a request.
    pub fn cheapest(&self, among: &BitSet, request: &[i64]) -> Option<usize> {
        among.iter().find(|offer| self.holds(*offer, request))
    }

    pub fn label(&self, offer: usize, key: &str) -> Option<Cow<'_, str>> {
        let key = canonical_key(key);
        if describes_type(key) {
            self.instance_type(offer).label(key)
        } else {
            template_label(self.template(offer), key).map(Cow::Borrowed)
        }
    }

    /// A label's value for each type or each template, whichever decides it, and an offer's place
    /// there.
    pub fn labels(
        &self,
        key: &str,
    ) -> (Vec<Option<Cow<'_, str>>>, impl Fn(usize) -> usize + Clone) {
        let key = canonical_key(key);
        let by_type = describes_type(key);
        let values = if by_type {
            self.types.iter().map(|it| it.label(key)).collect()
        } else {
            self.templates.iter().map(|it| template_label(it, key).map(Cow::Borrowed)).collect()
        };
        let place = move |offer: usize| {
            let Offer { instance_type, template, .. } = self.offers[offer];
            if by_type { instance_type } else { template }
        };
        (values, place)
    }

    pub fn select(&self, wanted: impl Fn(usize) -> bool) -> BitSet {
        BitSet::of(self.offers.len(), (0..self.offers.len()).filter(|offer| wanted(*offer)))
    }

    pub fn none(&self) -> BitSet {
        BitSet::none(self.offers.len())
    }

    pub fn of_capacity_type(&self, capacity_type: CapacityType) -> OfferingSet {
        self.meeting(&crate::cluster::equals(
            drover_api::labels::CAPACITY_TYPE,
            capacity_type.as_str(),
        ))
    }

    pub fn meeting(&self, requirement: &Requirement) -> OfferingSet {
        if let Some(known) = self.matches.borrow().get(requirement) {
            return Rc::clone(known);
        }
        let (values, place) = self.labels(&requirement.key);
        let admits: Vec<_> = values.iter().map(|it| requirement.admits(it.as_deref())).collect();
        let offers = Rc::new(self.select(|offer| admits[place(offer)]));
        self.matches.borrow_mut().insert(requirement.clone(), Rc::clone(&offers));
        offers
    }

    /// Those of some offers that match one of the selectors.
    pub fn matching(&self, among: &BitSet, selectors: &[Selector]) -> BitSet {
        let of = |selector: &Selector| {
            selector.0.iter().fold(among.clone(), |all, it| all.and(&self.meeting(it)))
        };
        selectors.iter().fold(self.none(), |any, selector| any.or(&of(selector)))
    }

    /// The offers of the pools that `wanted` accepts.
    pub fn of_pools(&self, pools: &[Pool], wanted: impl Fn(&Pool) -> bool) -> BitSet {
        let offers = pools.iter().zip(&self.of_pool).filter(|(pool, _)| wanted(pool));
        offers.fold(self.none(), |all, (_, offers)| all.or(offers))
    }

    /// The offers whose taints and labels suit a pod.
    pub fn suiting(&self, needs: &PodRequirements, pools: &[Pool]) -> BitSet {
        let tolerated =
            self.of_pools(pools, |pool| needs.barred_by(&pool.spec.template.spec.taints).is_none());
        own_selectors(needs).fold(tolerated, |offers, selectors| self.matching(&offers, selectors))
    }

    pub fn intern(&self, offers: BitSet) -> OfferingSet {
        let mut interned = self.interned.borrow_mut();
        if let Some(known) = interned.get(&offers) {
            return Rc::clone(known);
        }
        let filter = Rc::new(offers);
        interned.insert(Rc::clone(&filter));
        filter
    }
}

fn template_label<'s>(template: &'s ZonalTemplate, key: &str) -> Option<&'s str> {
    match key {
        // A new node has a name, and it is none that a selector could list.
        HOSTNAME | Selector::NODE_NAME => Some("(new node)"),
        _ => template.labels.get(key).map(String::as_str),
    }
}

/// The `price`, the `extras` and the `cost` of an offer, if there is one.
fn price(
    it: &InstanceType,
    template: &ZonalTemplate,
    pool: &Pool,
    prices: &Prices,
    learned: &SpotRisk,
) -> Option<[f64; 3]> {
    // What is paid for anyway has a token cost, so that few nodes are filled and not many.
    let token = f64::from(it.vcpus.max(1)) * 1e-4;
    let extras = || pool.class.map_or(0.0, |class| class.kind.extra_cost(it, &template.labels));
    let (listed, risk) = match (template.capacity_type, &template.reservation) {
        (_, Some((reserved, _))) => return (*reserved == it.name).then(|| [0.0, extras(), token]),
        (CapacityType::Spot, _) => {
            let published = RISK_PER_BAND * f64::from(it.interruption_band.unwrap_or(USUAL_BAND));
            (*it.spot.get(&template.zone)?, published + learned.of(&it.name, &template.zone))
        }
        _ => (it.on_demand, 0.0),
    };
    (listed > 0.0 && listed.is_finite() && it.zones.contains(&template.zone)).then(|| {
        let (price, extras) =
            (prices.adjusted(listed, it, &template.zone, &template.labels), extras());
        let surcharge = risk + if it.is_metal() { METAL_SURCHARGE } else { 0.0 };
        [
            price,
            extras,
            if price > 0.0 { price * (1.0 + surcharge) } else { token } + extras + FEWER_NODES,
        ]
    })
}
