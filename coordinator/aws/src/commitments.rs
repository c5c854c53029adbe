//! The account's Savings Plans and Reserved Instances.

use std::collections::BTreeMap;

use aws_config::SdkConfig;
use aws_sdk_ec2::types::{RecurringChargeFrequency, ReservedInstances, Scope, Tenancy};
use aws_sdk_savingsplans::types::{
    SavingsPlan, SavingsPlanRateFilter, SavingsPlanRateFilterName as Name,
    SavingsPlanRatePropertyKey, SavingsPlanState, SavingsPlanType,
};
use drover_api::Commitment;
use drover_api::commitment::{CommitmentSpec, CommitmentType};
use drover_api::condition::stored_time;

use crate::Error;
use crate::api::{Api, PAGE, filter, timestamp};

/// By instance type: a plan's hourly rates for Linux on shared hardware, in the region.
pub(crate) async fn rates(api: &Api, id: &str) -> Result<BTreeMap<String, f64>, Error> {
    let filters = [
        (Name::Region, api.region.as_str()),
        (Name::ProductDescription, "Linux/UNIX"),
        (Name::Tenancy, "shared"),
    ];
    let filters = filters
        .map(|(name, value)| SavingsPlanRateFilter::builder().name(name).values(value).build());
    let request = api
        .savings_plans
        .describe_savings_plan_rates()
        .savings_plan_id(id)
        .set_filters(Some(filters.into()))
        .max_results(PAGE);
    let send = |token| request.clone().set_next_token(token).send();
    let rates = api
        .list("savingsplans:DescribeSavingsPlanRates", send, |page| {
            (page.search_results, page.next_token)
        })
        .await?;
    // Unused capacity reservations are listed too, as UnusedBox.
    let of_instances =
        rates.iter().filter(|it| it.usage_type().is_some_and(|it| it.contains("BoxUsage")));
    let rates = of_instances.filter_map(|it| {
        let name = it
            .properties()
            .iter()
            .find(|it| it.name == Some(SavingsPlanRatePropertyKey::InstanceType))?;
        let rate = it.rate()?.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0)?;
        Some((name.value.clone()?, rate))
    });
    Ok(rates.collect())
}

/// Each that is active and can cover Linux instances in the region, whole.
pub async fn read_commitments(config: &SdkConfig) -> Result<Vec<Commitment>, Error> {
    let api = Api::new(config)?;
    let request = api
        .savings_plans
        .describe_savings_plans()
        .states(SavingsPlanState::Active)
        .max_results(PAGE);
    let send = |token| request.clone().set_next_token(token).send();
    let plans = api
        .list("savingsplans:DescribeSavingsPlans", send, |page| {
            (page.savings_plans, page.next_token)
        })
        .await?;
    let mut all = Vec::new();
    for mut commitment in plans.iter().filter_map(|it| of_plan(it, &api.region)) {
        let rates =
            rates(&api, commitment.spec.savings_plan_id.as_deref().unwrap_or_default()).await?;
        commitment.spec.discount_percentage = usual_discount(&rates);
        all.push(commitment);
    }
    let request = api.ec2.describe_reserved_instances().filters(filter("state", ["active"]));
    let reserved = api.call("ec2:DescribeReservedInstances", request.send()).await?;
    all.extend(reserved.reserved_instances().iter().filter_map(of_reservation));
    Ok(all)
}

/// The median against the built-in prices, for `drover plan`, which reads no rates.
fn usual_discount(rates: &BTreeMap<String, f64>) -> Option<f64> {
    let catalog = drover_ec2::built_in_catalog();
    let discounts =
        rates.iter().filter_map(|(name, rate)| Some(1.0 - rate / catalog.get(name)?.on_demand));
    let mut discounts: Vec<_> = discounts.collect();
    discounts.sort_by(f64::total_cmp);
    discounts.get(discounts.len() / 2).map(|it| (it * 100.0).round().clamp(0.0, 99.0))
}

fn of_plan(plan: &SavingsPlan, region: &str) -> Option<Commitment> {
    let kind = match plan.savings_plan_type()? {
        SavingsPlanType::Compute => CommitmentType::ComputeSavingsPlan,
        SavingsPlanType::Ec2Instance if plan.region() == Some(region) => {
            CommitmentType::EC2InstanceSavingsPlan
        }
        _ => return None,
    };
    let id = plan.savings_plan_id()?;
    let spec = CommitmentSpec {
        kind,
        dollars_per_hour: Some(plan.commitment()?.parse().ok()?),
        savings_plan_id: Some(id.to_owned()),
        family: plan
            .ec2_instance_family
            .clone()
            .filter(|_| kind == CommitmentType::EC2InstanceSavingsPlan),
        until: plan.end().and_then(|it| it.parse().ok()).map(stored_time),
        ..CommitmentSpec::default()
    };
    Some(Commitment::new(&format!("savings-plan-{id}"), spec))
}

fn of_reservation(it: &ReservedInstances) -> Option<Commitment> {
    let is_linux = it.product_description()?.as_str().starts_with("Linux/UNIX");
    let count = u32::try_from(it.instance_count?)
        .ok()
        .filter(|_| is_linux && it.instance_tenancy == Some(Tenancy::Default))?;
    let hourly = it
        .recurring_charges()
        .iter()
        .filter(|it| it.frequency == Some(RecurringChargeFrequency::Hourly));
    let upfront = f64::from(it.fixed_price.unwrap_or(0.0)) * 3600.0 / it.duration?.max(1) as f64;
    let each = upfront
        + hourly.filter_map(|it| it.amount).sum::<f64>()
        + f64::from(it.usage_price.unwrap_or(0.0));
    let spec = CommitmentSpec {
        kind: CommitmentType::ReservedInstances,
        dollars_per_hour: Some((each * f64::from(count) * 1e4).round() / 1e4),
        instance_type: Some(it.instance_type()?.to_string()),
        count: Some(count),
        zone: it.availability_zone.clone().filter(|_| it.scope == Some(Scope::AvailabilityZone)),
        until: timestamp(it.end()).map(stored_time),
        ..CommitmentSpec::default()
    };
    Some(Commitment::new(&format!("reserved-{}", it.reserved_instances_id()?), spec))
}
