use super::*;
use crate::comparison::Comparison;
use crate::cost::{Costs, Distance};

/// An m5.xlarge and its disk.
const NODE: f64 = 0.192 + 20.0 * 0.08 / 730.0;

fn is_near(found: f64, wanted: f64) -> bool {
    (found - wanted).abs() < 1e-5
}

fn commit(world: &mut World, dollars: f64) {
    let spec =
        json!({"type": "ComputeSavingsPlan", "dollarsPerHour": dollars, "discountPercentage": 25});
    world.0.commitments.push(made(json!({"metadata": {"name": "plan"}, "spec": spec}), json!({})));
}

#[test]
fn a_node_is_split_by_requests_and_the_rest_is_idle() {
    let mut world = World::new();
    let other = json!({"metadata": {"namespace": "bank", "labels": {"team": "red"}}});
    world.running("a").pod("web-1", Some("a"), "2", json!({})).pod("web-2", Some("a"), "1", other);
    // 4 cores weigh as 36 GiB, beside 16 GiB.
    let core = NODE * 9.0 / 52.0;
    for (by, names) in [
        ("namespace", ["shop", "bank"]),
        ("workload", ["shop/web", "bank/web"]),
        ("label:team", ["(none)", "red"]),
    ] {
        let costs = Costs::of(&world.0, &by.parse().unwrap(), now());
        assert_eq!([&costs.rows[0].name, &costs.rows[1].name], names);
        assert!(
            is_near(costs.rows[0].per_hour, 2.0 * core)
                && is_near(costs.idle_per_hour, NODE - 3.0 * core),
            "{costs:?}"
        );
    }
    commit(&mut world, 1.0);
    let costs = Costs::of(&world.0, &"pool".parse().unwrap(), now());
    assert!(
        is_near(costs.bill_per_hour, 1.0 + NODE - 0.192) && costs.idle_per_hour > 0.856,
        "{costs:?}"
    );
}

#[test]
fn the_distance_from_the_cheapest_fleet_is_put_down_to_what_holds_it() {
    let distance = |spec: Value, pods: Value| {
        let mut world = World::with([pool("default", json!({"spec": spec}))], class(json!({})));
        for node in ["a", "b"] {
            world.running(node).pod(&format!("web-{node}"), Some(node), "100m", pods.clone());
        }
        let it = Distance::of(&world.0, now());
        [it.spread, it.headroom, it.protected_pods, it.budgets, it.unconsolidated]
    };
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
    let apart = json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    assert_eq!(distance(json!({}), json!({})), [0.0, 0.0, 0.0, 0.0, 0.288]);
    assert_eq!(distance(json!({}), apart), [0.096, 0.0, 0.0, 0.0, 0.192]);
    assert_eq!(distance(json!({"minNodes": 2}), json!({})), [0.0, 0.096, 0.0, 0.0, 0.192]);
    assert_eq!(distance(json!({}), protected), [0.0, 0.0, 0.288, 0.0, 0.0]);
    assert_eq!(
        distance(json!({"disruption": {"budgets": [{"nodes": "0"}]}}), json!({})),
        [0.0, 0.0, 0.0, 0.288, 0.0]
    );
}

#[test]
fn moving_to_spot_under_an_idle_savings_plan_is_a_loss() {
    let spot = json!([{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot"]}]);
    let mut world = World::with(
        [pool("default", json!({"spec": {"template": {"spec": {"requirements": spot}}}}))],
        class(json!({})),
    );
    commit(world.running("a").pod("web", Some("a"), "3", json!({})), 0.144);
    let Comparison { saving_per_hour, saving_from: from, proposed, .. } =
        Comparison::of(&world.0, now());
    assert_eq!(saving_per_hour, -proposed.cost_per_hour);
    assert!(
        from.spot > 0.0 && is_near(from.packing + from.spot + from.commitments, saving_per_hour)
    );
}
