//! A NodePool joined with its class: the labels that its nodes can have.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::labels::{self, CAPACITY_TYPE, ZONE, ZONE_ID};
use drover_api::nodepool::NodePoolSpec;
use drover_api::{CapacityType, NodePool, Operator, Requirement};
use jiff::Timestamp;

use super::faults::pool_faults;
use super::sizes::Sizes;
use super::view::View;
use crate::catalog::{InstanceType, canonical_key, describes_type};
use crate::class::{NodeClass, TypeTest};
use crate::cluster::{Labels, Resources, describe, equals};
use crate::snapshot::{BUILD_LABEL, ObservedSizes, Snapshot};

pub(super) const RESERVATION_ID: &str = labels::CAPACITY_RESERVATION_ID;
const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
const TENANCY: &str = labels::TENANCY;

/// The labels that come from the class and the offering, apart from those of the instance type.
const GIVEN: [&str; 13] = [
    labels::OS,
    labels::WINDOWS_BUILD,
    labels::REGION,
    labels::KARPENTER_NODE_POOL,
    labels::KARPENTER_NODE_CLASS,
    labels::NODE_POOL,
    ZONE,
    ZONE_ID,
    CAPACITY_TYPE,
    RESERVATION_ID,
    RESERVATION_TYPE,
    labels::PLACEMENT_GROUP_ID,
    TENANCY,
];

/// Each combination of a pool's own labels multiplies its offers. Real pools have a handful.
const MOST_VARIANTS: usize = 256;

/// Whether drover decides a label's value. Any other label is the pool's to invent.
pub(super) fn is_well_known(key: &str) -> bool {
    let key = canonical_key(key);
    describes_type(key) || GIVEN.contains(&key)
}

/// The node labels that pending pods care about, each with the values that they name.
pub(super) type ReferencedLabels<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// Whether a requirement asks for a type by its name, family or category. A fractional GPU shares
/// its category with whole ones.
pub(super) fn names(requirement: &Requirement, it: &InstanceType) -> bool {
    let key = canonical_key(&requirement.key);
    let is_name = key == labels::INSTANCE_TYPE
        || match key.strip_prefix(labels::INSTANCE_PREFIX) {
            Some("category") => !it.has_fractional_gpu(),
            name => name == Some("family"),
        };
    is_name && requirement.operator == Operator::In && requirement.admits(it.label(key).as_deref())
}

pub(super) struct Pool<'a> {
    pub name: &'a str,
    pub spec: &'a NodePoolSpec,
    pub class: Option<&'a NodeClass>,
    /// These three are what the spec asks for at this hour.
    pub replicas: Option<u32>,
    pub min_nodes: Option<u32>,
    pub headroom: Vec<&'a drover_api::nodepool::Headroom>,
    is_preferred: bool,
    pub sizes: Sizes<'a>,
    /// Why it can launch nothing.
    pub unusable: Option<String>,
    /// Its requirements, and its template's labels as requirements too.
    requirements: Vec<Requirement>,
}

/// Everything about a new node but its instance type.
pub(super) struct ZonalTemplate {
    pub pool: usize,
    pub zone: String,
    pub capacity_type: CapacityType,
    /// For reserved capacity, the instance type and how many are left.
    pub reservation: Option<(String, u32)>,
    /// Templates of one variant differ only in their zone, so one launch can offer them all.
    pub variant: usize,
    pub labels: Labels,
}

impl ZonalTemplate {
    pub fn shares_launch_with(&self, other: &Self) -> bool {
        (self.pool, self.variant) == (other.pool, other.variant)
    }
}

