//! Compares the planner with a search of every assignment, on clusters small enough for that.

use drover_api::labels::{INSTANCE_TYPE, NODE_POOL, ZONE};
use fastrand::Rng;
use serde_json::json;

use super::properties::seeds;
use super::world::{World, ZONES, cpu, is, merged, on_demand, required, term};

#[derive(Debug)]
struct Pool {
    zones: Vec<usize>,
    most_nodes: usize,
}

/// It fills a node. Its rules name other pods, by their place in the list.
#[derive(Debug)]
struct Pod {
    pool: Option<usize>,
    zone: Option<usize>,
    volume: Option<usize>,
    near: Option<usize>,
    away_from: Option<usize>,
}

/// A pool and a zone.
type Place = Option<(usize, usize)>;

fn case(random: &mut Rng) -> (Vec<Pool>, Vec<Pod>) {
    let pool = |_| {
        let first = random.usize(..3);
        let zones = (0..random.usize(1..=3)).map(|it| (first + it) % 3).collect();
        Pool { zones, most_nodes: random.usize(1..=4) }
    };
    let pools = (0..2).map(pool).collect();
    let count = random.usize(2..=4);
    let pod = |own: usize| {
        let mut maybe = |odds, options| (random.u32(..odds) == 0).then(|| random.usize(..options));
        let other = |step| (own + 1 + step) % count;
        Pod {
            pool: maybe(4, 2),
            zone: maybe(4, 3),
            volume: maybe(6, 3),
            near: maybe(4, count - 1).map(other),
            away_from: maybe(3, count - 1).map(other),
        }
    };
    (pools, (0..count).map(pod).collect())
}

fn is_valid(pools: &[Pool], pods: &[Pod], places: &[Place]) -> bool {
    let zone_of = |pod: usize| places[pod].map(|it| it.1);
    let is_content = |(own, pod): (usize, &Pod)| {
        let Some((pool, zone)) = places[own] else { return true };
        // Pods that wait for each other never start.
        let company = std::iter::successors(Some(own), |it| pods[*it].near);
        pools[pool].zones.contains(&zone)
            && pod.pool.is_none_or(|it| it == pool)
            && pod.zone.into_iter().chain(pod.volume).all(|it| it == zone)
            && pod.near.is_none_or(|it| zone_of(it) == Some(zone))
            && company.take(pods.len() + 1).count() <= pods.len()
            && pod.away_from.is_none_or(|it| zone_of(it) != Some(zone))
    };
    let nodes = |pool| places.iter().flatten().filter(|it| it.0 == pool).count();
    pods.iter().enumerate().all(is_content)
        && pools.iter().enumerate().all(|(index, it)| nodes(index) <= it.most_nodes)
}

fn most_that_can_run(pools: &[Pool], pods: &[Pod]) -> usize {
    let options = 1 + pools.len() * ZONES.len();
    let places = |code: usize| -> Vec<Place> {
        let digits = (0..pods.len() as u32).map(|it| code / options.pow(it) % options);
        digits.map(|it| it.checked_sub(1).map(|it| (it / 3, it % 3))).collect()
    };
    let valid =
        (0..options.pow(pods.len() as u32)).map(places).filter(|it| is_valid(pools, pods, it));
    valid.map(|it| it.iter().flatten().count()).max().unwrap()
}

fn world(pools: &[Pool], pods: &[Pod], random: &mut Rng) -> World {
    let mut world = World::new();
    for (index, pool) in pools.iter().enumerate() {
        let zones: Vec<_> = pool.zones.iter().map(|it| ZONES[*it]).collect();
        let rest = json!({"weight": random.u32(1..=2), "limits": {"nodes": pool.most_nodes}});
        let requirements = [on_demand(), is(INSTANCE_TYPE, &["m5.large"]), is(ZONE, &zones)];
        world.pool(&format!("pool{index}"), &requirements, rest);
    }
    for (index, pod) in pods.iter().enumerate() {
        let name = format!("app{index}");
        let rule = |kind, other| required(kind, term(&format!("app{other}"), ZONE));
        let parts = [
            pod.pool.map(|it| json!({"nodeSelector": {NODE_POOL: format!("pool{it}")}})),
            pod.zone.map(|it| json!({"nodeSelector": {ZONE: ZONES[it]}})),
            pod.volume.map(|zone| {
                world.volume(&name, ZONES[zone]);
                json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]})
            }),
            pod.near.map(|it| rule("podAffinity", it)),
            pod.away_from.map(|it| rule("podAntiAffinity", it)),
        ];
        world.pods(&name, 1, parts.into_iter().flatten().fold(cpu("1500m"), merged));
    }
    world
}

#[test]
fn as_many_pods_get_nodes_as_any_assignment_could_give_them() {
    let mut faults = Vec::new();
    for seed in seeds(300) {
        let mut random = Rng::with_seed(seed);
        let (pools, pods) = case(&mut random);
        let placed = world(&pools, &pods, &mut random).checked_plan().launches.len();
        let most = most_that_can_run(&pools, &pods);
        if placed != most {
            faults.push(format!("seed {seed}: {placed} of {most}: {pools:?} {pods:?}"));
        }
    }
    assert!(faults.is_empty(), "{} differ:\n{}", faults.len(), faults.join("\n"));
}
