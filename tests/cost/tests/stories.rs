//! Small editions of the benchmark's stories, with room for their greater rounding.

use anyhow::Result;
use drover_cost::scenario::Scenario;
use drover_cost::story::Story;
use drover_cost::{Outcome, play};
use fastrand::Rng;

fn run(story: impl Fn(&Scenario) -> Story) -> Result<Outcome> {
    let mut workloads = Scenario::all(1).swap_remove(1).workloads;
    workloads.truncate(30);
    let (scenario, mut catalog) =
        (Scenario::of("small", workloads), drover_ec2::built_in_catalog());
    catalog.instance_types.retain(|it| ["c6a", "m6a", "r6a"].contains(&it.family()));
    play(&scenario, &catalog, &story(&scenario), 1, |_| {})
}

#[test]
fn a_burst_lands_as_planned() -> Result<()> {
    let it = run(|scenario| Story::burst(scenario, 120))?;
    assert!(it.first_cost < 1.05 && it.seconds_to_run < 75, "{it:?}");
    Ok(())
}

#[test]
fn the_fleet_follows_a_wave_down_and_few_pods_are_evicted() -> Result<()> {
    let it = run(|scenario| Story::wave(scenario, 1800, &mut Rng::with_seed(1)))?;
    assert!(it.cost < 1.25 && it.last_cost < 1.2 && it.evictions < it.most_pods / 2, "{it:?}");
    Ok(())
}