impl<'a> Pool<'a> {
    pub fn new(pool: &'a NodePool, view: &'a View, observed: &ObservedSizes) -> Self {
        let template = &pool.spec.template;
        let class = view.class_of(pool).map(AsRef::as_ref);
        let as_requirements =
            template.metadata.labels.iter().map(|(key, value)| equals(key, value));
        let canonical =
            |it: Requirement| Requirement { key: canonical_key(&it.key).to_owned(), ..it };
        let name = pool.metadata.name.as_deref().unwrap_or_default();
        let is_shut_down = pool.spec.is_shut_down(view.now);
        let mut this = Self {
            name,
            replicas: pool.spec.replicas.filter(|_| !is_shut_down),
            min_nodes: pool.spec.min_nodes_at(view.now),
            headroom: pool.spec.headroom_at(view.now),
            spec: &pool.spec,
            class,
            is_preferred: view.preferred_pool.as_deref() == Some(name),
            sizes: Sizes::new(name, class, observed, &view.snapshot.catalog),
            unusable: unusable(pool, class)
                .or_else(|| is_shut_down.then(|| "it is in its shutdown hours".to_owned())),
            requirements: template
                .spec
                .requirements
                .iter()
                .cloned()
                .chain(as_requirements)
                .map(canonical)
                .collect(),
        };
        let mut overlays = view.snapshot.overlays_in_order();
        overlays.retain(|it| {
            !it.capacity.is_empty()
                && it.requirements.iter().all(|it| this.may_meet(it, view.snapshot))
        });
        this.sizes.overlays = overlays;
        this
    }

    /// Whether some of its nodes may meet a requirement, whatever their type and zone.
    fn may_meet(&self, requirement: &Requirement, snapshot: &Snapshot) -> bool {
        let key = canonical_key(&requirement.key);
        match self.fixed_labels(snapshot).get(key) {
            Some(value) => requirement.admits(Some(value)),
            None if is_well_known(key) => true,
            None => {
                let named = requirement.values.iter().map(String::as_str).collect();
                let is_own = self.requirements.iter().any(|it| it.key == key);
                let values = if is_own { self.values_for(key, Some(&named)) } else { vec![None] };
                values.iter().any(|it| requirement.admits(it.as_deref()))
            }
        }
    }

