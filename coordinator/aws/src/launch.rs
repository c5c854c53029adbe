//! Turns a planned launch into the exact request to store and send. Nothing is launched here.

use std::collections::BTreeMap;

use drover_api::fleet::{FleetRequest, FleetTemplate};
use drover_api::labels::{CAPACITY_RESERVATION_ID, DEDICATED, EFA_INTERFACES, TENANCY, tags};
use drover_api::nodeclass::Kubelet;
use drover_api::nodeclass::{Ami, CapacityReservation, EC2NodeClassSpec, EC2NodeClassStatus};
use drover_api::{CapacityType, EC2NodeClass};
use drover_cloud::catalog::{Catalog, InstanceType};
use drover_cloud::outage::Scope;
use drover_cloud::provider::LaunchSpec;
use drover_ec2::Sizing;
use tokio::time::Instant;

use crate::template_data::Recipe;
use crate::{Cloud, Failure, failure};

/// EC2's limit on the launch templates in one fleet.
const MOST_TEMPLATES: usize = 50;
/// Keeps the request well under the size at which EC2 refuses it.
const MOST_OFFERINGS: usize = 300;

pub type Launch<'a> = LaunchSpec<'a, EC2NodeClass>;

/// What differs between the templates of one launch.
#[derive(Clone, Debug, PartialEq)]
struct Variant<'a> {
    image: &'a Ami,
    kubelet: Option<Kubelet>,
    cores: Option<u32>,
    added_gib: i64,
    reservation: Option<&'a CapacityReservation>,
}

/// Priorities, by instance type and zone.
type Offerings = BTreeMap<String, BTreeMap<String, i32>>;

impl Cloud {
    /// Chooses subnets and images, and makes whichever launch templates are missing.
    pub async fn prepare_launch(&self, launch: &Launch<'_>) -> Result<FleetRequest, Failure> {
        let class = class_name(launch);
        let status = launch.class.status.as_ref().filter(|status| status.is_ready());
        let status = status.ok_or_else(|| {
            failure::misconfigured(
                "ClassNotReady",
                format!("class {class} is not Ready; its conditions say why"),
                Scope::Class(class.to_owned()),
            )
        })?;
        let catalog = self.memory().catalog.clone();
        let variants = variants(launch, status, &catalog);
        if variants.is_empty() {
            let message = format!(
                "class {class} has no subnet, image, reservation or interfaces for any offering that was planned"
            );
            return Err(failure::misconfigured(
                "NoUsableOffering",
                message,
                Scope::Pool(launch.pool.to_owned()),
            ));
        }
        let mut templates = Vec::new();
        for (variant, offerings) in variants {
            let (name, version) = match &status.launch_template {
                Some(own) => (own.name.clone(), own.version),
                None => (self.template_for(launch, status, &variant).await?, 1),
            };
            templates.push(FleetTemplate {
                name,
                version,
                image_id: variant.image.id.clone(),
                capacity_reservation_id: variant.reservation.map(|it| it.id.clone()),
                capacity_block: variant.reservation.is_some_and(|it| it.capacity_block),
                offerings,
            });
        }
        Ok(FleetRequest {
            token: launch.token.to_owned(),
            count: launch.count,
            all_or_nothing: launch.all_or_nothing && launch.count > 1,
            capacity_type: launch.capacity_type,
            // No spot strategy keeps to an order. The prioritized one does not even look at price.
            allocation_strategy: if launch.capacity_type == CapacityType::Spot {
                "price-capacity-optimized"
            } else {
                "prioritized"
            }
            .to_owned(),
            subnets: self.subnets_for(class, status, &templates),
            templates,
            tags: tags(launch, self.cluster_name()),
            context: launch.class.spec.context.clone(),
        })
    }

    fn subnets_for(
        &self,
        class: &str,
        status: &EC2NodeClassStatus,
        templates: &[FleetTemplate],
    ) -> BTreeMap<String, String> {
        let (mut memory, now) = (self.memory(), Instant::now());
        memory.subnets.set_class(class, &status.subnets);
        let zones =
            templates.iter().flat_map(FleetTemplate::each_offering).map(|(_, zone, _)| zone);
        zones
            .filter_map(|zone| {
                Some((zone.to_owned(), memory.subnets.best(class, zone, now)?.0.to_owned()))
            })
            .collect()
    }

    async fn template_for(
        &self,
        launch: &Launch<'_>,
        status: &EC2NodeClassStatus,
        variant: &Variant<'_>,
    ) -> Result<String, Failure> {
        let (class, spec) = (class_name(launch), &launch.class.spec);
        let cluster = self.memory().facts.cluster.clone();
        let node = drover_userdata::Node {
            cluster: &cluster,
            class: spec,
            labels: launch.labels,
            taints: launch.taints,
            agent: launch.agent,
            kubelet: variant.kubelet.as_ref(),
            warm: launch.warm.is_some(),
        };
        // The class passed this check alone, so it is the pool's labels and taints that broke it.
        let user_data = drover_userdata::render(&node).map_err(|error| {
            failure::misconfigured("InvalidUserData", error, Scope::Pool(launch.pool.to_owned()))
        })?;
        let recipe = Recipe {
            spec,
            status,
            image: variant.image,
            user_data: &user_data,
            reservation: variant.reservation,
            ipv6: cluster.is_ipv6(),
            efas: efas(launch),
            cores: variant.cores,
            added_gib: variant.added_gib,
            is_dedicated: launch.labels.get(TENANCY).is_some_and(|it| it == DEDICATED),
        };
        self.template(class, recipe.data())
            .await
            .map_err(|error| failure::while_preparing(&error, class))
    }
}

