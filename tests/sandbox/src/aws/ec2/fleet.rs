//! `CreateFleet` of type `instant`.
//!
//! Offerings are tried in the order of the allocation strategy, each until it fails. Every failure
//! is listed in a reply that is still HTTP 200, even when the fleet was filled from later offerings.

use drover_api::CapacityType;
use serde_json::{Value, json};

use super::launch::Offer;
use super::templates::{self, Template};
use super::{tags, types};
use crate::aws::Tags;
use crate::aws::account::Account;
use crate::aws::wire::{Params, Refusal, Reply, new_uuid};

const LONGEST_TOKEN: usize = 64;
const MOST_TEMPLATES: usize = 50;
const LARGEST_FLEET: u64 = 10_000;

/// A fleet that was answered, kept so that its client token repeats no work.
pub(in crate::aws) struct Fleet {
    request: Value,
    reply: Value,
}

/// One override of one template.
struct Choice<'a> {
    offer: Offer<'a>,
    zone: &'static str,
    overrides: &'a Value,
    /// Lowest goes first.
    rank: (u64, f64),
}

pub(super) fn create(account: &mut Account, params: &Value) -> Reply {
    let Some(token) = params["ClientToken"].as_str() else {
        return launch(account, params);
    };
    if token.len() > LONGEST_TOKEN || !token.is_ascii() {
        return Err(Refusal::invalid("A client token is at most 64 ASCII characters."));
    }
    match account.fleets.get(token) {
        Some(fleet) if fleet.request == *params => Ok(fleet.reply.clone()),
        Some(_) => Err(Refusal::new(
            "IdempotentParameterMismatch",
            "The token was used with other parameters.",
        )),
        None => {
            let reply = launch(account, params)?;
            account
                .fleets
                .insert(token.to_owned(), Fleet { request: params.clone(), reply: reply.clone() });
            Ok(reply)
        }
    }
}

fn launch(account: &mut Account, params: &Value) -> Reply {
    let (mut wanted, capacity_type) = target(params)?;
    let configs = params["LaunchTemplateConfigs"].items();
    let templates =
        configs.iter().map(|config| template(account, config)).collect::<Result<Vec<_>, _>>()?;
    let mut choices = choices(account, params, &templates, capacity_type)?;
    let options = &params
        [if capacity_type == CapacityType::Spot { "SpotOptions" } else { "OnDemandOptions" }];
    let is_short = match options["MinTargetCapacity"].number() {
        Some(least) => !keep_one_group(account, &mut choices, options, least)?,
        None => false,
    };
    let fleet_id = format!("fleet-{}", new_uuid());
    let mut fleet_tags = tags::specified(account, params, "instance")?;
    fleet_tags.insert("aws:ec2:fleet-id".into(), fleet_id.clone());
    let short = is_short.then(|| {
        Refusal::new("UnfulfillableCapacity", "Unable to fulfill the minimum target capacity.")
    });
    let injected = account.faults.take_launch_failure().or(short);
    let (mut launched, mut errors) = (Vec::new(), Vec::new());
    for choice in &choices {
        let tags = instance_tags(account, choice.offer.template, &fleet_tags)?;
        let (mut ids, mut failure) = (Vec::new(), injected.clone());
        while wanted > 0 && failure.is_none() {
            match account.launch(&choice.offer, tags.clone()) {
                Ok(id) => {
                    ids.push(id);
                    wanted -= 1;
                }
                Err(refusal) => failure = Some(refusal),
            }
        }
        if !ids.is_empty() {
            launched
                .push(choice.entry(
                    json!({"instanceIds": ids, "instanceType": choice.offer.instance_type}),
                ));
        }
        match failure {
            Some(Refusal { code, message }) => {
                errors.push(choice.entry(json!({"errorCode": code, "errorMessage": message})))
            }
            None => break,
        }
    }
    Ok(json!({"fleetId": fleet_id, "fleetInstanceSet": launched, "errorSet": errors}))
}

/// A minimum needs a single zone or a single type. Keeps the first that has room for it, and says
/// whether one has.
fn keep_one_group(
    account: &Account,
    choices: &mut Vec<Choice>,
    options: &Value,
    least: u64,
) -> Result<bool, Refusal> {
    let [one_zone, one_type] =
        ["SingleAvailabilityZone", "SingleInstanceType"].map(|it| options[it] == "true");
    if !(one_zone || one_type) {
        return Err(Refusal::invalid(
            "MinTargetCapacity needs SingleAvailabilityZone or SingleInstanceType.",
        ));
    }
    let group = |it: &Choice| {
        (one_zone.then(|| it.zone.to_owned()), one_type.then(|| it.offer.instance_type.to_owned()))
    };
    let has_room = |wanted: &_| {
        room(account, choices.iter().filter(|it| group(it) == *wanted), least) >= least
    };
    let found = choices.iter().map(group).find(has_room);
    choices.retain(|it| found.as_ref().is_none_or(|wanted| group(it) == *wanted));
    Ok(found.is_some())
}

/// How many instances, up to `most`, the offerings have capacity for.
fn room<'a>(account: &Account, choices: impl Iterator<Item = &'a Choice<'a>>, most: u64) -> u64 {
    let (mut faults, mut found) = (account.faults.clone(), 0);
    for Choice { offer, zone, .. } in choices {
        while found < most && faults.take_capacity(offer.instance_type, zone, offer.capacity_type) {
            found += 1;
        }
    }
    found
}

