//! The account's quotas of vCPUs, against what runs and what the pools may come to.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::CapacityType::{self, OnDemand, Spot};
use drover_api::NodePool;
use drover_cloud::catalog::Catalog;
use drover_cloud::doctor::Finding;
use drover_ec2::quota_group;

use super::{Findings, Installation, allows, buys};
use crate::Cloud;
use crate::api::filter;

const STANDARD: &str = "standard";

/// The code of each quota.
const CODES: [(Quota, &str); 17] = [
    ((STANDARD, OnDemand), "L-1216C47A"),
    ((STANDARD, Spot), "L-34B43A08"),
    (("g and vt", OnDemand), "L-DB2E81BA"),
    (("g and vt", Spot), "L-3819A6DF"),
    (("p", OnDemand), "L-417A185B"),
    (("p", Spot), "L-7212CCBC"),
    (("p5", Spot), "L-C4BD4855"),
    (("inf", OnDemand), "L-1945791B"),
    (("inf", Spot), "L-B5D1601B"),
    (("trn", OnDemand), "L-2C3B7624"),
    (("trn", Spot), "L-6B0D517C"),
    (("x", OnDemand), "L-7295265B"),
    (("x", Spot), "L-E3A00192"),
    (("f", OnDemand), "L-74FC7D96"),
    (("f", Spot), "L-88CF9481"),
    (("dl", OnDemand), "L-6E869C2A"),
    (("dl", Spot), "L-85EED4F7"),
];

/// What the pools want of one quota.
#[derive(Default)]
struct Demand<'a> {
    /// The vCPUs of the smallest type.
    least: Option<u32>,
    /// The sum of their limits on cpu.
    limits: u64,
    /// For each of them, all the quotas that it can launch under.
    choices: Vec<BTreeSet<Quota<'a>>>,
}

/// A group of instance types, as it is bought.
type Quota<'a> = (&'a str, CapacityType);

fn code(quota: Quota) -> Option<&'static str> {
    CODES.iter().find(|it| it.0 == quota).map(|it| it.1)
}

impl Cloud {
    pub(super) async fn check_quotas(&self, it: &Installation) -> Findings {
        let (api, catalog) = (self.api(), self.memory().catalog.clone());
        let running =
            self.describe(vec![filter("instance-state-name", ["pending", "running"])]).await?;
        let (mut findings, mut exhausted) = (Vec::new(), BTreeMap::new());
        for ((group, kind), demand) in demands(&it.pools, &catalog) {
            let Some(code) = code((group, kind)) else { continue };
            let request =
                api.service_quotas.get_service_quota().service_code("ec2").quota_code(code);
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
                quota_group(&it.instance_type, kind) == group
                    && (it.capacity_type == Spot) == (kind == Spot)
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
                exhausted.insert((group, kind), (demand.choices, state, fix));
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
        let markets = [OnDemand, Spot].into_iter().filter(|it| buys(pool, *it));
        let mut quotas: BTreeSet<_> = markets
            .flat_map(|market| kinds.clone().map(move |it| (quota_group(&it.name, market), market)))
            .collect();
        if quotas.iter().any(|it| it.0 == STANDARD) {
            quotas.retain(|it| it.0 == STANDARD);
        }
        for quota @ (group, market) in &quotas {
            let demand = demands.entry(*quota).or_default();
            let sizes = kinds
                .clone()
                .filter(|it| quota_group(&it.name, *market) == *group)
                .map(|it| it.vcpus);
            demand.least = sizes.chain(demand.least).min();
            demand.limits = demand
                .limits
                .saturating_add(pool.spec.limits.get("cpu").map_or(0, |it| it.units()));
            demand.choices.push(quotas.clone());
        }
    }
    demands
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn p5_has_a_quota_of_its_own_on_spot_alone() {
        let requirements = json!([
            {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["p4d.24xlarge", "p5.48xlarge"]},
            {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot", "on-demand"]},
        ]);
        let class = json!({"group": "drover.dev", "kind": "EC2NodeClass", "name": "default"});
        let spec =
            json!({"template": {"spec": {"nodeClassRef": class, "requirements": requirements}}});
        let pool = NodePool::new("gpu", serde_json::from_value(spec).unwrap());
        let catalog = drover_ec2::built_in_catalog();
        let found: BTreeSet<_> = demands(&[pool], &catalog)
            .into_iter()
            .map(|(it, demand)| (code(it), demand.least))
            .collect();
        let expected = [("L-417A185B", 96), ("L-7212CCBC", 96), ("L-C4BD4855", 192)];
        assert_eq!(found, expected.map(|(code, vcpus)| (Some(code), Some(vcpus))).into());
    }
}
