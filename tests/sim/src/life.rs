//! One run: the story, then calm until the fleet has settled, then a restart that must change nothing.
//!
//! Time goes by the second while anything happens. In between it is skipped, in strides that
//! grow, but never past a moment at which the world has something due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drover_endpoint::Coordinator;
use drover_protocol::{Notice, NoticeKind};
use tokio::task::JoinSet;

use crate::Outcome;
use crate::agent::Agent;
use crate::faults::{Injected, Server};
use crate::leader::Leader;
use crate::scenario::one_of;
use crate::story::{self, Event};
use crate::world::{DAY, HOUR, MINUTE, START, Seconds, Shared, World};

const LONGEST_STRIDE: Seconds = DAY;
/// While calls fail, a longer stride would stand for a coordinator that hardly ever tries again.
const STRIDE_UNDER_FAULTS: Seconds = 30;
/// A leader that cannot renew its Lease for this long exits.
const LEASE: Seconds = 10;
/// Longer than any wait of the planner's that ends by itself.
const SETTLED_AFTER: Seconds = 2 * HOUR;
const TIME_TO_SETTLE: Seconds = DAY;
/// Many times what a run takes. One that goes on for longer is going round in circles.
const MOST_STEPS: u64 = 6000;

struct Life {
    world: Shared,
    story: Vec<(Seconds, Event)>,
    leader: Option<Leader>,
    leader_starts_at: Seconds,
    runs: u32,
    api_last_up: Seconds,
    agents: BTreeMap<String, Agent>,
    /// Messages that the coordinator is taking. Each gives itself back unless it may be deleted.
    deliveries: JoinSet<Option<Notice>>,
    steps: u64,
}

pub async fn live(seed: u64) -> Outcome {
    let shared = Shared::new(seed);
    let story = {
        let mut world = shared.lock();
        world.narrate(format_args!("{:?}", world.scenario));
        world.apply_manifests();
        world.create_daemon_sets();
        let is_large = world.scenario.size > 1;
        world.count("fleets of hundreds of nodes", is_large.into());
        story::draw(&mut world.rng)
    };
    let end = story.first().map_or(START, |(at, _)| at + HOUR);
    let mut life = Life {
        world: shared.clone(),
        story,
        leader: None,
        leader_starts_at: START,
        runs: 0,
        api_last_up: START,
        agents: BTreeMap::new(),
        deliveries: JoinSet::new(),
        steps: 0,
    };
    life.until(|world| world.is_due(end)).await;

    shared.lock().calm_down();
    // Until the coordinator has looked the mended image up, it launches more from the bad one.
    let calm = shared.lock().now();
    life.until(|world| world.is_due(calm + 5 * MINUTE)).await;
    shared.lock().delete_nodes_that_break_pods();
    life.until(|world| {
        world.is_due(world.stirred + SETTLED_AFTER) || world.is_due(end + TIME_TO_SETTLE)
    })
    .await;
    let settled = shared.lock().now();
    shared.lock().check_settled(SETTLED_AFTER);

    (life.leader, life.leader_starts_at) = (None, settled);
    life.until(|world| world.is_due(settled + HOUR)).await;
    let mut world = shared.lock();
    world.count("hours of cluster life", ((settled - START) / HOUR).unsigned_abs());
    world.count("steps", life.steps);
    world.outcome()
}

impl Life {
    async fn until(&mut self, is_done: impl Fn(&mut World) -> bool) {
        loop {
            self.step();
            tokio::time::sleep(Duration::from_secs(1)).await;
            // So that whatever woke in this same instant has made its first call.
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            let stride = {
                let mut world = self.world.lock();
                if world.evidence.broken.is_some() || is_done(&mut world) {
                    return;
                }
                stride(&world)
            };
            if stride > 0 {
                tokio::time::advance(Duration::from_secs(stride.unsigned_abs())).await;
            }
        }
    }

    fn step(&mut self) {
        let shared = self.world.clone();
        let world = &mut *shared.lock();
        self.steps += 1;
        if self.steps > MOST_STEPS {
            world.broke(8, "the cluster never comes to rest".to_owned());
        }
        let openings = world.scenario.pools.values().filter_map(|it| it.next_opening(world.now()));
        world.alarm = openings.min().unwrap_or(Seconds::MAX);
        world.take_notes();
        world.end_spells();
        while let Some((_, event)) = self.story.pop_if(|(at, _)| world.is_due(*at)) {
            world.undergo(&event);
            if matches!(event, Event::KillAgents) {
                world.count("agent crashes", self.agents.len() as u64);
                self.agents.values_mut().for_each(|it| it.starts_at = world.now() + 3);
            }
        }
        world.mend_image();
        let patience = 6 * world.scenario.size;
        world.mend_tolerations(patience);
        world.run_machines();
        if !world.faults.has(&Injected::Down(Server::Kubernetes)) {
            self.api_last_up = world.now();
            world.run_controllers();
        }
        self.run_leader(world);
        self.run_agents(world);
        self.run_queue(world);
        world.check_step();
    }

