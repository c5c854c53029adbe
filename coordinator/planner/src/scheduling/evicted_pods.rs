//! Plans for evicted pods by where kube-scheduler will put them, not by where they could go.
//!
//! Nodes are bought for the pods that the scheduler would leave over. Those nodes change its
//! choices, so it is asked again, until it would leave none.

use super::capacity::Basket;
use super::model::Model;
use super::pods::{Arrangement, arrange};
use super::scheduler::{Lessons, Seating};
use super::{domain_choices, resource_vec, static_capacity, topology};
use crate::binpack::tidied;

const MOST_PURCHASES: usize = 4;
/// A plan must hold for this many orders in which the pods reach the scheduler.
const ORDERS: u64 = 2;

/// By host: groups and how many pods of each.
type Seated = Vec<Vec<(usize, u32)>>;

/// Also returns whether every pod that is being consolidated would get a node.
pub(super) fn arrange_for_scheduler(model: &mut Model) -> (Arrangement, bool) {
    let (hosts, basket) = (model.hosts.len(), model.basket.clone());
    let mut lessons = Lessons { seats: seats(model, &Seated::new()), ..Lessons::none(model) };
    let groups = lessons.quota.iter_mut().zip(&model.groups);
    groups.for_each(|(quota, group)| *quota = if group.is_consolidated { 0 } else { *quota });
    let mut plan = arrange(model, lessons);
    let mut lands = false;
    for attempt in 0..=MOST_PURCHASES {
        add_hosts(model, &mut plan);
        let (free, seated);
        (free, seated, lands) = land(model, &plan.seated);
        if lands {
            (plan.free, plan.seated) = (free, seated.into_iter().map(tidied).collect());
            plan.homeless.retain(|it| !model.groups[it.0].is_consolidated);
            break;
        }
        plan = arrange(model, Lessons { seats: seats(model, &seated), ..Lessons::none(model) });
        if attempt == MOST_PURCHASES
            || plan.homeless.iter().any(|it| model.groups[it.0].is_consolidated)
        {
            break;
        }
    }
    remove_hosts(model, &mut plan, hosts, basket);
    (plan, lands)
}

/// The room that is left, the seats, and whether every consolidated pod has one.
fn land(model: &Model, seated: &Seated) -> (Vec<resource_vec::Vector>, Seated, bool) {
    let lessons = Lessons::none(model);
    let mut landing = Default::default();
    for order in 0..ORDERS {
        let Seating { left, free, seated, .. } =
            Seating::as_scheduler(model, &lessons, seated, order);
        let lands = model.groups.iter().zip(left).all(|it| it.1 == 0 || !it.0.is_consolidated);
        landing = (free, seated, lands);
        if !lands {
            break;
        }
    }
    landing
}

/// By group, for those that are consolidated.
fn seats(model: &Model, seated: &Seated) -> Vec<Option<Vec<(usize, u32)>>> {
    let mut seats: Vec<_> =
        model.groups.iter().map(|it| it.is_consolidated.then(Vec::new)).collect();
    for (host, seated) in seated.iter().enumerate() {
        for &(group, count) in seated {
            seats[group].iter_mut().for_each(|it| it.push((host, count)));
        }
    }
    seats.into_iter().map(|it| it.map(tidied)).collect()
}

/// Turns what the plan has just bought into hosts.
fn add_hosts(model: &mut Model, plan: &mut Arrangement) {
    let Model { shop, daemons, snapshot, groups, hosts, basket, requests, .. } = model;
    let known = basket.purchases.len();
    if plan.basket.purchases.len() == known {
        return;
    }
    hosts.extend(
        static_capacity::as_hosts(shop, &plan.basket, daemons, snapshot).into_iter().skip(known),
    );
    plan.seated.extend(plan.basket.purchases[known..].iter().map(|it| it.pods.clone()));
    basket.clone_from(&plan.basket);
    model.topology =
        topology::build(&snapshot.cluster, groups, hosts, daemons, &shop.market, &shop.pools);
    model.berths =
        domain_choices::find(shop, &basket.ledger, groups, requests, &mut model.topology);
}

/// Undoes [`add_hosts`]. Each purchase is then for the pods that were seated on it.
fn remove_hosts(model: &mut Model, plan: &mut Arrangement, hosts: usize, basket: Basket) {
    let added = model.hosts.iter().zip(&plan.seated).skip(hosts);
    for (purchase, pods) in added.filter_map(|(host, pods)| Some((host.purchase?, pods))) {
        let purchase = &mut plan.basket.purchases[purchase];
        purchase.load.fill(0);
        static_capacity::seat(model, purchase, pods);
    }
    let bought = plan.basket.purchases.split_off(basket.purchases.len());
    plan.basket.purchases.extend(bought.into_iter().filter(|it| !it.pods.is_empty()));
    model.hosts.truncate(hosts);
    model.basket = basket;
    plan.free.truncate(hosts);
    plan.seated.truncate(hosts);
}