fn target(params: &Value) -> Result<(u64, CapacityType), Refusal> {
    if params["Type"] != "instant" {
        return Err(Refusal::invalid("The sandbox serves only fleets of Type instant."));
    }
    if !(1..=MOST_TEMPLATES).contains(&params["LaunchTemplateConfigs"].items().len()) {
        return Err(Refusal::invalid("A fleet takes from 1 to 50 launch template configurations."));
    }
    let target = &params["TargetCapacitySpecification"];
    let count =
        target["TotalTargetCapacity"].number().filter(|count| (1..=LARGEST_FLEET).contains(count));
    let count =
        count.ok_or_else(|| Refusal::invalid("TotalTargetCapacity must be from 1 to 10000."))?;
    match target.required("DefaultTargetCapacityType")? {
        "spot" => Ok((count, CapacityType::Spot)),
        "on-demand" | "capacity-block" => Ok((count, CapacityType::OnDemand)),
        other => Err(Refusal::invalid(format!("There is no capacity type {other}."))),
    }
}

fn template(account: &Account, config: &Value) -> Result<Template, Refusal> {
    let specification = &config["LaunchTemplateSpecification"];
    let template = templates::find(account, specification)?;
    templates::check_version(specification.required("Version")?)?;
    Ok(template.clone())
}

fn instance_tags(
    account: &Account,
    template: &Template,
    fleet_tags: &Tags,
) -> Result<Tags, Refusal> {
    let mut tags = tags::specified(account, &template.data, "instance")?;
    tags.extend(fleet_tags.clone());
    tags.insert("aws:ec2launchtemplate:id".into(), template.id.clone());
    tags.insert("aws:ec2launchtemplate:version".into(), "1".into());
    Ok(tags)
}

fn choices<'a>(
    account: &Account,
    params: &'a Value,
    templates: &'a [Template],
    capacity_type: CapacityType,
) -> Result<Vec<Choice<'a>>, Refusal> {
    let strategy = Strategy::of(params, capacity_type)?;
    let mut choices = Vec::new();
    for (config, template) in params["LaunchTemplateConfigs"].items().iter().zip(templates) {
        for overrides in config["Overrides"].items() {
            let field = |name| overrides[name].as_str().unwrap_or(template.data[name].text());
            let (instance_type, subnet_id, image_id) =
                (field("InstanceType"), field("SubnetId"), field("ImageId"));
            let zone = account
                .network
                .subnets
                .iter()
                .find(|it| it.id == subnet_id)
                .map_or("", |it| it.zone);
            let preference = match strategy.by_priority {
                true => overrides["Priority"].text().parse().ok(),
                false => types::price(instance_type, zone, capacity_type),
            };
            let scarcity = scarcity(instance_type, zone) / strategy.alike;
            let offer = Offer { template, instance_type, subnet_id, image_id, capacity_type };
            choices.push(Choice {
                offer,
                zone,
                overrides,
                rank: (scarcity, preference.unwrap_or(f64::MAX)),
            });
        }
    }
    choices.sort_by(|a, b| a.rank.0.cmp(&b.rank.0).then(a.rank.1.total_cmp(&b.rank.1)));
    Ok(choices)
}

const SCARCITIES: u64 = 10;

/// How short of spare capacity a spot pool is, below [`SCARCITIES`]. It follows from the pool's
/// name, and has nothing to do with its price.
fn scarcity(instance_type: &str, zone: &str) -> u64 {
    let digest =
        ring::digest::digest(&ring::digest::SHA256, format!("{instance_type} {zone}").as_bytes());
    u64::from(digest.as_ref()[0]) % SCARCITIES
}

/// Spare capacity counts first. Priority or price decides among the pools that are alike in that.
struct Strategy {
    /// How many degrees of scarcity it does not tell apart.
    alike: u64,
    by_priority: bool,
}

impl Strategy {
    fn of(params: &Value, capacity_type: CapacityType) -> Result<Self, Refusal> {
        let spot = capacity_type == CapacityType::Spot;
        let options = &params[if spot { "SpotOptions" } else { "OnDemandOptions" }];
        let (alike, by_priority) =
            match (spot, options["AllocationStrategy"].as_str().unwrap_or("lowest-price")) {
                (false, "prioritized") => (SCARCITIES, true),
                (_, "lowest-price") => (SCARCITIES, false),
                (true, "price-capacity-optimized") => (SCARCITIES / 2, false),
                (true, "capacity-optimized") => (1, false),
                (true, "capacity-optimized-prioritized") => (1, true),
                (_, other) => {
                    let message =
                        format!("The sandbox has no strategy {other} for {capacity_type}.");
                    return Err(Refusal::invalid(message));
                }
            };
        Ok(Self { alike, by_priority })
    }
}

impl Choice<'_> {
    /// Adds what entries of both `Instances` and `Errors` have. Only what was sent is echoed.
    fn entry(&self, mut entry: Value) -> Value {
        entry["lifecycle"] = self.offer.capacity_type.as_str().into();
        entry["launchTemplateAndOverrides"] = json!({
            "launchTemplateSpecification": {"launchTemplateId": self.offer.template.id, "version": "1"},
            "overrides": {
                "instanceType": self.overrides["InstanceType"],
                "subnetId": self.overrides["SubnetId"],
                "availabilityZone": self.overrides["AvailabilityZone"],
                "imageId": self.overrides["ImageId"],
                "priority": self.overrides["Priority"],
            },
        });
        entry
    }
}
