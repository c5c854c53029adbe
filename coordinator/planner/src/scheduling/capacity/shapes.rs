//! Boils thousands of offers down to the few that a cheapest plan could use.
//!
//! An offer is dropped when another costs no more, has as much room and admits the same pods.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::NodeSelection;
use super::packing::Merged;
use crate::bitset::BitSet;
use crate::catalog::describes_type;
use crate::scheduling::limits::{Usage, raise};
use crate::scheduling::offerings::OfferingSet;
use crate::scheduling::resource_vec;
use crate::scheduling::resource_vec::{ResourceVec, fits};

/// An offer as packing sees it.
#[derive(Clone)]
pub(super) struct Candidate {
    pub offer: usize,
    /// Other offers with as much room, which together with it meet the pool's `minValues`.
    pub alternatives: Rc<[usize]>,
    pub cost: f64,
    /// The cost with the use of scarce limits weighed in.
    pub weighed: f64,
    /// In the binding resources.
    pub room: ResourceVec,
    pub profile: usize,
    pub accelerated: bool,
    pub usage: Usage,
}

pub(super) struct Shapes {
    all: Vec<Candidate>,
    /// The classes of item that candidates admit.
    pub profiles: Vec<BitSet>,
}

impl Shapes {
    pub fn new(
        selection: NodeSelection,
        items: &[Merged],
        classes: &[OfferingSet],
        binding: &[usize],
        offers: &BitSet,
        surcharge: &dyn Fn(usize) -> f64,
    ) -> Self {
        let (capacity, offerings) = (selection.capacity, &selection.capacity.offerings);
        let any_accelerated = items.iter().any(|it| it.accelerated);
        let offers = offers
            .filter(|offer| any_accelerated || !offerings.instance_type(offer).has_accelerator());
        let useful = Useful::new(selection, items, binding);
        let room = |offer: usize| useful.of(offerings.room(offer), binding);
        let mut profiles = HashMap::new();
        let mut all = Vec::new();
        let no_alternatives: Rc<[usize]> = Rc::new([]);
        let spans = Spans::new(selection, &offers, &room);
        for offer in offers.iter() {
            let admitted = || (0..classes.len()).filter(|class| classes[*class].has(offer));
            let options = spans.alternatives(offer, admitted().map(|class| &classes[class]));
            for alternatives in options.unwrap_or_else(|| vec![Rc::clone(&no_alternatives)]) {
                let (mut room, mut usage) = (room(offer), capacity.usage(offer));
                for &other in alternatives.iter() {
                    room.iter_mut()
                        .zip(binding)
                        .for_each(|(room, dim)| *room = offerings.room(other)[*dim].min(*room));
                    raise(&mut usage, &capacity.usage(other));
                }
                let admits = admitted()
                    .filter(|class| alternatives.iter().all(|it| classes[*class].has(*it)));
                let known = profiles.len();
                let profile = *profiles.entry(BitSet::of(classes.len(), admits)).or_insert(known);
                let (cost, accelerated) = (
                    offerings.offers[offer].cost * surcharge(offer)
                        + credits(selection, items, offer),
                    offerings.instance_type(offer).has_accelerator(),
                );
                all.push(Candidate {
                    offer,
                    alternatives,
                    cost,
                    weighed: cost,
                    room,
                    profile,
                    accelerated,
                    usage,
                });
            }
        }
        let mut profiles: Vec<_> = profiles.into_iter().collect();
        profiles.sort_unstable_by_key(|(_, number)| *number);
        Self { all, profiles: profiles.into_iter().map(|(classes, _)| classes).collect() }
    }

    /// The candidates that no other beats, from the cheapest. With `limits`, the price of a unit of
    /// each limit, one that uses less is not beaten.
    pub fn worth_trying(&self, limits: Option<&[f64]>) -> Vec<Candidate> {
        let weighed = |it: &Candidate| {
            let for_limits = limits.iter().flat_map(|rates| {
                it.usage.iter().map(|(limit, amount)| rates[*limit] * *amount as f64)
            });
            it.cost + for_limits.sum::<f64>()
        };
        let mut order: Vec<_> = self.all.iter().map(|it| (weighed(it), it)).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.room.cmp(&a.1.room)));
        let mut kept: Vec<Candidate> = Vec::new();
        for (weighed, it) in order {
            let uses_less = |other: &Candidate| {
                other.usage.iter().all(|(limit, amount)| {
                    it.usage.iter().any(|own| own.0 == *limit && own.1 >= *amount)
                })
            };
            let beats = |other: &Candidate| {
                fits(&it.room, &other.room)
                    && (it.accelerated || !other.accelerated)
                    && (it.profile == other.profile
                        || self.profiles[other.profile].includes(&self.profiles[it.profile]))
                    && (limits.is_none() || uses_less(other))
            };
            if !kept.iter().rev().any(beats) {
                kept.push(Candidate { weighed, ..it.clone() });
            }
        }
        kept
    }
}

/// What a burstable node would cost besides, were it filled with its busiest pods and they used
/// what they request.
fn credits(selection: NodeSelection, items: &[Merged], offer: usize) -> f64 {
    let (offerings, it) =
        (&selection.capacity.offerings, selection.capacity.offerings.instance_type(offer));
    let class = selection.capacity.pools[offerings.template(offer).pool].class;
    class.filter(|_| it.is_burstable()).map_or(0.0, |class| {
        let requested = items.iter().map(|item| {
            let request = &selection.demands[item.demand].request;
            request[resource_vec::CPU]
                * i64::from(resource_vec::times(request, offerings.room(offer)).min(item.count))
        });
        class
            .kind
            .usage_cost(it, requested.sum::<i64>().min(offerings.room(offer)[resource_vec::CPU]))
    })
}

