//! The account's quotas of vCPUs, against what runs and what the pools may come to.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{CapacityType, NodePool};
use drover_cloud::catalog::Catalog;
use drover_cloud::doctor::Finding;
use drover_ec2::quota_group;

use super::{Findings, Installation, allows, buys};
use crate::Cloud;
use crate::api::filter;

const STANDARD: &str = "standard";

/// By group of instance types: the codes of its on-demand and its spot quota.
const CODES: [(&str, &str, &str); 8] = [
    (STANDARD, "L-1216C47A", "L-34B43A08"),
    ("g and vt", "L-DB2E81BA", "L-3819A6DF"),
    ("p", "L-417A185B", "L-7212CCBC"),
    ("inf", "L-1945791B", "L-B5D1601B"),
    ("trn", "L-2C3B7624", "L-6B0D517C"),
    ("x", "L-7295265B", "L-E3A00192"),
    ("f", "L-74FC7D96", "L-88CF9481"),
    ("dl", "L-6E869C2A", "L-85EED4F7"),
];

/// What the pools want of one quota.
#[derive(Default)]
struct Demand<'a> {
    /// The vCPUs of the smallest type.
    least: Option<u32>,
    /// The sum of their limits on cpu.
    limits: u64,
    /// For each of them, all the quotas that it can launch under.
    choices: Vec<Vec<Quota<'a>>>,
}

/// A group of instance types, and whether it is for spot.
type Quota<'a> = (&'a str, bool);

impl Cloud {
    pub(super) async fn check_quotas(&self, it: &Installation) -> Findings {
        let (api, catalog) = (self.api(), self.memory().catalog.clone());
        let running =
            self.describe(vec![filter("instance-state-name", ["pending", "running"])]).await?;
        let (mut findings, mut exhausted) = (Vec::new(), BTreeMap::new());
        for ((group, is_spot), demand) in demands(&it.pools, &catalog) {
            let Some((_, on_demand, spot)) = CODES.iter().find(|it| it.0 == group) else {
                continue;
            };
            let (code, kind) = if is_spot { (spot, "spot") } else { (on_demand, "on-demand") };
            let request =
                api.service_quotas.get_service_quota().service_code("ec2").quota_code(*code);
            let quota = match api.call("servicequotas:GetServiceQuota", request.send()).await {
                Err(error) if error.code() == Some("NoSuchResourceException") => None,
                reply => reply?.quota,
            };
            let Some(quota) = quota.and_then(|it| it.value).map(|it| it as u64) else {
                findings.push(Finding::skipped(format!(
                    "AWS gives no {kind} quota for {group} instances"
                )));
                continue;
            };
            let alike = running.iter().map(|it| &it.instance).filter(|it| {
                quota_group(&it.instance_type) == group
                    && (it.capacity_type == CapacityType::Spot) == is_spot
            });
            let used: u64 = alike
                .filter_map(|it| catalog.get(&it.instance_type))
                .map(|it| u64::from(it.vcpus))
                .sum();
            let state = format!(
                "the account uses {used} of its {quota} {kind} vCPUs for {group} instances"
            );
            let needed = used + u64::from(demand.least.unwrap_or(0));
            let fix = format!(
                "aws service-quotas request-service-quota-increase --service-code ec2 --quota-code {code} --desired-value {}",
                demand.limits.max(2 * needed)
            );
            if quota < needed {
                exhausted.insert((group, is_spot), (demand.choices, state, fix));
            } else if quota < demand.limits {
                findings.push(Finding::warning(
                    format!("{state}, and the pools' limits come to {}", demand.limits),
                    format!("lower the limits, or: {fix}"),
                ));
            } else {
                findings.push(Finding::passed(state));
            }
        }
        findings.extend(exhausted.values().map(|(choices, state, fix)| {
            if choices.iter().any(|quotas| quotas.iter().all(|it| exhausted.contains_key(it))) {
                Finding::failed(format!("{state}, so no more can be launched"), fix)
            } else {
                Finding::warning(format!("{state}, so pools fall back on their other choices"), fix)
            }
        }));
        Ok(findings)
    }
}

/// A pool that allows standard types counts only for
/// those, as most such pools never launch an accelerator.
fn demands<'a>(pools: &[NodePool], catalog: &'a Catalog) -> BTreeMap<Quota<'a>, Demand<'a>> {
    let mut demands = BTreeMap::<_, Demand>::new();
    for pool in pools {
        let kinds = catalog.instance_types.iter().filter(|it| allows(pool, it));
        let mut groups: BTreeSet<_> = kinds.clone().map(|it| quota_group(&it.name)).collect();
        if groups.contains(STANDARD) {
            groups = [STANDARD].into();
        }
        let markets =
            [CapacityType::OnDemand, CapacityType::Spot].into_iter().filter(|it| buys(pool, *it));
        let quotas: Vec<_> = markets
            .flat_map(|it| groups.iter().map(move |group| (*group, it == CapacityType::Spot)))
            .collect();
        for quota in &quotas {
            let demand = demands.entry(*quota).or_default();
            let sizes =
                kinds.clone().filter(|it| quota_group(&it.name) == quota.0).map(|it| it.vcpus);
            demand.least = sizes.chain(demand.least).min();
            demand.limits = demand
                .limits
                .saturating_add(pool.spec.limits.get("cpu").map_or(0, |it| it.units()));
            demand.choices.push(quotas.clone());
        }
    }
    demands
}
