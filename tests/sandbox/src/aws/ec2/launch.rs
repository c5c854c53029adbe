//! Launching one instance from one offering, and every reason for which that fails.

use drover_api::CapacityType;
use jiff::Timestamp;
use serde_json::Value;

use super::templates::Template;
use super::types::{architecture, instance_type};
use crate::aws::account::Account;
use crate::aws::autoscaling::GROUP_TAG;
use crate::aws::notices::state_change;
use crate::aws::sts::Keys;
use crate::aws::wire::{Params, Refusal, new_id};
use crate::aws::{Aws, GROUP, Instance, State, Tags, Via, ZONES};

/// The root volume of the EKS images.
const DEFAULT_DISK_GIB: u64 = 20;

/// An instance to launch without drover.
#[derive(Clone, Debug)]
pub struct Launch {
    pub instance_type: String,
    pub capacity_type: CapacityType,
    pub tags: Tags,
    /// With none, the instance runs and never joins.
    pub user_data: String,
    /// Whether it is a member of the Auto Scaling group.
    pub in_group: bool,
    /// How long ago EC2 says that it was launched.
    pub age: std::time::Duration,
}

impl Default for Launch {
    fn default() -> Self {
        Self {
            instance_type: "m5.large".into(),
            capacity_type: CapacityType::OnDemand,
            tags: Tags::new(),
            user_data: String::new(),
            in_group: false,
            age: std::time::Duration::ZERO,
        }
    }
}

/// One way to launch an instance.
pub(super) struct Offer<'a> {
    pub(super) template: &'a Template,
    pub(super) instance_type: &'a str,
    pub(super) subnet_id: &'a str,
    pub(super) image_id: &'a str,
    pub(super) capacity_type: CapacityType,
}

impl Aws {
    /// Launches an instance as some other tool would, in the first zone that offers its type.
    pub fn launch(&self, launch: &Launch) -> anyhow::Result<Instance> {
        let account = &mut *self.lock();
        let offered = |zone: &&str| {
            instance_type(&launch.instance_type)
                .is_some_and(|it| it.zones.iter().any(|z| z == zone))
        };
        let zone = ZONES.into_iter().find(offered);
        let subnet =
            account.network.subnets.iter().find(|it| Some(it.zone) == zone).map(|it| it.id.clone());
        let image_id = account.image_for(&launch.instance_type);
        let offer = Offer {
            template: &Template::by_hand("by-hand", &image_id, launch),
            instance_type: &launch.instance_type,
            subnet_id: &subnet.unwrap_or_default(),
            image_id: &image_id,
            capacity_type: launch.capacity_type,
        };
        let mut tags = launch.tags.clone();
        tags.extend(launch.in_group.then(|| (GROUP_TAG.into(), GROUP.into())));
        let id =
            account.launch(&offer, tags).map_err(|refusal| anyhow::anyhow!(refusal.message))?;
        let instance = account.instance(&id)?;
        instance.launched_at = instance.launched_at.checked_sub(launch.age)?;
        Ok(instance.clone())
    }
}

impl Account {
    /// The first image that a type can boot.
    pub(super) fn image_for(&self, name: &str) -> String {
        let wanted = instance_type(name).map(architecture);
        let image = self.images.iter().find(|image| Some(image.architecture.as_str()) == wanted);
        image.map(|image| image.id.clone()).unwrap_or_default()
    }

    /// Launches one instance and returns its id.
    pub(super) fn launch(&mut self, offer: &Offer, tags: Tags) -> Result<String, Refusal> {
        self.check_configuration(offer)?;
        let subnet = self.network.subnets.iter().find(|subnet| subnet.id == offer.subnet_id);
        let subnet = subnet.ok_or_else(|| not_found("InvalidSubnetID", offer.subnet_id))?;
        let (zone, private_ip) = (subnet.zone, subnet.address(self.instances.len()));
        if self.faults.full_zones.contains(zone) {
            let message =
                format!("There are not enough free addresses in subnet '{}'.", offer.subnet_id);
            return Err(Refusal::new("InsufficientFreeAddressesInSubnet", message));
        }
        let reservation_id = offer.template.reservation_id();
        match reservation_id {
            Some(id) => self.check_reservation(id, offer.instance_type, zone)?,
            None => self.claim_capacity(offer.instance_type, zone, offer.capacity_type)?,
        }
        self.buckets.admit_launch()?;
        let (id, now) = (new_id("i"), Timestamp::now());
        let mut security_groups: Vec<_> =
            offer.template.security_groups().map(str::to_owned).collect();
        if security_groups.is_empty() {
            security_groups.extend(self.network.cluster_security_group().map(str::to_owned));
        }
        self.instances.push(Instance {
            id: id.clone(),
            node_name: format!("ip-{}.ec2.internal", private_ip.to_string().replace('.', "-")),
            instance_type: offer.instance_type.to_owned(),
            zone: zone.to_owned(),
            subnet_id: offer.subnet_id.to_owned(),
            capacity_type: reservation_id.map_or(offer.capacity_type, |_| CapacityType::Reserved),
            reservation_id: reservation_id.map(str::to_owned),
            image_id: offer.image_id.to_owned(),
            instance_profile: offer.template.profile().map(str::to_owned),
            tags,
            user_data: offer.template.user_data.clone(),
            state: State::Pending,
            launched_at: now,
            boots: 0,
            private_ip,
            disk_gib: offer.template.disk_gib().unwrap_or(DEFAULT_DISK_GIB),
            state_since: now,
            security_groups,
            state_reason: None,
            visible_at: now.checked_add(self.faults.describe_lag).unwrap_or(Timestamp::MAX),
            hung_in: None,
            reclaim_at: None,
            maintenance: None,
            hook: None,
            keys: Keys::for_session(),
            metadata: Default::default(),
            imds: Default::default(),
        });
        self.notify(Via::Queue, state_change(&id, "pending"));
        Ok(id)
    }

