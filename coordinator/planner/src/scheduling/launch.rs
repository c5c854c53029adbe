//! Turns a new node into a launch: its labels, and the other offerings that EC2 may choose from.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use drover_api::CapacityType;
use drover_api::labels::{EFA_INTERFACES, ZONE, ZONE_ID};
use drover_api::nodeclaim::Offering;
use drover_cloud::resources::EFA;

use super::capacity::{LaunchPlan, NewNode};
use super::limits::Usage;
use super::model::Model;
use super::offerings::{Offer, OfferingIndex};
use super::resource_vec::ResourceVec;
use crate::bitset::BitSet;
use crate::cluster::Resources;
use crate::output::{Launch, PodSet, Purpose};

/// Enough that some offering has capacity, and few enough to keep a claim and a request small.
const MOST_OFFERINGS: usize = 60;
/// Rather than pay more than this many times the plan's price, it is better to fail and plan anew.
const MAX_PRICE_FACTOR: f64 = 2.0;
/// On demand EC2 keeps to the order of the offerings. For spot it may take any of them.
const MAX_SPOT_PRICE_FACTOR: f64 = 1.2;

/// Each size of disk needs a launch template of its own.
const DISK_STEP_GIB: u64 = 10;

pub(super) fn offering(offerings: &OfferingIndex, offer: usize) -> Offering {
    Offering {
        instance_type: offerings.instance_type(offer).name.clone(),
        zone: offerings.template(offer).zone.clone(),
        price_per_hour: offerings.offers[offer].price,
    }
}

/// All that decides a new node's offerings: its offer, allowed offers, load and alternatives.
type Likeness = (usize, *const BitSet, ResourceVec, Rc<[usize]>);

pub(super) struct Launcher<'m, 'a> {
    model: &'m Model<'a>,
    /// By limit: how much more than planned each launch may take, were EC2 to choose otherwise.
    slack: Vec<i64>,
    known: HashMap<Likeness, Arc<[Offering]>>,
}

impl<'m, 'a> Launcher<'m, 'a> {
    pub fn new(model: &'m Model<'a>, launches: &LaunchPlan) -> Self {
        let mut users = vec![0; launches.remaining.left.len()];
        launches
            .new_nodes
            .iter()
            .flat_map(|it| &it.usage)
            .for_each(|(limit, _)| users[*limit] += 1);
        let slack = launches
            .remaining
            .left
            .iter()
            .zip(users)
            .map(|(left, users)| left.max(&0) / i64::max(users, 1));
        Self { model, slack: slack.collect(), known: HashMap::new() }
    }

