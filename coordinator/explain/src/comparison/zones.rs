//! Lends a catalog's types and prices to zones that it does not know, as in another region.

use std::collections::BTreeSet;

use drover_api::labels;
use drover_api::requirement::Operator;
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use drover_planner::catalog::canonical_key;

/// A catalog with the zones of a cluster: those of its nodes and of its classes' subnets.
pub fn for_cluster(catalog: Catalog, snapshot: &Snapshot) -> Catalog {
    let label =
        |key: &'static str| snapshot.cluster.nodes.iter().filter_map(move |it| it.labels.get(key));
    let of_classes = snapshot.classes.iter().flat_map(|it| &it.zones).flat_map(|it| it.keys());
    let zones: BTreeSet<_> = label(labels::ZONE).chain(of_classes).cloned().collect();
    let region = label(labels::REGION).next().map(String::as_str);
    with_zones(catalog, &zones, region.or_else(|| zones.iter().find_map(|it| region_of(it))))
}

/// A catalog with the zones that the pools name. Its own stay, unless all those are of other regions.
pub fn for_pools(catalog: Catalog, snapshot: &Snapshot) -> Catalog {
    let named = |key: &'static str| {
        let all = snapshot.pools.iter().flat_map(|it| &it.spec.template.spec.requirements);
        all.filter(move |it| canonical_key(&it.key) == key && it.operator == Operator::In)
            .flat_map(|it| &it.values)
    };
    let mut zones: BTreeSet<_> =
        named(labels::ZONE).filter(|it| region_of(it).is_some()).cloned().collect();
    if zones.is_empty() {
        zones.extend(
            named(labels::REGION)
                .flat_map(|it| ['a', 'b', 'c'].map(|letter| format!("{it}{letter}"))),
        );
    }
    if zones.iter().any(|it| region_of(it) == Some(&catalog.region)) {
        zones.extend(known_zones(&catalog));
        return with_zones(catalog, &zones, None);
    }
    with_zones(catalog, &zones, zones.first().and_then(|it| region_of(it)))
}

/// `eu-west-1` for `eu-west-1a`, and `us-west-2` for the Local Zone `us-west-2-lax-1a`.
fn region_of(zone: &str) -> Option<&str> {
    let region = zone.get(..=zone.find(|it: char| it.is_ascii_digit())?)?;
    (region.matches('-').count() >= 2 && region != zone).then_some(region)
}

fn known_zones(catalog: &Catalog) -> BTreeSet<String> {
    let zones: BTreeSet<_> = catalog.instance_types.iter().flat_map(|it| &it.zones).collect();
    zones.into_iter().cloned().collect()
}

fn with_zones(mut catalog: Catalog, zones: &BTreeSet<String>, region: Option<&str>) -> Catalog {
    let known = known_zones(&catalog);
    for it in catalog.instance_types.iter_mut().filter(|_| !zones.is_empty() && *zones != known) {
        let usual = it.spot.values().next().copied();
        let spot =
            |zone: &String| if known.contains(zone) { it.spot.get(zone).copied() } else { usual };
        it.spot = zones.iter().filter_map(|zone| Some((zone.clone(), spot(zone)?))).collect();
        it.zones = zones
            .iter()
            .filter(|zone| !known.contains(*zone) || it.zones.contains(zone))
            .cloned()
            .collect();
    }
    if let Some(region) = region.filter(|it| *it != catalog.region) {
        let lender = std::mem::replace(&mut catalog.region, region.to_owned());
        catalog.borrowed_from.get_or_insert(lender);
    }
    catalog
}
