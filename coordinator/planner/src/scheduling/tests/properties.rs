//! What must hold of every plan, tried on seeded random clusters.
//!
//! `DROVER_SEEDS=FIRST..END` tries other seeds, or more.

use std::collections::BTreeSet;

use drover_api::labels::{HOSTNAME, ZONE};
use fastrand::Rng;
use serde_json::json;

use super::checker::check;
use super::generate::{self, FAMILY};
use super::world::{NOW, World, cpu, merged, required, spread, term};
use crate::output::Provisioning;
use crate::scheduling::schedule;

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let given = std::env::var("DROVER_SEEDS").unwrap_or_else(|_| format!("0..{usual}"));
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_plans_are_valid_within_limits_repeatable_and_stable() {
    let mut faults = Vec::new();
    let (mut placed, mut refused) = (0, 0);
    for seed in seeds(60) {
        let mut random = Rng::with_seed(seed);
        let mut world = generate::world(&mut random);
        // The second wave meets the nodes and pods of the first.
        for wave in 0..2 {
            generate::workloads(&mut world, wave, &mut random);
            let plan = world.plan();
            placed += plan.launches.iter().flat_map(|it| &it.pods).map(|it| it.count).sum::<u32>();
            refused += plan.unschedulable.iter().map(|it| it.pods.count).sum::<u32>();
            if let Err(fault) = judge(&mut world, &plan, &mut random) {
                faults.push(format!("seed {seed}, wave {wave}: {fault}"));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(placed > refused, "only {placed} pods got new nodes, and {refused} none");
}

/// Checks a plan, and carries it out.
fn judge(world: &mut World, plan: &Provisioning, random: &mut Rng) -> Result<(), String> {
    check(world, plan, |_| 0)?;
    check(world, plan, |offerings| random.usize(..offerings))
        .map_err(|it| format!("with other offerings, {it}"))?;
    accounts_for_each_pod(world, plan)?;
    let mut snapshot = world.snapshot();
    random.shuffle(&mut snapshot.cluster.pods);
    random.shuffle(&mut snapshot.cluster.nodes);
    ensure(schedule(&snapshot, NOW) == *plan, "the order of the input changed the plan")?;
    let launched = world.record(plan);
    keeps_to_its_pools(world, plan)?;
    // Pods that were left out may get a node later, once they have a domain or company.
    let is_complete = plan.unschedulable.is_empty() && plan.shortfalls.is_empty();
    let is_settled = |world: &World, stage: &str| {
        let next = world.plan();
        ensure(
            !is_complete || (next.launches.is_empty() && next.unschedulable.is_empty()),
            &format!("the plan changed {stage}"),
        )?;
        check(world, &next, |_| 0).map_err(|it| format!("{stage}, {it}"))
    };
    is_settled(world, "once its claims were recorded")?;
    world.boot(|_| 0);
    is_settled(world, "once its nodes were open")?;
    world.bind(&World::seats(plan, &launched));
    is_settled(world, "once its pods were bound")
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

fn accounts_for_each_pod(world: &World, plan: &Provisioning) -> Result<(), String> {
    let placed = plan
        .placements
        .iter()
        .flat_map(|it| &it.pods)
        .chain(plan.launches.iter().flat_map(|it| &it.pods));
    let sets = placed.chain(plan.unschedulable.iter().map(|it| &it.pods));
    let mut named: Vec<_> = sets.flat_map(|it| &it.pods).map(|pod| pod.name.as_str()).collect();
    let pending = world.pods.iter().filter(|pod| pod.spec.as_ref().unwrap().node_name.is_none());
    let mut pending: Vec<_> = pending.map(|pod| pod.metadata.name.as_deref().unwrap()).collect();
    named.sort_unstable();
    pending.sort_unstable();
    ensure(named == pending, "a pod is missing from the plan, or in it twice")
}

/// Whichever offerings EC2 chooses for the recorded claims.
fn keeps_to_its_pools(world: &World, plan: &Provisioning) -> Result<(), String> {
    for pool in &world.pools {
        let name = pool.metadata.name.as_ref().unwrap();
        let claims: Vec<_> = world.claims.iter().filter(|it| it.spec.node_pool == *name).collect();
        let vcpus = |name: &String| u64::from(world.catalog.get(name).unwrap().vcpus);
        let most = claims.iter().map(|claim| match &claim.state().instance_type {
            Some(launched) => vcpus(launched),
            None => claim.spec.offerings.iter().map(|it| vcpus(&it.instance_type)).max().unwrap(),
        });
        for (resource, used) in [("cpu", most.sum()), ("nodes", claims.len() as u64)] {
            ensure(
                pool.spec.limits.get(resource).is_none_or(|it| used <= it.units()),
                &format!("{name} exceeds limits.{resource}"),
            )?;
        }
        let least = pool
            .spec
            .template
            .spec
            .requirements
            .iter()
            .find(|it| it.key == FAMILY)
            .and_then(|it| it.min_values);
        for launch in plan.launches.iter().filter(|it| it.pool == *name) {
            let families: BTreeSet<_> =
                launch.offerings.iter().map(|it| it.instance_type.split('.').next()).collect();
            ensure(families.len() >= least.unwrap_or(1) as usize, "a launch misses minValues")?;
        }
    }
    Ok(())
}

#[test]
fn the_checker_refuses_plans_that_break_a_rule() {
    let cases = [
        (cpu("1500m"), "resources"),
        (merged(cpu("10m"), required("podAntiAffinity", term("web", HOSTNAME))), "anti-affinity"),
        (merged(cpu("10m"), required("podAffinity", term("db", ZONE))), "affinity"),
        (merged(cpu("10m"), spread("web", ZONE, json!({"minDomains": 2}))), "spread"),
        (merged(cpu("10m"), json!({"nodeSelector": {"rack": "1"}})), "node selector"),
    ];
    let mut free = World::plain();
    let plan = free.pods("web", 2, cpu("10m")).checked_plan();
    for (spec, rule) in cases {
        let fault = check(World::plain().pods("web", 2, spec), &plan, |_| 0).unwrap_err();
        assert!(fault.ends_with(&format!(": {rule}")), "{fault}");
    }
}
