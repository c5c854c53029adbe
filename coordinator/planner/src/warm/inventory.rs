//! Takes stock of one pool's warm instances: which are fit to start, which must go, and what to
//! launch in their place.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use drover_api::nodeclaim::Offering;
use drover_api::warm_pool::WarmPool;
use drover_api::{CapacityType, Duration, NodePool, Taint, labels};
use drover_cloud::digest::fingerprint;
use jiff::Timestamp;

use super::{fingerprint_of, unclaimed};
use crate::class::NodeClass;
use crate::outage::Target;
use crate::output::Refill;
use crate::revisions::origin;
use crate::scheduling::{View, on_demand_offerings};
use crate::snapshot::{InstanceState, Snapshot, WarmInstance};

/// How long a refill keeps its client token. It is as long as EC2's listing can lag, and a
/// refusal that EC2 has recorded under the token is repeated for no longer.
const TOKEN_LIFE_SECONDS: i64 = 5 * 60;
/// Refills pause while this many times the pool's size has been launched and lost within
/// [`WASTE_PERIOD`], as when instances die at once of an unusable volume key.
const MOST_WASTED: usize = 3;
const WASTE_PERIOD: Duration = Duration::from_secs(10 * 60);
/// As many alternatives as an ordinary launch offers EC2.
const MOST_OFFERINGS: usize = 60;

type Entry<'a> = (&'a str, &'a WarmInstance);

pub(super) struct WarmInventory<'a> {
    snapshot: &'a Snapshot,
    name: &'a str,
    pool: &'a NodePool,
    class: &'a Arc<NodeClass>,
    /// Best first.
    offerings: Vec<Offering>,
    fingerprint: String,
    pub size: usize,
    /// Stopped ones first.
    pub kept: Vec<Entry<'a>>,
    /// Each with why.
    pub unfit: Vec<(&'a str, String)>,
}

/// Why a pool that asks for warm instances can have none.
pub(super) enum Blocked {
    /// It may pass, so the instances that exist are left alone.
    ClassNotReady,
    Unsuitable(String),
}

impl<'a> WarmInventory<'a> {
    pub fn new(pool: &'a NodePool, wanted: &WarmPool, view: &'a View) -> Result<Self, Blocked> {
        let View { snapshot, now, .. } = *view;
        let name = pool.metadata.name.as_deref().unwrap_or_default();
        if snapshot
            .unreadable("EC2NodeClass", &pool.spec.template.spec.node_class_ref.name)
            .is_some()
        {
            return Err(Blocked::ClassNotReady);
        }
        let class = view.class_of(pool);
        let class =
            class.ok_or_else(|| Blocked::Unsuitable("its class does not exist".to_owned()))?;
        if !class.is_ready() {
            return Err(Blocked::ClassNotReady);
        }
        if let Some(obstacle) = class.warm_pool_obstacle {
            return Err(Blocked::Unsuitable(obstacle.to_owned()));
        }
        let nodes = snapshot.claims.iter().filter(|claim| {
            claim.spec.node_pool == name
                && claim.state().instance_id.is_some()
                && !claim.is_leaving()
        });
        let mut inventory = Self {
            snapshot,
            name,
            pool,
            class,
            offerings: wanted_offerings(pool, wanted, view).map_err(Blocked::Unsuitable)?,
            fingerprint: fingerprint_of(&origin(pool, class)),
            size: wanted.size(nodes.count()),
            kept: Vec::new(),
            unfit: Vec::new(),
        };
        inventory.sort_instances(now);
        Ok(inventory)
    }

    fn sort_instances(&mut self, now: Timestamp) {
        let mut instances: Vec<Entry<'a>> =
            unclaimed(self.snapshot).filter(|(_, it)| it.pool == self.name).collect();
        instances.sort_by_key(|(_, it)| !it.stopped);
        for (id, it) in instances {
            match self.flaw(id, it, now) {
                Some(flaw) => self.unfit.push((id, flaw)),
                None if self.kept.len() >= self.size => {
                    self.unfit.push((id, "the warm pool has enough".to_owned()))
                }
                None => self.kept.push((id, it)),
            }
        }
    }

    fn flaw(&self, id: &str, it: &WarmInstance, now: Timestamp) -> Option<String> {
        let observer = &self.snapshot.observer;
        let launched = self.snapshot.instance(id).map_or(now, |it| it.launched_at);
        let flaw = if it.fingerprint != self.fingerprint {
            "its pool's or class's settings or images have changed"
        } else if !self.class.locations.contains(&it.location) {
            "its class no longer selects its subnet"
        } else if !self.offerings.iter().any(|offering| it.is(offering)) {
            "its type or zone is no longer wanted"
        } else if !it.stopped && now >= observer.after(observer.start_timeout, launched) {
            return Some(format!(
                "it did not finish its first boot and stop within {}",
                observer.start_timeout
            ));
        } else {
            return None;
        };
        Some(flaw.to_owned())
    }