    fn check_configuration(&self, offer: &Offer) -> Result<(), Refusal> {
        let name = offer.instance_type;
        let kind = instance_type(name)
            .ok_or_else(|| Refusal::invalid(format!("There is no instance type {name}.")))?;
        let image = self.images.iter().find(|image| image.id == offer.image_id);
        let image = image.ok_or_else(|| not_found("InvalidAMIID", offer.image_id))?;
        if image.architecture != architecture(kind) {
            return Err(Refusal::invalid(format!(
                "The architecture of {name} does not match that of {}.",
                image.id
            )));
        }
        let data = &offer.template.data;
        let is_root = |it: &&Value| it["DeviceName"] == image.root_device();
        let root = data["BlockDeviceMapping"].items().iter().find(is_root);
        if root
            .and_then(|it| it["Ebs"]["VolumeSize"].number())
            .is_some_and(|gib| gib < image.root_gib())
        {
            let message =
                format!("The volume is smaller than its snapshot of {} GB.", image.root_gib());
            return Err(Refusal::new("InvalidBlockDeviceMapping", message));
        }
        if kind.cluster_placement == Some(false)
            && self.network.is_cluster_placement_group(data["Placement"]["GroupId"].text())
        {
            let message = format!("Cluster placement groups are not supported by {name}.");
            return Err(Refusal::new("Unsupported", message));
        }
        if let Some(profile) =
            offer.template.profile().filter(|name| !self.profiles.contains_key(*name))
        {
            let message =
                format!("Value ({profile}) for parameter iamInstanceProfile.name is invalid.");
            return Err(Refusal::invalid(message));
        }
        let unknown = offer
            .template
            .security_groups()
            .find(|id| !self.network.groups.iter().any(|it| it.id == *id));
        unknown.map_or(Ok(()), |id| Err(not_found("InvalidGroup", id)))
    }

    fn check_reservation(&self, id: &str, instance_type: &str, zone: &str) -> Result<(), Refusal> {
        let reservation = self.reservations.iter().find(|it| it.id == id);
        let reservation =
            reservation.ok_or_else(|| not_found("InvalidCapacityReservationId", id))?;
        if reservation.instance_type != instance_type || reservation.zone != zone {
            return Err(Refusal::invalid(format!(
                "The reservation {id} is not for {instance_type} in {zone}."
            )));
        }
        if reservation.available(self) == 0 {
            return Err(Refusal::new(
                "ReservationCapacityExceeded",
                format!("The reservation {id} is full."),
            ));
        }
        Ok(())
    }

    /// Takes room in the quota and in the zone for an instance that is about to run.
    pub(super) fn claim_capacity(
        &mut self,
        name: &str,
        zone: &str,
        capacity_type: CapacityType,
    ) -> Result<(), Refusal> {
        if !instance_type(name).is_some_and(|kind| kind.zones.iter().any(|offered| offered == zone))
        {
            return Err(Refusal::new(
                "Unsupported",
                format!("{name} is not supported in the Availability Zone {zone}."),
            ));
        }
        if let Some(quota) = self.faults.vcpu_quotas.get(&capacity_type) {
            let running = self
                .instances
                .iter()
                .filter(|it| matches!(it.state, State::Pending | State::Running));
            let alike = running.filter(|it| it.capacity_type == capacity_type);
            let (used, wanted): (u32, _) =
                (alike.map(|it| standard_vcpus(&it.instance_type)).sum(), standard_vcpus(name));
            if wanted > 0 && used + wanted > *quota {
                let spot = capacity_type == CapacityType::Spot;
                let code = if spot { "MaxSpotInstanceCountExceeded" } else { "VcpuLimitExceeded" };
                return Err(Refusal::new(
                    code,
                    format!("The request exceeds your vCPU limit of {quota}."),
                ));
            }
        }
        if !self.faults.take_capacity(name, zone, capacity_type) {
            let message = format!("We currently do not have sufficient {name} capacity in {zone}.");
            return Err(Refusal::new("InsufficientInstanceCapacity", message));
        }
        Ok(())
    }
}

fn standard_vcpus(name: &str) -> u32 {
    instance_type(name)
        .filter(|kind| kind.gpu.is_none() && kind.neuron.is_none())
        .map_or(0, |kind| kind.vcpus)
}

fn not_found(kind: &str, id: &str) -> Refusal {
    Refusal::new(&format!("{kind}.NotFound"), format!("The ID '{id}' does not exist"))
}