fn class_name<'a>(launch: &Launch<'a>) -> &'a str {
    launch.class.metadata.name.as_deref().unwrap_or_default()
}

/// The EFA interfaces that the planned pods ask for.
fn efas(launch: &Launch) -> i32 {
    launch.labels.get(EFA_INTERFACES).and_then(|count| count.parse::<u8>().ok()).unwrap_or(0).into()
}

/// Sorts the offerings that the class can launch by the template that each needs.
fn variants<'s>(
    launch: &Launch,
    status: &'s EC2NodeClassStatus,
    catalog: &Catalog,
) -> Vec<(Variant<'s>, Offerings)> {
    let mut variants: Vec<(Variant<'s>, Offerings)> = Vec::new();
    let sizing = Sizing::new(&launch.class.spec);
    for (priority, offering) in (0..).zip(launch.offerings.iter().take(MOST_OFFERINGS)) {
        let Some(variant) = catalog
            .get(&offering.instance_type)
            .and_then(|it| variant(launch, &sizing, status, it, &offering.zone))
        else {
            continue;
        };
        // A fleet takes a Capacity Block only by itself.
        let is_block = |it: &Variant<'_>| it.reservation.is_some_and(|it| it.capacity_block);
        let alone = is_block(&variant) || variants.iter().any(|(it, _)| is_block(it));
        if variants.iter().all(|(it, _)| *it != variant)
            && variants.len() < if alone { 1 } else { MOST_TEMPLATES }
        {
            variants.push((variant.clone(), Offerings::new()));
        }
        if let Some((_, offerings)) = variants.iter_mut().find(|(it, _)| *it == variant) {
            offerings
                .entry(offering.instance_type.clone())
                .or_default()
                .entry(offering.zone.clone())
                .or_insert(priority);
        }
    }
    variants
}

fn variant<'s>(
    launch: &Launch,
    sizing: &Sizing,
    status: &'s EC2NodeClassStatus,
    it: &InstanceType,
    zone: &str,
) -> Option<Variant<'s>> {
    let spec = &launch.class.spec;
    if !status.subnets.iter().any(|subnet| subnet.zone == zone) || !takes_interfaces(it, spec) {
        return None;
    }
    let suits = |image: &&Ami| {
        image.requirements.iter().all(|need| need.admits(it.label(&need.key).as_deref()))
    };
    let planned = launch.labels.get(CAPACITY_RESERVATION_ID);
    let reservations = status
        .capacity_reservations
        .iter()
        .filter(|reservation| planned.is_none_or(|id| *id == reservation.id));
    // EC2 refuses an offering that is listed twice, so each gets its roomiest reservation.
    let roomiest = reservations
        .filter(|held| held.instance_type == it.name && held.availability_zone == zone)
        .max_by_key(|it| it.available_instance_count);
    Some(Variant {
        image: status.amis.iter().find(suits)?,
        kubelet: sizing.kubelet_for(it),
        cores: sizing.cores_without_threads(it),
        added_gib: sizing.added_gib(it, launch.labels),
        reservation: if launch.capacity_type == CapacityType::Reserved {
            Some(roomiest?)
        } else {
            None
        },
    })
}

fn tags(launch: &Launch, cluster: &str) -> BTreeMap<String, String> {
    let mut all = BTreeMap::from([("Name".to_owned(), format!("{cluster}/{}", launch.pool))]);
    all.extend(launch.class.spec.tags.clone());
    let owned = format!("kubernetes.io/cluster/{cluster}");
    let own = [
        (owned.as_str(), "owned"),
        (tags::CLUSTER, cluster),
        (tags::NODE_POOL, launch.pool),
        (tags::NODE_CLASS, class_name(launch)),
        (tags::LAUNCH, launch.token),
    ];
    let warm = launch.warm.map(|fingerprint| (tags::WARM, fingerprint));
    all.extend(own.into_iter().chain(warm).map(|(key, value)| (key.to_owned(), value.to_owned())));
    all
}

fn takes_interfaces(it: &InstanceType, spec: &EC2NodeClassSpec) -> bool {
    let cards = i64::from(it.network_cards.unwrap_or(1));
    spec.efa_interfaces(None) <= it.efas.unwrap_or(0) as usize
        && spec.network_interfaces.iter().all(|wanted| i64::from(wanted.network_card_index) < cards)
}
