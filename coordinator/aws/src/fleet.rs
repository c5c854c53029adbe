//! Sends a stored request to `CreateFleet` and reads the reply.
//!
//! The call is a function of the request alone, so a replay has the same parameters. Fleets are
//! never deleted: `DeleteFleets` would terminate an instant fleet's instances.

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use aws_sdk_ec2::operation::create_fleet::builders::CreateFleetFluentBuilder;
use aws_sdk_ec2::types::{self as ec2, DefaultTargetCapacityType, FleetType, ResourceType};
use drover_api::CapacityType;
use drover_api::fleet::{FleetRequest, FleetTemplate};
use drover_cloud::provider::{LaunchResult, Launched};
use tokio::time::Instant;

use crate::api::tag_specification;
use crate::error::steady;
use crate::failure::{Kind, Refusal, SHORTAGE, class_of, classify};
use crate::limit::Meter;
use crate::{Cloud, Error, Failure};

const LAUNCHES: Meter = Meter::Instances("ec2:CreateFleet");
/// About what the VPC CNI takes for a small node's first two interfaces.
pub(crate) const ADDRESSES_PER_NODE: i32 = 20;

impl Cloud {
    /// The most instances that can be launched now without being throttled.
    pub fn launch_allowance(&self) -> u32 {
        self.api().buckets().available(LAUNCHES, Instant::now())
    }

    /// Launches what the request asks for. After `Ok` the token is spent, whatever came of it.
    /// After `Err` instances may or may not exist, and the same request must be sent again.
    pub async fn create_fleet(&self, request: &FleetRequest) -> Result<LaunchResult, Error> {
        let api = self.api();
        api.admit(LAUNCHES, request.count).await?;
        let answer = match api
            .call(LAUNCHES.action(), fill(api.ec2.create_fleet(), request).send())
            .await
        {
            Ok(reply) => Ok(read(request, &reply)),
            // A mismatch means that the token has already been accepted once.
            Err(Error::Refused { code, message, .. }) if code != "IdempotentParameterMismatch" => {
                Ok((Vec::new(), vec![Refusal { code, message, ..Refusal::default() }]))
            }
            Err(error) => Err(error),
        };
        let launched = answer.as_ref().map_or(0, |(instances, _)| instances.len() as u32);
        api.buckets().refund(LAUNCHES, request.count.saturating_sub(launched), Instant::now());
        let (instances, refusals) = answer?;
        let failures = self.learn(request, &instances, &refusals);
        Ok(LaunchResult { instances, failures })
    }

    /// Corrects what is remembered of subnets and templates, and says what the caller must avoid.
    fn learn(
        &self,
        request: &FleetRequest,
        instances: &[Launched],
        refusals: &[Refusal],
    ) -> Vec<Failure> {
        let (mut memory, now) = (self.memory(), Instant::now());
        for instance in instances {
            memory.subnets.spend(&instance.subnet_id, ADDRESSES_PER_NODE);
        }
        for refusal in refusals {
            match refusal.kind() {
                Kind::SubnetFull => {
                    let subnets = refusal
                        .offerings(request)
                        .filter_map(|(_, zone)| request.subnets.get(zone));
                    subnets.for_each(|subnet| memory.subnets.set_aside(subnet, now + SHORTAGE));
                }
                Kind::StaleTemplate => memory
                    .templates
                    .retain(|name, _| request.templates.iter().all(|it| it.name != *name)),
                _ => {}
            }
        }
        let zone_has_room = |zone: &str| {
            memory.subnets.best(class_of(request), zone, now).is_some_and(|(_, room)| room)
        };
        classify(request, refusals, instances.len(), zone_has_room)
    }
}

