//! The ways in which the API can be made to fail. Each lasts until it is used up or cleared.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_api::CapacityType;

use super::Aws;
use super::wire::Refusal;

/// A count that is never used up.
pub const ALWAYS: u32 = u32::MAX;

/// A set of offerings. A field that is `None` matches anything.
#[derive(Clone, Debug, Default)]
pub struct Offerings {
    /// May hold the wildcards `*` and `?`.
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub capacity_type: Option<CapacityType>,
}

impl Offerings {
    fn contains(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> bool {
        self.instance_type
            .as_ref()
            .is_none_or(|pattern| super::ec2::matches(pattern, instance_type))
            && self.zone.as_ref().is_none_or(|own| own == zone)
            && self.capacity_type.is_none_or(|own| own == capacity_type)
    }
}

#[derive(Clone, Default)]
pub(super) struct Faults {
    /// By action: the error, and how many more calls get it.
    calls: BTreeMap<String, (String, u32)>,
    launches: Option<(String, u32)>,
    capacity: Vec<(Offerings, u32)>,
    pub(super) vcpu_quotas: BTreeMap<CapacityType, u32>,
    pub(super) full_zones: BTreeSet<String>,
    pub(super) disrupted_zone: Option<String>,
    pub(super) shifted_zone: Option<String>,
    pub(super) refused_tags: BTreeSet<String>,
    pub(super) describe_lag: Duration,
    pub(super) mistakes: BTreeSet<super::Mistake>,
    broken_images: BTreeSet<String>,
    /// By a pattern of instance types: the state reason with which they end while pending.
    ended_launches: BTreeMap<String, String>,
}

fn take((code, left): &mut (String, u32)) -> Option<Refusal> {
    *left = left.checked_sub(1)?;
    Some(Refusal::new(code, format!("The sandbox was told to answer {code}.")))
}

impl Faults {
    pub(super) fn take_call_failure(&mut self, action: &str) -> Option<Refusal> {
        take(self.calls.get_mut(action)?)
    }

    pub(super) fn is_broken(&self, image_id: &str) -> bool {
        self.broken_images.iter().any(|pattern| super::ec2::matches(pattern, image_id))
    }

    pub(super) fn take_launch_failure(&mut self) -> Option<Refusal> {
        take(self.launches.as_mut()?)
    }

    pub(super) fn end_of_launch(&self, instance_type: &str) -> Option<&str> {
        let mut all = self.ended_launches.iter();
        all.find(|(pattern, _)| super::ec2::matches(pattern, instance_type)).map(|it| it.1.as_str())
    }

    /// Uses up one instance of every limit on the offering, if each has one left.
    pub(super) fn take_capacity(
        &mut self,
        instance_type: &str,
        zone: &str,
        capacity_type: CapacityType,
    ) -> bool {
        let limits = self
            .capacity
            .iter_mut()
            .filter(|(set, _)| set.contains(instance_type, zone, capacity_type));
        let limits: Vec<_> = limits.map(|(_, left)| left).collect();
        let available = limits.iter().all(|left| **left > 0);
        limits.into_iter().for_each(|left| *left -= u32::from(available));
        available
    }
}

impl Aws {
    /// Lets only `instances` more launch from these offerings: 0 is no capacity, a few a partial fill.
    pub fn limit_capacity(&self, offerings: Offerings, instances: u32) {
        self.lock().faults.capacity.push((offerings, instances));
    }

    /// Sets the region's quota of running vCPUs for the families without accelerators.
    pub fn set_quota(&self, capacity_type: CapacityType, vcpus: u32) {
        self.lock().faults.vcpu_quotas.insert(capacity_type, vcpus);
    }

    /// Takes the free addresses of the zone's subnet.
    pub fn fill_subnet(&self, zone: &str) {
        self.lock().faults.full_zones.insert(zone.to_owned());
    }

    /// Fails every DescribeInstances that names an instance in the zone, or names none.
    pub fn disrupt_zone(&self, zone: &str) {
        self.lock().faults.disrupted_zone = Some(zone.to_owned());
    }

    /// Refuses the next `calls` of an action of any service with the error `code`.
    pub fn fail_calls(&self, action: &str, code: &str, calls: u32) {
        self.lock().faults.calls.insert(action.to_owned(), (code.to_owned(), calls));
    }

    /// Answers the next `fleets` with HTTP 200, no instance, and `code` in `Errors`.
    pub fn fail_launches(&self, code: &str, fleets: u32) {
        self.lock().faults.launches = Some((code.to_owned(), fleets));
    }

    /// Refuses every request that sets the tag `key`.
    pub fn refuse_tag(&self, key: &str) {
        self.lock().faults.refused_tags.insert(key.to_owned());
    }

    /// Hides each instance that is launched from now on from the API for `lag`.
    pub fn set_describe_lag(&self, lag: Duration) {
        self.lock().faults.describe_lag = lag;
    }

    /// Lets the API see every instance that a lag still hides.
    pub fn reveal_instances(&self) {
        let now = jiff::Timestamp::now();
        self.lock().instances.iter_mut().for_each(|instance| instance.visible_at = now);
    }

    /// Instances of this image run, but start neither a kubelet nor an agent. `*` breaks every image.
    pub fn break_image(&self, image_id: &str) {
        self.lock().faults.broken_images.insert(image_id.to_owned());
    }

    /// Instances of the types that match are launched, and end before they run, as they do when
    /// the key of their volume cannot be used.
    pub fn end_launches(&self, instance_type: &str, state_reason: &str) {
        self.lock().faults.ended_launches.insert(instance_type.to_owned(), state_reason.to_owned());
    }

    /// Lets CreateFleet launch and be recorded, but keeps its reply until the faults are cleared.
    pub fn hold_fleet_replies(&self) {
        self.shared.fleet_replies_held.send_replace(true);
    }

    /// Holds every call until the faults are cleared.
    pub fn stop_answering(&self) {
        self.shared.is_silent.send_replace(true);
    }

    /// Ends every fault of the API. Notices that were given stand.
    pub fn clear_faults(&self) {
        self.lock().faults = Faults::default();
        self.shared.fleet_replies_held.send_replace(false);
        self.shared.is_silent.send_replace(false);
    }

    pub(crate) fn is_broken(&self, image_id: &str) -> bool {
        self.lock().faults.is_broken(image_id)
    }
}
