//! The catalog of a region, read from EC2 and Pricing.
//!
//! Types and zones always come from EC2. Prices only rank offerings, so when they cannot be read
//! the last known ones serve, and before any have been read the built-in ones do.

mod prices;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_config::SdkConfig;
use aws_sdk_ec2::types::{LocationType, UsageClassType};
use drover_cloud::catalog::{Catalog, InstanceType};

use crate::api::{Api, PAGE};
use crate::{Cloud, Error};

const TYPES_PER_PAGE: i32 = 100;

impl Cloud {
    /// Reads the catalog afresh. Its `date` is set if on-demand prices are the built-in ones.
    pub async fn catalog(&self) -> Result<Catalog, Error> {
        let earlier = self.memory().catalog.clone();
        let catalog = read(self.api(), &earlier).await?;
        self.memory().catalog = Arc::new(catalog.clone());
        Ok(catalog)
    }
}

/// As [`Cloud::catalog`], with no need of a cluster.
pub async fn read_catalog(config: &SdkConfig) -> Result<Catalog, Error> {
    read(&Api::new(config)?, &drover_ec2::built_in_catalog()).await
}

async fn read(api: &Api, earlier: &Catalog) -> Result<Catalog, Error> {
    let request = api.ec2.describe_instance_types().max_results(TYPES_PER_PAGE);
    let described = api.list(
        "ec2:DescribeInstanceTypes",
        |token| request.clone().set_next_token(token).send(),
        |page| (page.instance_types, page.next_token),
    );
    let (described, zones, on_demand, spot) =
        tokio::join!(described, zones(api), prices::on_demand(api), prices::spot(api));
    let (described, mut zones) = (described?, zones?);
    let on_demand = on_demand
        .inspect_err(|error| tracing::warn!(%error, "using earlier or built-in on-demand prices"))
        .ok();
    let spot = spot
        .inspect_err(|error| tracing::warn!(%error, "using earlier or estimated spot prices"))
        .ok();
    let mut instance_types = Vec::new();
    for info in &described {
        let Some(mut it) = types::read(info) else {
            continue;
        };
        let Some(offered) = zones.remove(&it.name) else {
            continue;
        };
        it.zones = offered.into_iter().collect();
        let known = earlier.get(&it.name);
        let sold = |way| {
            info.supported_usage_classes().is_empty()
                || info.supported_usage_classes().contains(&way)
        };
        if sold(UsageClassType::OnDemand) {
            let listed = on_demand.as_ref().and_then(|prices| prices.get(&it.name).copied());
            // A built-in price is another region's, and maybe in another currency.
            let earlier = known.filter(|_| on_demand.is_none() || earlier.date.is_none());
            it.on_demand = listed.or(earlier.map(|known| known.on_demand)).unwrap_or(0.0);
        }
        if sold(UsageClassType::Spot) {
            it.spot = spot_prices(&it, spot.as_ref(), known);
        }
        it.interruption_band = known.and_then(|known| known.interruption_band);
        instance_types.push(it);
    }
    if instance_types.is_empty() {
        return Err(Error::Unanswered {
            action: "ec2:DescribeInstanceTypes",
            cause: "it listed no type that any zone offers".to_owned(),
        });
    }
    instance_types.sort_by(|a, b| a.name.cmp(&b.name));
    let date = earlier.date.clone().filter(|_| on_demand.is_none());
    let lender = earlier.borrowed_from.as_ref().unwrap_or(&earlier.region);
    let borrowed_from = Some(lender.clone()).filter(|it| date.is_some() && *it != api.region);
    Ok(Catalog {
        version: Catalog::VERSION,
        region: api.region.clone(),
        date,
        borrowed_from,
        instance_types,
    })
}

/// The zones that offer each type.
async fn zones(api: &Api) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
    let request = api
        .ec2
        .describe_instance_type_offerings()
        .location_type(LocationType::AvailabilityZone)
        .max_results(PAGE);
    let send = |token| request.clone().set_next_token(token).send();
    let offerings = api
        .list("ec2:DescribeInstanceTypeOfferings", send, |page| {
            (page.instance_type_offerings, page.next_token)
        })
        .await?;
    let mut zones: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (name, zone) in offerings.into_iter().filter_map(|it| it.instance_type.zip(it.location)) {
        zones.entry(name.to_string()).or_default().insert(zone);
    }
    Ok(zones)
}

fn spot_prices(
    it: &InstanceType,
    current: Option<&prices::Spot>,
    known: Option<&InstanceType>,
) -> BTreeMap<String, f64> {
    let price = |zone: &String| match current {
        Some(prices) => prices.get(&(it.name.clone(), zone.clone())).copied(),
        // The built-in zones are another region's.
        None => known
            .and_then(|known| known.spot.get(zone).or_else(|| known.spot.values().next()).copied()),
    };
    it.zones.iter().filter_map(|zone| Some((zone.clone(), price(zone)?))).collect()
}
