//! How the load changes.

use fastrand::Rng;

use crate::scenario::Scenario;

/// A service's share of its peak when traffic is low.
const TROUGH: f64 = 0.35;

#[derive(Clone, Debug, Default)]
pub struct Story {
    pub seconds: u32,
    /// By workload.
    pub loads: Vec<Load>,
    /// How often a spot node is taken back, in notices for each hour that it runs.
    pub interruptions_per_hour: f64,
    pub boot_seconds: u32,
    /// How long a new node keeps an add-on's start-up taint.
    pub add_on_seconds: u32,
}

#[derive(Clone, Debug)]
pub enum Load {
    /// A Deployment: its replicas from each of these seconds on, and when it is released anew.
    Service { replicas: Vec<(u32, u32)>, release: Option<u32> },
    /// Jobs: when each starts, its pods, and the seconds that they run.
    Jobs(Vec<(u32, u32, u32)>),
}

impl Story {
    pub fn new(seconds: u32, loads: Vec<Load>) -> Self {
        Self { seconds, loads, boot_seconds: 30, add_on_seconds: 15, ..Self::default() }
    }

    /// Every pod at once.
    pub fn burst(scenario: &Scenario, seconds: u32) -> Self {
        let all = |replicas| Load::Service { replicas: vec![(0, replicas)], release: None };
        Self::new(seconds, scenario.workloads.iter().map(|it| all(it.replicas as u32)).collect())
    }

    /// Low, a climb, a plateau on which half of the services are released, a descent, and low again.
    pub fn wave(scenario: &Scenario, seconds: u32, random: &mut Rng) -> Self {
        let loads = scenario.workloads.iter().map(|workload| {
            let shift = (random.f64() - 0.5) / 10.0;
            let at = |second| {
                let progress = f64::from(second) / f64::from(seconds) + shift;
                let height = ((progress - 0.05) / 0.25).min((0.70 - progress) / 0.20);
                let share = TROUGH + (1.0 - TROUGH) * height.clamp(0.0, 1.0);
                (second, (workload.replicas as f64 * share).ceil() as u32)
            };
            let mut replicas: Vec<_> = (0..seconds).step_by(crate::STEP as usize).map(at).collect();
            replicas.dedup_by_key(|it| it.1);
            let release = random.bool().then(|| random.u32(seconds * 3 / 10..=seconds / 2));
            Load::Service { replicas, release }
        });
        Self::new(seconds, loads.collect())
    }

    /// Two workloads in three are steady services. The others are Jobs of 2 to 30 minutes, which
    /// come at random and on average have half of the workload's replicas running.
    pub fn batch(scenario: &Scenario, seconds: u32, random: &mut Rng) -> Self {
        let mut story = Self::burst(scenario, seconds);
        for (load, workload) in story.loads.iter_mut().zip(&scenario.workloads).step_by(3) {
            let (pods, length) = (workload.replicas.div_ceil(4) as u32, random.u32(120..1800));
            let count = 2 * seconds / length;
            let job = |_| (random.u32(1..seconds), pods, random.u32(length / 2..length * 3 / 2));
            let mut jobs: Vec<_> = (0..count).map(job).collect();
            jobs.sort_unstable();
            *load = Load::Jobs(jobs);
        }
        story
    }
}