    /// The next launch, into the zone that has fewest; or why there can be none now.
    pub fn fill(&self, now: Timestamp) -> Result<Option<Refill>, String> {
        let missing = self.size.saturating_sub(self.kept.len());
        if missing == 0 {
            return Ok(None);
        }
        let prefix = format!(
            "{}warm-{:016x}-",
            self.snapshot.observer.token_prefix,
            fingerprint(&self.name)
        );
        let listed = self.snapshot.instances.iter().flat_map(|listing| &listing.instances);
        let earlier: Vec<_> =
            listed.filter(|(_, it)| it.launch_token.starts_with(&prefix)).collect();
        let wasted = earlier.iter().filter(|(_, it)| {
            it.state == InstanceState::Terminated && now < WASTE_PERIOD.after(it.launched_at)
        });
        if wasted.count() >= MOST_WASTED * self.size {
            return Err("refills are paused, as many warm instances have lately been terminated; see their state reasons in EC2".to_owned());
        }
        let zones = self.open_zones(now)?;
        let held = |zone: &str| self.kept.iter().filter(|(_, it)| it.zone == zone).count();
        let count = missing.div_ceil(zones.len());
        let Some((_, offerings)) =
            zones.into_iter().max_by_key(|(zone, _)| Reverse((held(zone), *zone)))
        else {
            return Ok(None);
        };
        // Whoever sees the same instances asks under the same token, so a crash or a lagging
        // listing repeats this launch and does not add to it.
        let ids: Vec<_> = earlier.iter().map(|(id, _)| id).collect();
        let offered: Vec<_> = offerings.iter().map(|it| (&it.instance_type, &it.zone)).collect();
        let state = fingerprint(&(
            ids,
            offered,
            count,
            &self.fingerprint,
            now.as_second() / TOKEN_LIFE_SECONDS,
        ));
        Ok(Some(Refill {
            pool: self.name.to_owned(),
            class: Arc::clone(self.class),
            labels: self.pool.spec.template.metadata.labels.clone(),
            taints: taints(self.pool),
            offerings,
            count: count.try_into().unwrap_or(u32::MAX),
            token: format!("{prefix}{state:016x}"),
            fingerprint: self.fingerprint.clone(),
        }))
    }

    /// The offerings that no outage rules out, by zone. There is at least one.
    fn open_zones(&self, now: Timestamp) -> Result<BTreeMap<&str, Vec<Offering>>, String> {
        let (mut zones, mut cause) = (BTreeMap::<&str, Vec<Offering>>::new(), "");
        for offering in &self.offerings {
            let target = Target {
                pool: self.name,
                class: &self.class.name,
                quota_group: self
                    .class
                    .kind
                    .quota_group(&offering.instance_type, CapacityType::OnDemand),
                instance_type: &offering.instance_type,
                zone: &offering.zone,
                capacity_type: CapacityType::OnDemand,
            };
            match self
                .snapshot
                .outages
                .iter()
                .find(|outage| now < outage.until && outage.scope.covers(&target))
            {
                Some(outage) => cause = &outage.cause,
                None => zones.entry(&offering.zone).or_default().push(offering.clone()),
            }
        }
        zones.values_mut().for_each(|offerings| offerings.truncate(MOST_OFFERINGS));
        if zones.is_empty() {
            Err(format!("it cannot be refilled now: {cause}"))
        } else {
            Ok(zones)
        }
    }
}

fn wanted_offerings(
    pool: &NodePool,
    wanted: &WarmPool,
    view: &View,
) -> Result<Vec<Offering>, String> {
    let mut offerings = on_demand_offerings(pool, view)?;
    if offerings.is_empty() {
        return Err("only on-demand instances can be stopped, and the pool allows none; add on-demand to its capacity types".to_owned());
    }
    if wanted.instance_types.is_empty() {
        return Ok(offerings);
    }
    let allowed: HashSet<&String> = offerings.iter().map(|it| &it.instance_type).collect();
    if let Some(name) = wanted.instance_types.iter().find(|name| !allowed.contains(name)) {
        return Err(format!(
            "the pool cannot launch {name}; correct warmPool.instanceTypes, or the requirements"
        ));
    }
    let rank =
        |it: &Offering| wanted.instance_types.iter().position(|name| *name == it.instance_type);
    offerings.retain(|it| rank(it).is_some());
    offerings.sort_by_key(rank);
    Ok(offerings)
}

fn taints(pool: &NodePool) -> Vec<Taint> {
    let template = &pool.spec.template.spec;
    let own = template.taints.iter().chain(&template.startup_taints).cloned();
    own.chain([Taint::no_schedule(labels::STARTING_TAINT)]).collect()
}