/// How much of a node's room these items could ever use. Room beyond it sets no offer apart.
struct Useful {
    totals: Vec<f64>,
    /// For each resource, the most that any item needs of it for a unit of each other one.
    ratios: Vec<Vec<f64>>,
}

impl Useful {
    fn new(selection: NodeSelection, items: &[Merged], binding: &[usize]) -> Self {
        let size = |it: &Merged, dim: usize| selection.demands[it.demand].request[dim] as f64;
        let total = |dim: &usize| items.iter().map(|it| size(it, *dim) * f64::from(it.count)).sum();
        let ratio = |dim: usize, per: usize| {
            items
                .iter()
                .filter(|it| size(it, dim) > 0.0)
                .map(|it| size(it, dim) / size(it, per))
                .fold(0.0, f64::max)
        };
        let ratios =
            binding.iter().map(|dim| binding.iter().map(|per| ratio(*dim, *per)).collect());
        Self { totals: binding.iter().map(total).collect(), ratios: ratios.collect() }
    }

    fn of(&self, room: &[i64], binding: &[usize]) -> ResourceVec {
        let useful = |(dim, (total, ratios)): (&usize, (&f64, &Vec<f64>))| {
            let by_others = binding.iter().zip(ratios).filter(|(_, ratio)| ratio.is_finite());
            let most =
                by_others.map(|(per, ratio)| room[*per] as f64 * ratio).fold(*total, f64::min);
            // The 1 covers what rounding may have taken.
            room[*dim].min((most as i64).saturating_add(1))
        };
        binding.iter().zip(self.totals.iter().zip(&self.ratios)).map(useful).collect()
    }
}

/// Finds the offers that must go with an offer for a launch to meet `minValues`.
struct Spans<'s, 'a> {
    selection: NodeSelection<'s, 'a>,
    /// By pool: each key of the instance type that has `minValues`, and how many.
    wanted: Vec<Vec<(&'s str, u32)>>,
    /// By template, in pools that have any: its offers from the cheapest, with their room.
    offers: HashMap<usize, Vec<(usize, ResourceVec)>>,
}

impl<'s, 'a> Spans<'s, 'a> {
    fn new(
        selection: NodeSelection<'s, 'a>,
        offers: &BitSet,
        room: &impl Fn(usize) -> ResourceVec,
    ) -> Self {
        let offerings = &selection.capacity.offerings;
        let of_pool = selection
            .capacity
            .pools
            .iter()
            .map(|pool| pool.min_values().filter(|(key, _)| describes_type(key)).collect());
        let wanted: Vec<Vec<_>> = of_pool.collect();
        let mut by_template: HashMap<_, Vec<_>> = HashMap::new();
        // A reservation is of one type, and is sure to be there.
        let spanning = |offer: &usize| {
            offerings.template(*offer).reservation.is_none()
                && !wanted[offerings.template(*offer).pool].is_empty()
        };
        for offer in offers.iter().filter(spanning) {
            by_template
                .entry(offerings.offers[offer].template)
                .or_default()
                .push((offer, room(offer)));
        }
        Self { selection, wanted, offers: by_template }
    }

    /// The distinct sets of alternatives that serve the filters; none if the offer needs no
    /// alternative.
    fn alternatives<'f>(
        &self,
        offer: usize,
        filters: impl Iterator<Item = &'f OfferingSet>,
    ) -> Option<Vec<Rc<[usize]>>> {
        let others = self.offers.get(&self.selection.capacity.offerings.offers[offer].template)?;
        let own = &others[others.binary_search_by_key(&offer, |it| it.0).ok()?].1;
        let mut sets: Vec<Rc<[usize]>> = Vec::new();
        for filter in filters {
            if sets.iter().any(|set| set.iter().all(|it| filter.has(*it))) {
                continue;
            }
            let allowed = || others.iter().filter(|(other, _)| filter.has(*other));
            let as_large = allowed().filter(|(_, room)| fits(own, room)).map(|it| it.0);
            // Failing that, smaller ones serve, and the node is filled only as far as they could
            // be.
            let nearest = || {
                let part = |room: &ResourceVec| {
                    room.iter()
                        .zip(own)
                        .map(|(room, own)| (*room as f64 / *own as f64).min(1.0))
                        .fold(1.0, f64::min)
                };
                let mut ranked: Vec<_> =
                    allowed().map(|(other, room)| (part(room), *other)).collect();
                ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
                self.spanning(offer, ranked.into_iter().map(|it| it.1))
            };
            sets.extend(self.spanning(offer, as_large).or_else(nearest));
        }
        Some(sets)
    }

    /// The first of `others` that add the values that an offer lacks, if they are enough.
    fn spanning(&self, offer: usize, others: impl Iterator<Item = usize>) -> Option<Rc<[usize]>> {
        let offerings = &self.selection.capacity.offerings;
        let wanted = &self.wanted[offerings.template(offer).pool];
        let mut seen = vec![BTreeSet::new(); wanted.len()];
        let mut chosen = Vec::new();
        for other in std::iter::once(offer).chain(others) {
            let lacking = seen
                .iter_mut()
                .zip(wanted)
                .filter(|(seen, (_, least))| seen.len() < *least as usize);
            let added = lacking
                .filter_map(|(seen, (key, _))| Some(seen.insert(offerings.label(other, key)?)));
            if added.filter(|is_new| *is_new).count() > 0 {
                chosen.push(other);
            }
            if seen.iter().zip(wanted).all(|(seen, (_, least))| seen.len() >= *least as usize) {
                return Some(chosen.into());
            }
        }
        None
    }
}
