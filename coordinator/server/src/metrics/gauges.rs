//! Gauges of the fleet as it is now. They are made afresh, so a deleted pool leaves no series.

use std::sync::Arc;

use drover_api::rollout::RolloutPhase;
use drover_api::{ConditionStatus, DisruptionPause, NodeClaim, NodePool, NodeRollout};
use drover_planner::outage::{Outage, Scope};
use jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, Real, Words};

pub struct Gauges {
    pub pools: Vec<Arc<NodePool>>,
    pub claims: Vec<Arc<NodeClaim>>,
    pub outages: Vec<Outage>,
    pub rollouts: Vec<Arc<NodeRollout>>,
    pub pauses: Vec<Arc<DisruptionPause>>,
    pub unreadable: usize,
}

impl Gauges {
    pub(super) fn register(&self, registry: &mut Registry, now: Timestamp) {
        self.register_claims(registry, now);
        self.register_rollouts(registry);

        let conditions = Family::<Labels<3>, Gauge>::default();
        for pool in &self.pools {
            for condition in pool.status.iter().flat_map(|status| status.conditions.iter()) {
                let labels = [
                    ("pool", pool.name_any()),
                    ("condition", condition.kind.clone()),
                    ("reason", condition.reason.clone()),
                ];
                conditions
                    .get_or_create(&labels)
                    .set((condition.status == ConditionStatus::True).into());
            }
        }
        registry.register("pool_condition", "Whether a pool's condition is True", conditions);

        let paused = Family::<Labels<1>, Gauge>::default();
        for pool in self.pools.iter().map(|it| it.name_any()) {
            let is_paused =
                self.pauses.iter().any(|it| it.spec.covers(&pool) && it.spec.is_in_force(now));
            paused.get_or_create(&[("pool", pool)]).set(is_paused.into());
        }
        registry.register("disruption_paused", "Whether a pool's disruption is paused", paused);

        let unreadable = Gauge::<i64>::default();
        unreadable.set(self.unreadable.try_into().unwrap_or(i64::MAX));
        registry.register(
            "unreadable_objects",
            "drover's objects that it cannot decode",
            unreadable,
        );

        let outages = Family::<Words<1>, Gauge>::default();
        for outage in self.outages.iter().filter(|outage| now < outage.until) {
            outages.get_or_create(&[("scope", scope_name(&outage.scope))]).inc();
        }
        registry.register("launch_outages", "Refusals by EC2 that plans now steer around", outages);
    }

    fn register_rollouts(&self, registry: &mut Registry) {
        let (nodes, paused) =
            (Family::<Labels<2>, Gauge>::default(), Family::<Labels<1>, Gauge>::default());
        for pool in self.pools.iter().map(|it| it.name_any()) {
            let own = self.rollouts.iter().filter(|it| it.spec.node_pool == pool);
            let current = own
                .max_by_key(|it| it.order())
                .map(|it| it.state())
                .filter(|it| !it.phase.is_over());
            let (replaced, remaining) = current.map_or((0, 0), |it| (it.replaced, it.remaining));
            for (state, count) in [("replaced", replaced), ("remaining", remaining)] {
                nodes
                    .get_or_create(&[("pool", pool.clone()), ("state", state.to_owned())])
                    .set(count.into());
            }
            paused
                .get_or_create(&[("pool", pool)])
                .set(current.is_some_and(|it| it.phase == RolloutPhase::Paused).into());
        }
        registry.register(
            "rollout_nodes",
            "The nodes of a pool's rollout that is under way",
            nodes,
        );
        registry.register("rollout_paused", "Whether that rollout is paused", paused);
    }

    fn register_claims(&self, registry: &mut Registry, now: Timestamp) {
        let nodes = Family::<Labels<3>, Gauge>::default();
        let cost = Family::<Labels<2>, Real>::default();
        let leaving = Family::<Labels<1>, Gauge>::default();
        for claim in &self.claims {
            let status = claim.state();
            let pool = ("pool", claim.spec.node_pool.clone());
            let bought = ("capacity_type", claim.spec.capacity_type.to_string());
            nodes
                .get_or_create(&[pool.clone(), bought.clone(), ("phase", status.phase.to_string())])
                .inc();
            cost.get_or_create(&[pool.clone(), bought])
                .inc_by(status.price_per_hour.unwrap_or_default());
            let since = status.departure.as_ref().map(|it| &it.since);
            if let Some(since) = since.or(claim.metadata.deletion_timestamp.as_ref()) {
                let longest = leaving.get_or_create_owned(&[pool]);
                longest.set(longest.get().max(now.duration_since(since.0).as_secs()));
            }
        }
        registry.register("nodes", "Nodes that drover runs", nodes);
        registry.register(
            "cost_dollars_per_hour",
            "What the instances cost, at their prices when launched",
            cost,
        );
        registry.register(
            "longest_departure_seconds",
            "How long a pool's slowest node has been leaving",
            leaving,
        );
    }
}

fn scope_name(scope: &Scope) -> &'static str {
    match scope {
        Scope::Offering { .. } => "offering",
        Scope::InstanceType { .. } => "instance_type",
        Scope::Zone { .. } => "subnet",
        Scope::Quota { .. } => "quota",
        Scope::ZonalShift(_) => "zonal_shift",
        Scope::Class(_) => "class",
        Scope::Pool(_) => "pool",
        Scope::Everything => "everything",
    }
}

#[cfg(test)]
mod tests {
    use drover_api::nodeclaim::{Departure, NodeClaimSpec, NodeClaimStatus, Phase};

    use super::*;

    fn scrape(pool: &str, nodes: i64) -> String {
        let at = |second| Timestamp::from_second(second).unwrap();
        let claim = |index: i64| {
            let spec = NodeClaimSpec { node_pool: pool.to_owned(), ..Default::default() };
            let status = NodeClaimStatus {
                phase: Phase::Draining,
                instance_type: Some(format!("m{index}.large")),
                price_per_hour: Some(0.25),
                departure: Some(Departure::new("Empty", "", at(100 + index))),
                ..Default::default()
            };
            Arc::new(NodeClaim {
                status: Some(status),
                ..NodeClaim::new(&format!("claim-{index}"), spec)
            })
        };
        let gauges = Gauges {
            pools: Vec::new(),
            claims: (0..nodes).map(claim).collect(),
            outages: Vec::new(),
            rollouts: Vec::new(),
            pauses: Vec::new(),
            unreadable: 0,
        };
        let (mut registry, mut text) = (Registry::default(), String::new());
        gauges.register(&mut registry, at(9000));
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text
    }

    #[test]
    fn five_thousand_nodes_make_no_more_series_than_one() {
        let text = scrape("web", 5000);
        assert_eq!(text.lines().count(), scrape("web", 1).lines().count());
        for line in [
            r#"nodes{pool="web",capacity_type="on-demand",phase="Draining"} 5000"#,
            r#"cost_dollars_per_hour{pool="web",capacity_type="on-demand"} 1250.0"#,
            r#"longest_departure_seconds{pool="web"} 8900"#,
        ] {
            assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
        }
    }

    #[test]
    fn a_pool_name_cannot_break_out_of_its_label() {
        assert!(
            scrape("a\"} 1\nb\\", 1)
                .contains(r#"longest_departure_seconds{pool="a\"} 1\nb\\"} 8900"#)
        );
    }
}