    fn run_leader(&mut self, world: &mut World) {
        let now = world.now();
        let is_banished = world.faults.has(&Injected::NoCoordinator);
        if is_banished || (self.api_last_up < now && world.is_due(self.api_last_up + LEASE)) {
            world.faults.coordinator = None;
        }
        if let Some(ended) = self.leader.as_mut().and_then(|it| it.tasks.try_join_next()) {
            world.broke(7, format!("a task of the coordinator ended: {ended:?}"));
        }
        if self.leader.take_if(|_| world.faults.coordinator.is_none()).is_some() {
            world.narrate("the coordinator has died");
            world.count("coordinator crashes", 1);
            self.leader_starts_at =
                now + one_of(&mut world.rng, [1, 15, 15, 3 * MINUTE, 20 * MINUTE]);
        }
        let may_start = !is_banished && self.api_last_up == now;
        if self.leader.is_none() && may_start && world.is_due(self.leader_starts_at) {
            self.runs += 1;
            self.leader = Some(Leader::start(&self.world, world, self.runs));
        }
    }

    fn run_agents(&mut self, world: &mut World) {
        self.agents.retain(|id, _| world.ec2.machines.get(id).is_some_and(|it| it.is_live()));
        let machines = world.ec2.machines.iter().filter(|(_, it)| it.is_ours() && it.is_live());
        let new = machines.filter(|(id, _)| !self.agents.contains_key(*id));
        for id in
            new.filter_map(|(id, _)| id.parse().ok()).collect::<Vec<drover_protocol::InstanceId>>()
        {
            self.agents.insert(id.to_string(), Agent::new(id, world));
        }
        let reports = self.agents.iter_mut().filter_map(|(id, agent)| {
            Some((id.clone(), Arc::new(agent.run(&self.world, world, self.leader.as_ref())?)))
        });
        let reports: BTreeMap<_, _> = reports.collect();
        if let Some(leader) = self.leader.as_ref().filter(|it| *it.reports.borrow() != reports) {
            leader.reports.send_replace(reports);
            world.stir("agents report");
        }
    }

    /// Whoever reads a message first takes it: its own agent, or the coordinator.
    fn run_queue(&mut self, world: &mut World) {
        let now = world.now();
        while let Some(taken) = self.deliveries.try_join_next() {
            world.ec2.queue.extend(taken.ok().flatten().map(|notice| (now + 20, notice)));
        }
        for (at, notice) in std::mem::take(&mut world.ec2.queue) {
            if !world.is_due(at) {
                world.ec2.queue.push((at, notice));
                continue;
            }
            let id = notice.instance_id.as_str();
            let is_in_touch = world.ec2.machines.get(id).is_some_and(|it| world.is_in_touch(it));
            let agent = self.agents.get_mut(id).filter(|_| is_in_touch);
            let is_heard = agent.is_some_and(|agent| agent.hear(&notice, world));
            if is_heard && notice.kind == NoticeKind::SpotInterruption {
                world.evidence.warned.insert(id.to_owned());
            }
            match &self.leader {
                Some(leader) if !is_heard || world.rng.bool() => {
                    if notice.kind == NoticeKind::SpotInterruption {
                        world.evidence.taken_by_coordinator.insert(id.to_owned());
                    }
                    let endpoint = Arc::clone(&leader.endpoint);
                    let take = async move { endpoint.record(&notice).await.err().map(|_| notice) };
                    self.deliveries.spawn(take);
                }
                None if !is_heard => world.ec2.queue.push((now + 20, notice)),
                _ => {}
            }
        }
    }
}

fn stride(world: &World) -> Seconds {
    let (now, is_calm) = (world.now(), world.faults.active.is_empty());
    let idle = if world.calls_in_flight == 0 { now - world.stirred } else { 0 };
    let longest = if is_calm { LONGEST_STRIDE } else { STRIDE_UNDER_FAULTS };
    (2 * (idle - 2)).min(longest).min(world.alarm.saturating_sub(now))
}
