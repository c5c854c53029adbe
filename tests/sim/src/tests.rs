use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use drover_coordinator::Leadership;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::api::client;
use crate::faults::{Caller, Injected, Server};
use crate::scenario::one_of;
use crate::world::Shared;

/// The quick set. `make sim` runs thousands more, in a release build.
/// 44, 419, 594 and 1386 have caught loops of launches, and 151 has a maintenance event that is cancelled.
const SEEDS: [u64; 26] = [
    0, 1, 2, 3, 44, 123, 151, 349, 384, 419, 447, 533, 594, 988, 1211, 1386, 2086, 7246, 8552,
    11012, 11330, 15844, 16406, 22423, 57, 400247,
];

#[test]
fn every_promise_holds_and_the_fleet_settles() {
    let mut happened = std::collections::BTreeSet::new();
    for seed in SEEDS {
        let outcome = crate::run(seed).unwrap();
        assert_eq!(outcome.broken, None, "to see it: make sim REPLAY={seed}");
        happened.extend(outcome.tally.into_keys());
    }
    for kind in [
        "coordinator crashes",
        "departures: Drifted",
        "departures: SpotInterruption",
        "pods evicted",
    ] {
        assert!(happened.contains(kind), "no seed has {kind}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [100, 100, 101].map(|seed| crate::run(seed).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.digest, other.digest);
}

/// Each contender is cut off, slowed or loses replies now and then, and starts over when it loses.
#[test]
fn two_coordinators_never_lead_at_once() {
    let contend = |world: Shared, name: String, leading: Arc<AtomicU32>| async move {
        let kube = client(&world, Caller::Agent(name.clone()));
        loop {
            let mut lease =
                Leadership::acquire(kube.clone(), "default", &name, Default::default(), || {})
                    .await;
            assert_eq!(leading.fetch_add(1, Relaxed), 0);
            world.lock().count(&name, 1);
            lease.hold().await;
            // Calls that are on their way can still land.
            sleep(Duration::from_secs(3)).await;
            leading.fetch_sub(1, Relaxed);
        }
    };
    crate::virtual_time().unwrap().block_on(async {
        let (world, leading, mut contenders) = (Shared::new(1), Arc::default(), JoinSet::new());
        for name in ["a", "b"] {
            contenders.spawn(contend(world.clone(), name.to_owned(), Arc::clone(&leading)));
        }
        for _ in 0..1000 {
            let cut_off = |name: &str| Injected::CutOff(name.to_owned());
            let server = Server::Kubernetes;
            let active = [
                cut_off("a"),
                cut_off("b"),
                Injected::Flaky(server),
                Injected::Slow(server),
                Injected::Down(server),
            ];
            let pause = {
                let world = &mut *world.lock();
                let (fault, end) =
                    (one_of(&mut world.rng, active), world.now() + world.rng.i64(1..40));
                world.end_spells();
                world.faults.active.insert(fault, end);
                world.rng.u64(1..30)
            };
            sleep(Duration::from_secs(pause)).await;
        }
        assert!(contenders.try_join_next().is_none(), "both led at once");
        let terms = world.lock().outcome().tally;
        assert!(terms["a"] > 20 && terms["b"] > 20, "{terms:?}");
    });
}