    pub fn launch(&mut self, new_node: &NewNode, pods: Vec<PodSet>) -> Launch {
        let Model { capacity, groups, .. } = self.model;
        let template = capacity.offerings.template(new_node.offer);
        let pool = &capacity.pools[template.pool];
        let mut labels = template.labels.clone();
        labels.retain(|key, _| key != ZONE && key != ZONE_ID);
        let load =
            |resource: &str| capacity.dims.index(resource).map_or(0, |dim| new_node.load[dim]);
        let kind = capacity.offerings.instance_type(new_node.offer);
        if let Some(dim) = capacity
            .dims
            .index(Resources::STORAGE)
            .filter(|_| pool.class.is_some_and(|it| it.kind.least_storage(kind).is_some()))
        {
            let daemons = pool.sizes.allocatable(kind, Resources::STORAGE)
                - capacity.offerings.room(new_node.offer)[dim];
            let gib = (daemons + new_node.load[dim])
                .unsigned_abs()
                .div_ceil(1 << 30)
                .next_multiple_of(DISK_STEP_GIB);
            labels.insert(drover_api::labels::EPHEMERAL_STORAGE.to_owned(), gib.to_string());
        }
        let efas =
            load(EFA) + load(&drover_cloud::devices::devices_of(drover_cloud::devices::EFA_DRIVER));
        if efas > 0 && pool.class.is_some_and(|it| !it.has_fixed_efas) {
            labels.insert(EFA_INTERFACES.to_owned(), efas.to_string());
        }
        let mut planned_pods = new_node.spare.clone();
        for (group, count) in &new_node.pods {
            *planned_pods.entry(groups[*group].key.clone()).or_default() += count;
        }
        let likeness = (
            new_node.offer,
            Rc::as_ptr(&new_node.allowed),
            new_node.load.clone(),
            Rc::clone(&new_node.alternatives),
        );
        let offerings = match self.known.get(&likeness) {
            Some(known) => Arc::clone(known),
            None => self
                .offers(new_node)
                .into_iter()
                .map(|offer| offering(&capacity.offerings, offer))
                .collect(),
        };
        self.known.insert(likeness, Arc::clone(&offerings));
        Launch {
            pool: pool.name.to_owned(),
            class: pool.class_name().to_owned(),
            capacity_type: template.capacity_type,
            offerings,
            labels,
            size: pool.sizes.of(kind),
            requested: self.requested(new_node),
            devices: (capacity.dims.names().zip(&new_node.load))
                .filter(|(name, amount)| **amount > 0 && Resources::is_extended(name))
                .map(|(name, _)| name.to_owned())
                .collect(),
            pods,
            planned_pods,
            purpose: if new_node.purpose == Purpose::Pods {
                self.model.purpose(&new_node.pods)
            } else {
                new_node.purpose
            },
        }
    }

    fn requested(&self, new_node: &NewNode) -> Resources {
        let Model { capacity, groups, daemons, .. } = self.model;
        let mut total = Resources::default();
        for (daemon, _) in daemons
            .iter()
            .zip(&capacity.offerings.of_daemon)
            .filter(|(_, it)| it.has(new_node.offer))
        {
            total.add(&daemon.requests, 1);
        }
        for (group, count) in new_node.pods.iter().filter(|it| !groups[it.0].is_buffer()) {
            total.add(&groups[*group].needs().requests, (*count).into());
        }
        total
    }

    /// The chosen offer, then the others from the cheapest.
    fn offers(&self, new_node: &NewNode) -> Vec<usize> {
        let (capacity, offerings) = (&self.model.capacity, &self.model.capacity.offerings);
        let (chosen, template) = (new_node.offer, offerings.template(new_node.offer));
        let mut others: Vec<_> = new_node
            .alternatives
            .iter()
            .copied()
            .filter(|it| *it != chosen && new_node.allowed.has(*it))
            .collect();
        let within_limits = |usage: Usage| {
            usage
                .iter()
                .zip(&new_node.usage)
                .all(|((limit, amount), (_, planned))| *amount <= planned + self.slack[*limit])
        };
        let suits = |offer: &usize| {
            offerings.holds(*offer, &new_node.load)
                && offerings.template(*offer).shares_launch_with(template)
                && (offerings.instance_type(chosen).has_accelerator()
                    || !offerings.instance_type(*offer).has_accelerator())
                && (offerings.instance_type(chosen).is_metal()
                    || !offerings.instance_type(*offer).is_metal())
                && *offer != chosen
                && !new_node.alternatives.contains(offer)
                && within_limits(capacity.usage(*offer))
        };
        let most = if template.capacity_type == CapacityType::Spot {
            MAX_SPOT_PRICE_FACTOR
        } else {
            MAX_PRICE_FACTOR
        };
        let Offer { cost, price, .. } = offerings.offers[chosen];
        let affordable = (new_node.allowed.iter())
            .take_while(|it| offerings.offers[*it].cost <= cost * most)
            .filter(|it| offerings.offers[*it].price <= price * most);
        others
            .extend(affordable.filter(suits).take(MOST_OFFERINGS.saturating_sub(others.len() + 1)));
        others.sort_unstable();
        others.insert(0, chosen);
        others
    }
}