    pub fn class_name(&self) -> &'a str {
        self.class.map_or(&self.spec.template.spec.node_class_ref.name, |it| &it.name)
    }

    pub fn weight(&self) -> u32 {
        const HEAVIEST: u32 = 100;
        self.spec.weight.unwrap_or(0).saturating_add(u32::from(self.is_preferred) * (HEAVIEST + 1))
    }

    pub fn falls_back(&self) -> bool {
        self.spec.spot.as_ref().and_then(|it| it.fallback_to_on_demand).unwrap_or(true)
    }

    /// Each key of which a launch must offer several values, and how many.
    pub fn min_values(&self) -> impl Iterator<Item = (&str, u32)> {
        self.requirements
            .iter()
            .filter_map(|it| Some((it.key.as_str(), it.min_values.filter(|it| *it > 1)?)))
    }

    /// The catalog's types that the pool allows and its class can boot, or why there are none.
    pub fn types(&self, catalog: &[InstanceType]) -> Result<Vec<usize>, String> {
        let mut types: Vec<usize> = (0..catalog.len()).collect();
        let meets =
            |index: usize, it: &Requirement| it.admits(catalog[index].label(&it.key).as_deref());
        for requirement in self.requirements.iter().filter(|it| describes_type(&it.key)) {
            types.retain(|index| meets(*index, requirement));
            if types.is_empty() {
                return Err(format!(
                    "no instance type is left once it requires {}",
                    describe(requirement)
                ));
            }
        }
        let Some(class) = self.class else { return Ok(types) };
        // A kubelet whose reservations leave nothing does not start.
        let has_room = |it: &InstanceType| {
            [Resources::CPU, Resources::MEMORY]
                .iter()
                .all(|name| self.sizes.allocatable(it, name) > 0)
        };
        let has_room: TypeTest = ("the kubelet's reservations", Box::new(has_room));
        for (need, has_it) in class.kind.type_tests().into_iter().chain([has_room]) {
            types.retain(|index| has_it(&catalog[*index]));
            if types.is_empty() {
                let class = self.class_name();
                return Err(format!("none of its instance types suits {need} of class {class}"));
            }
        }
        Ok(types)
    }

    /// Whether it launches this type for pods that do not ask for it.
    pub fn allows_by_default(&self, it: &InstanceType) -> bool {
        !(it.is_burstable() || it.has_fractional_gpu())
            || self.requirements.iter().any(|need| names(need, it))
    }

    /// Where and how its nodes can be launched, or why nowhere.
    pub fn templates(
        &self,
        index: usize,
        snapshot: &Snapshot,
        referenced: &ReferencedLabels,
        now: Timestamp,
    ) -> Result<Vec<ZonalTemplate>, String> {
        let zones: BTreeMap<&str, Option<&str>> = match self.class.and_then(|it| it.zones.as_ref())
        {
            Some(zones) => {
                zones.iter().map(|(zone, id)| (zone.as_str(), Some(id.as_str()))).collect()
            }
            // Offline, a class has every zone of the catalog.
            None => (snapshot.catalog.instance_types.iter().flat_map(|it| &it.zones))
                .map(|zone| (zone.as_str(), None))
                .collect(),
        };
        let reservations = self.class.iter().flat_map(|it| &it.reservations);
        let reservations =
            reservations.filter(|it| it.end_time.as_ref().is_none_or(|end| now < end.0));
        let ways = [(CapacityType::Spot, None), (CapacityType::OnDemand, None)].into_iter();
        let ways: Vec<_> =
            ways.chain(reservations.map(|it| (CapacityType::Reserved, Some(it)))).collect();
        let mut templates = Vec::new();
        let variants = self.variants(self.fixed_labels(snapshot), referenced);
        let kinds = variants.iter().flat_map(|labels| ways.iter().map(move |way| (labels, way)));
        for (variant, (labels, &(capacity_type, reservation))) in kinds.enumerate() {
            for (zone, id) in zones
                .iter()
                .filter(|(zone, _)| reservation.is_none_or(|it| it.availability_zone == **zone))
            {
                let mut labels = labels.clone();
                let kind = reservation
                    .map(|it| if it.capacity_block { "capacity-block" } else { "default" });
                set(&mut labels, ZONE, Some(zone));
                set(&mut labels, ZONE_ID, *id);
                set(&mut labels, CAPACITY_TYPE, Some(capacity_type.as_str()));
                set(&mut labels, RESERVATION_ID, reservation.map(|it| it.id.as_str()));
                set(&mut labels, RESERVATION_TYPE, kind);
                let reservation =
                    reservation.map(|it| (it.instance_type.clone(), it.available_instance_count));
                templates.push(ZonalTemplate {
                    pool: index,
                    zone: (*zone).to_owned(),
                    capacity_type,
                    reservation,
                    variant,
                    labels,
                });
            }
        }
        for requirement in self.requirements.iter().filter(|it| !describes_type(&it.key)) {
            let key = &requirement.key;
            let offered: BTreeSet<_> =
                templates.iter().filter_map(|it| it.labels.get(key).cloned()).collect();
            templates.retain(|template| {
                requirement.admits(template.labels.get(key).map(String::as_str))
            });
            let kept: BTreeSet<_> = templates.iter().filter_map(|it| it.labels.get(key)).collect();
            if templates.is_empty()
                || requirement.min_values.is_some_and(|least| kept.len() < least as usize)
            {
                let offered = offered.into_iter().collect::<Vec<_>>().join(", ");
                let offered = if offered.is_empty() { "none" } else { &offered };
                let least = requirement
                    .min_values
                    .map(|it| format!(" with minValues {it}"))
                    .unwrap_or_default();
                return Err(format!(
                    "it requires {}{least}, and the values on offer are: {offered}",
                    describe(requirement)
                ));
            }
        }
        Ok(templates)
    }

    fn fixed_labels(&self, snapshot: &Snapshot) -> Labels {
        let mut all = self.class.map(|it| it.labels.clone()).unwrap_or_default();
        let says_windows = |it: &Requirement| it.key == labels::OS && !it.admits(Some("linux"));
        let os = if self.requirements.iter().any(says_windows) { "windows" } else { "linux" };
        all.entry(labels::OS.to_owned()).or_insert(os.to_owned());
        set(&mut all, labels::REGION, Some(&snapshot.catalog.region));
        set(&mut all, labels::NODE_POOL, Some(self.name));
        set(&mut all, labels::KARPENTER_NODE_POOL, Some(self.name));
        set(&mut all, labels::KARPENTER_NODE_CLASS, Some(self.class_name()));
        set(&mut all, BUILD_LABEL, self.class.map(|it| it.build.as_str()));
        all
    }

    /// Adds each combination of the pool's own labels. One that no pod mentions takes one value.
    fn variants(&self, fixed: Labels, referenced: &ReferencedLabels) -> Vec<Labels> {
        let keys: BTreeSet<_> = self
            .requirements
            .iter()
            .map(|it| it.key.as_str())
            .filter(|key| !is_well_known(key))
            .collect();
        // Dedicated hardware costs more, so it is on offer only where something calls for it.
        let is_named = referenced.get(TENANCY).is_some_and(|it| !it.is_empty());
        let is_required =
            self.requirements.iter().any(|it| it.key == TENANCY && !it.admits(Some("default")));
        let tenancies =
            ["default"].into_iter().chain((is_named || is_required).then_some(labels::DEDICATED));
        let mut variants: Vec<Labels> = tenancies
            .map(|it| {
                fixed.clone().into_iter().chain([(TENANCY.to_owned(), it.to_owned())]).collect()
            })
            .collect();
        for key in keys {
            let mut values = self.values_for(key, referenced.get(key));
            values.truncate(if referenced.contains_key(key) { MOST_VARIANTS } else { 1 });
            let with = |labels: &Labels, value: &Option<String>| {
                let mut labels = labels.clone();
                set(&mut labels, key, value.as_deref());
                labels
            };
            // With no value that suits, the label is left out and `templates` names the
            // requirement.
            if !values.is_empty() {
                let all = variants
                    .iter()
                    .flat_map(|labels| values.iter().map(|value| with(labels, value)));
                variants = all.take(MOST_VARIANTS).collect();
            }
        }
        variants
    }

    /// The values that a label of the pool's own may take, the one for indifferent pods first.
    fn values_for(&self, key: &str, named: Option<&BTreeSet<&str>>) -> Vec<Option<String>> {
        let own: Vec<_> = self.requirements.iter().filter(|it| it.key == key).collect();
        let listed = own
            .iter()
            .filter(|it| it.operator == Operator::In)
            .flat_map(|it| it.values.iter().cloned());
        let named = named.into_iter().flatten();
        // A pod that compares the label names a bound, which is not a value that it accepts.
        let numbers = named.clone().filter_map(|it| it.parse::<u32>().ok());
        let beside = numbers.flat_map(|it| [it.saturating_add(1), it.saturating_sub(1)]);
        let named = named.map(|it| (*it).to_owned()).chain(beside.map(|it| it.to_string()));
        let bounds = own.iter().filter_map(|it| it.values.first()?.parse::<i64>().ok());
        let near =
            bounds.flat_map(|bound| [0, 1, -1].map(|step| bound.saturating_add(step).to_string()));
        let admitted = |value: &Option<String>| own.iter().all(|it| it.admits(value.as_deref()));
        let any = [None, Some("any".to_owned())].into_iter().chain(near.map(Some)).find(admitted);
        let mut seen = BTreeSet::new();
        let all = any.into_iter().chain(listed.chain(named).map(Some).filter(admitted));
        all.filter(|value| seen.insert(value.clone())).collect()
    }
}

fn set(labels: &mut Labels, key: &str, value: Option<&str>) {
    labels.extend(value.map(|value| (key.to_owned(), value.to_owned())));
}

fn unusable(pool: &NodePool, class: Option<&NodeClass>) -> Option<String> {
    let name = &pool.spec.template.spec.node_class_ref.name;
    if pool.metadata.deletion_timestamp.is_some() {
        return Some("it is being deleted".to_owned());
    }
    if let Some(fault) = pool_faults(&pool.spec).first() {
        return Some(format!("{}: {}", fault.field, fault.message));
    }
    let Some(class) = class else {
        return Some(format!("its EC2NodeClass {name} does not exist; create it"));
    };
    class.zones.as_ref().filter(|_| !class.is_ready())?;
    let why = class.ready.as_ref().map_or("it has not been looked up yet", |it| &it.message);
    Some(format!("its EC2NodeClass {name} is not ready: {why}"))
}
