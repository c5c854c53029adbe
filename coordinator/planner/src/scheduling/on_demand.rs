//! What a pool can launch on demand, whatever the pods.

use std::collections::BTreeSet;

use drover_api::nodeclaim::Offering;
use drover_api::{CapacityType, NodePool};

use super::pools::{Pool, ReferencedLabels};
use super::view::View;

/// Cheapest first, or why the pool can launch nothing. Outages are not taken into account.
pub(crate) fn on_demand_offerings(pool: &NodePool, view: &View) -> Result<Vec<Offering>, String> {
    let View { snapshot, now, .. } = *view;
    let pool = Pool::new(pool, view, &snapshot.observed_sizes);
    if let Some(why) = &pool.unusable {
        return Err(why.clone());
    }
    let templates = pool.templates(0, snapshot, &ReferencedLabels::new(), now)?;
    let on_demand =
        templates.iter().filter(|template| template.capacity_type == CapacityType::OnDemand);
    let zones: BTreeSet<&String> = on_demand.map(|template| &template.zone).collect();
    let catalog = &snapshot.catalog.instance_types;
    let mut offerings = Vec::new();
    for it in pool
        .types(catalog)?
        .into_iter()
        .map(|index| &catalog[index])
        .filter(|it| it.on_demand > 0.0 && pool.allows_by_default(it))
    {
        let offering = |zone: &String| Offering {
            instance_type: it.name.clone(),
            zone: zone.clone(),
            price_per_hour: it.on_demand,
        };
        offerings.extend(it.zones.iter().filter(|zone| zones.contains(zone)).map(offering));
    }
    offerings.sort_by(|a, b| a.price_per_hour.total_cmp(&b.price_per_hour));
    Ok(offerings)
}