pub(crate) fn fill(
    call: CreateFleetFluentBuilder,
    request: &FleetRequest,
) -> CreateFleetFluentBuilder {
    let strategy = request.allocation_strategy.as_str();
    let count = request.count.try_into().unwrap_or(i32::MAX);
    // EC2 takes a minimum only with one zone or one type.
    let least = request.all_or_nothing.then_some(count);
    let one_zone = least.map(|_| request.subnets.len() == 1);
    let one_type = one_zone.map(|it| !it);
    let (call, purchase) = match request.capacity_type {
        CapacityType::Spot => (
            call.spot_options(
                ec2::SpotOptionsRequest::builder()
                    .allocation_strategy(strategy.into())
                    .set_min_target_capacity(least)
                    .set_single_availability_zone(one_zone)
                    .set_single_instance_type(one_type)
                    .build(),
            ),
            DefaultTargetCapacityType::Spot,
        ),
        _ if request.templates.iter().any(|it| it.capacity_block) => {
            (call, DefaultTargetCapacityType::CapacityBlock)
        }
        _ => (
            call.on_demand_options(
                ec2::OnDemandOptionsRequest::builder()
                    .allocation_strategy(strategy.into())
                    .set_min_target_capacity(least)
                    .set_single_availability_zone(one_zone)
                    .set_single_instance_type(one_type)
                    .build(),
            ),
            DefaultTargetCapacityType::OnDemand,
        ),
    };
    let target = ec2::TargetCapacitySpecificationRequest::builder()
        .total_target_capacity(count)
        .default_target_capacity_type(purchase);
    let tags = || request.tags.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let tagged = [
        ResourceType::Instance,
        ResourceType::Volume,
        ResourceType::NetworkInterface,
        ResourceType::Fleet,
    ];
    // The default type would go on replacing instances by itself.
    call.r#type(FleetType::Instant)
        .client_token(&request.token)
        .target_capacity_specification(target.build())
        .set_launch_template_configs(Some(
            request.templates.iter().map(|it| config(request, it)).collect(),
        ))
        .set_tag_specifications(Some(
            tagged.map(|resource| tag_specification(resource, tags())).into(),
        ))
        .set_context(request.context.clone())
}

fn config(
    request: &FleetRequest,
    template: &FleetTemplate,
) -> ec2::FleetLaunchTemplateConfigRequest {
    let overrides = template.each_offering().map(|(instance_type, zone, priority)| {
        ec2::FleetLaunchTemplateOverridesRequest::builder()
            .instance_type(instance_type.into())
            .set_subnet_id(request.subnets.get(zone).cloned())
            // The subnet implies it, but the reply names only what the request named.
            .availability_zone(zone)
            .image_id(&template.image_id)
            .priority(priority.into())
            .build()
    });
    let named = ec2::FleetLaunchTemplateSpecificationRequest::builder()
        .launch_template_name(&template.name)
        .version(template.version.to_string());
    ec2::FleetLaunchTemplateConfigRequest::builder()
        .launch_template_specification(named.build())
        .set_overrides(Some(overrides.collect()))
        .build()
}

fn read(request: &FleetRequest, reply: &CreateFleetOutput) -> (Vec<Launched>, Vec<Refusal>) {
    let mut instances: Vec<Launched> =
        reply.instances().iter().flat_map(|group| launched(request, group)).collect();
    instances.sort_by(|a, b| a.id.cmp(&b.id));
    let refusals = reply.errors().iter().map(|error| {
        let (instance_type, zone) = offering(request, error.launch_template_and_overrides());
        Refusal {
            code: error.error_code().unwrap_or("Unknown").to_owned(),
            message: steady(error.error_message().unwrap_or_default()),
            instance_type,
            zone,
        }
    });
    (instances, refusals.collect())
}

/// An instance is reported even if the reply leaves out where it is.
fn launched(request: &FleetRequest, group: &ec2::CreateFleetInstance) -> Vec<Launched> {
    let (instance_type, zone) = offering(request, group.launch_template_and_overrides());
    let instance_type =
        group.instance_type().map(ToString::to_string).or(instance_type).unwrap_or_default();
    let zone = zone.or_else(|| group.availability_zone.clone()).unwrap_or_default();
    let template = request
        .templates
        .iter()
        .find(|it| it.offerings.get(&instance_type).is_some_and(|zones| zones.contains_key(&zone)));
    let one = |id: &String| Launched {
        id: id.clone(),
        instance_type: instance_type.clone(),
        zone: zone.clone(),
        subnet_id: request.subnets.get(&zone).cloned().unwrap_or_default(),
        image_id: template.map(|it| it.image_id.clone()).unwrap_or_default(),
        capacity_type: request.capacity_type,
    };
    group.instance_ids().iter().map(one).collect()
}

/// The instance type and zone that an entry of the reply names.
fn offering(
    request: &FleetRequest,
    named: Option<&ec2::LaunchTemplateAndOverridesResponse>,
) -> (Option<String>, Option<String>) {
    let Some(named) = named.and_then(|it| it.overrides()) else {
        return (None, None);
    };
    let of_subnet =
        request.subnets.iter().find(|(_, subnet)| Some(subnet.as_str()) == named.subnet_id());
    let zone = of_subnet.map(|(zone, _)| zone.as_str()).or(named.availability_zone());
    (named.instance_type().map(ToString::to_string), zone.map(str::to_owned))
}
