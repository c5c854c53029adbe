//! What befalls a cluster: bursts of events that overlap, with quiet days between them.

use drover_api::{CapacityType, labels};
use drover_cloud::provider::{InstanceState, Launched};
use drover_planner::snapshot::Remedy;
use drover_protocol::{Notice, NoticeKind};
use fastrand::Rng;

use crate::api::{CLAIMS, NODES, PAUSES, PODS, POOLS, ROLLOUTS, is_daemon, name};
use crate::ec2::{FOREIGN_TAINT, Flaw, Template};
use crate::faults::{Injected, Server};
use crate::scenario::{GPU, IMPOSSIBLE, TYPES, ZONES, one_in, one_of};
use crate::world::{DAY, HOUR, MINUTE, START, Seconds, World, timestamp};

#[derive(Clone, Debug)]
pub enum Event {
    Scale,
    /// Every workload grows.
    Surge,
    NewImage(Option<Flaw>),
    /// A label of each pool's template changes.
    NewTemplate,
    SpotStorm,
    Rebalance,
    Maintenance,
    CancelMaintenance,
    GpuFault(Remedy),
    /// A device plugin stops offering a GPU.
    WithdrawGpu,
    /// A machine freezes, and EC2 goes on calling it running.
    Hang,
    /// An instance is terminated or stopped with no warning.
    Loss(InstanceState),
    DeleteNode,
    DeleteClaim,
    /// A claim is deleted, and its finalizer taken off by hand.
    OrphanInstance,
    /// Another cluster with the same name launches an instance.
    TwinLaunches,
    Cast(Injected, Seconds),
    CutOffMachine(Seconds),
    RestartApiServer,
    /// The coordinator dies after this many more writes.
    Crash(u32),
    KillAgents,
}

/// Each event with its time, from the last to the first.
pub fn draw(rng: &mut Rng) -> Vec<(Seconds, Event)> {
    let (mut story, mut at) = (Vec::new(), START);
    for _ in 0..3 {
        story.push((at, cause(rng)));
        for _ in 0..rng.usize(..=3) {
            let event = if one_in(rng, 3) { cause(rng) } else { fault(rng) };
            let spread = one_of(rng, [2, 30, 200]);
            story.push((at + rng.i64(0..spread), event));
        }
        at += rng.i64(HOUR..12 * DAY);
    }
    story.extend(ambush(rng).into_iter().map(|(after, event)| (at + after, event)));
    story.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
    story
}

/// Work together with the very faults that make it hardest, which chance seldom brings about. Each
/// event comes with its delay.
fn ambush(rng: &mut Rng) -> Vec<(Seconds, Event)> {
    let lasting = |fault| (0, Event::Cast(fault, 4 * MINUTE));
    match rng.u32(..11) {
        0 => vec![(0, Event::Surge), (0, Event::Cast(Injected::Flaky(Server::Aws), MINUTE))],
        1 | 2 => vec![(0, Event::Surge), (0, Event::Crash(rng.u32(..24)))],
        3 => vec![
            (1, one_of(rng, [Event::NewImage(None), Event::Surge])),
            lasting(Injected::StaleWatch(CLAIMS)),
        ],
        4 => {
            let killed_after = rng.i64(3..30);
            let storm = [(1, Event::SpotStorm), (killed_after, Event::KillAgents)];
            // A coordinator would finish the drain of an agent that has forgotten it.
            let alone = (killed_after > 15).then(|| lasting(Injected::NoCoordinator));
            [lasting(Injected::NoMetadata)].into_iter().chain(storm).chain(alone).collect()
        }
        5 => vec![(0, Event::CutOffMachine(40 * MINUTE))],
        6 => {
            let active = [
                Injected::TaintsNewNodes,
                Injected::Refuses("api"),
                Injected::NoDevices,
                Injected::EndsLaunches,
            ];
            vec![
                (0, Event::Cast(one_of(rng, active), 40 * MINUTE)),
                (1, one_of(rng, [Event::Surge, Event::NewImage(None)])),
            ]
        }
        7 => vec![(0, Event::NewTemplate), (rng.i64(2..20), Event::Surge)],
        8 => vec![
            (0, Event::NewImage(None)),
            (rng.i64(30..200), Event::Cast(Injected::Paused, 10 * MINUTE)),
        ],
        // The cancellation reaches nobody who is there to store it.
        9 => {
            let away = [Injected::NoCoordinator, Injected::NoLinks]
                .map(|it| (30, Event::Cast(it, 15 * MINUTE)));
            [(0, Event::Maintenance), (40, Event::CancelMaintenance)]
                .into_iter()
                .chain(away)
                .collect()
        }
        _ => vec![(0, Event::NewImage(Some(Flaw::BreaksPods)))],
    }
}

/// Something that gives drover work.
fn cause(rng: &mut Rng) -> Event {
    match rng.u32(..25) {
        20 | 21 => Event::Hang,
        22 => one_of(rng, [Event::NewTemplate, Event::WithdrawGpu]),
        23 => Event::Cast(Injected::PoolDeleted("main"), one_of(rng, [8, 4 * MINUTE, 40 * MINUTE])),
        24 => one_of(rng, [Event::DeleteClaim, Event::OrphanInstance]),
        0..6 => Event::Scale,
        6..8 => Event::NewImage(None),
        8..10 => Event::NewImage(Some(one_of(
            rng,
            [Flaw::NeverJoins, Flaw::BreaksGpus, Flaw::BreaksPods],
        ))),
        10..13 => Event::SpotStorm,
        13 => Event::Rebalance,
        14 => Event::Maintenance,
        15 => one_of(rng, [Event::Maintenance, Event::CancelMaintenance]),
        16 => Event::GpuFault(one_of(rng, [Remedy::Reboot, Remedy::Replace])),
        17 => Event::Loss(one_of(rng, [InstanceState::ShuttingDown, InstanceState::Stopped])),
        18 => one_of(rng, [Event::DeleteNode, Event::DeleteClaim, Event::OrphanInstance]),
        _ => Event::TwinLaunches,
    }
}

/// Something that makes the work harder.
fn fault(rng: &mut Rng) -> Event {
    let lasts = one_of(rng, [8, MINUTE, 4 * MINUTE, 40 * MINUTE]);
    let server = one_of(rng, [Server::Kubernetes, Server::Aws]);
    let fault = match rng.u32(..23) {
        20 => one_of(rng, [Injected::NoDevices, Injected::EndsLaunches]),
        21 => one_of(rng, [Injected::TaintsNewNodes, Injected::Refuses("api")]),
        22 => Injected::Paused,
        0..5 => return Event::Crash(rng.u32(..16)),
        5 => return Event::KillAgents,
        6 => return Event::CutOffMachine(lasts),
        7 => return Event::RestartApiServer,
        8 => Injected::Down(server),
        9..11 => return Event::Cast(Injected::Flaky(server), lasts.min(2 * MINUTE)),
        11 => return Event::Cast(Injected::Slow(server), lasts.min(2 * MINUTE)),
        12 => Injected::Throttling,
        13 => Injected::LateConsistency,
        14 => {
            let sold_out = Injected::SoldOut { instance_type: one_of(rng, TYPES) };
            one_of(rng, [sold_out, Injected::NoSpot])
        }
        15 => Injected::Quota(rng.usize(1..6)),
        16..18 => {
            let kind = one_of(rng, [CLAIMS, CLAIMS, NODES, PODS, PODS, POOLS, ROLLOUTS]);
            return Event::Cast(Injected::StaleWatch(kind), lasts.min(4 * MINUTE));
        }
        18 => Injected::NoLinks,
        _ => Injected::NoMetadata,
    };
    Event::Cast(fault, lasts)
}

impl World {
    pub fn undergo(&mut self, event: &Event) {
        let (now, running) = (self.now(), self.running());
        let victim = self.rng.choice(running.clone()).unwrap_or_default();
        let claim =
            self.objects.claim_of(&victim).map(|it| name(it).to_owned()).unwrap_or_default();
        self.narrate(format_args!("EVENT {event:?}; any victim is {victim}"));
        self.stir(now);
        self.evidence.room_changed = now;
        match event {
            Event::Scale => self.scale(|rng, now| one_of(rng, [now, 0, 1, 2, 3, 5])),
            Event::Surge => self.scale(|_, now| now + 3),
            Event::NewImage(flaw) => self.ec2.images.push(*flaw),
            Event::NewTemplate => {
                self.scenario.pools.values_mut().for_each(|it| it.edition += 1);
                self.apply_manifests();
            }
            Event::WithdrawGpu => {
                let has_gpu = |id: &&String| {
                    self.objects
                        .get(NODES, id)
                        .is_some_and(|it| it["status"]["allocatable"][GPU] == "1")
                };
                if let Some(id) = running.iter().find(has_gpu) {
                    self.offer_gpus(id, 0);
                    self.evidence.faulty.insert(id.clone());
                }
            }
            Event::Hang => {
                self.ec2.machines.entry(victim.clone()).and_modify(|it| it.hung_since = Some(now));
                self.evidence.faulty.insert(victim);
            }
            Event::SpotStorm | Event::Rebalance => {
                for id in running {
                    let is_spot =
                        self.ec2.machines[&id].launched.capacity_type == CapacityType::Spot;
                    match event {
                        _ if !is_spot || one_in(&mut self.rng, 3) => {}
                        Event::Rebalance => self.warn(&id, NoticeKind::Rebalance, None),
                        _ => self.warn(&id, NoticeKind::SpotInterruption, Some(now + 2 * MINUTE)),
                    }
                }
            }
            Event::Maintenance => {
                let deadline = now + one_of(&mut self.rng, [10 * MINUTE, 2 * HOUR, 3 * DAY]);
                self.warn(&victim, NoticeKind::ScheduledMaintenance, Some(deadline));
            }
            Event::CancelMaintenance => self.cancel_maintenance(),
            Event::GpuFault(remedy) => {
                if let Some(machine) = self.ec2.machines.get_mut(&victim) {
                    machine.fault = machine.fault.max(Some(*remedy));
                    self.evidence.faulty.insert(victim);
                }
            }
            Event::Loss(state) => self.set_state(&victim, *state),
            Event::DeleteNode => self.delete(NODES, &victim),
            Event::DeleteClaim => self.delete(CLAIMS, &claim),
            Event::OrphanInstance => self.remove(CLAIMS, &claim),
            Event::TwinLaunches => self.launch_for_twin(),
            Event::Cast(fault, lasts) => self.cast(fault.clone(), *lasts),
            Event::CutOffMachine(lasts) => self.cast(Injected::CutOff(victim), *lasts),
            Event::RestartApiServer => self.restart_api_server(),
            Event::Crash(writes) => self.faults.crash_after = Some(*writes),
            // Processes are not part of the world.
            Event::KillAgents => {}
        }
    }

    /// With no good image to fall back on, drover rightly goes on trying, until someone is paged.
    pub fn mend_image(&mut self) {
        if self.evidence.failed_starts > 8 {
            self.evidence.failed_starts = 0;
            self.undergo(&Event::NewImage(None));
        }
    }

    /// Pods that keep coming back hold their node, until someone is paged and mends them.
    pub fn mend_tolerations(&mut self, after_returns: usize) {
        if self.evidence.returns < after_returns
            || !self.scenario.workloads.values().any(|it| it.tolerates_all)
        {
            return;
        }
        self.scenario.workloads.values_mut().for_each(|it| it.tolerates_all = false);
        self.evidence.room_changed = self.now();
        for pod in self.objects.names(PODS) {
            if self
                .objects
                .get(PODS, &pod)
                .is_some_and(|it| !is_daemon(it) && !it["spec"]["tolerations"].is_null())
            {
                self.end_pod(&pod, None);
            }
        }
    }

    /// Ends every fault, and lifts all that could hold a node up for ever.
    pub fn calm_down(&mut self) {
        self.narrate("CALM");
        self.stir("calm");
        self.faults.active.clear();
        self.faults.crash_after = None;
        self.remove(PAUSES, "all");
        self.mend_tolerations(0);
        self.objects.names(NODES).iter().for_each(|node| self.lift_taint(node, FOREIGN_TAINT));
        self.cancel_maintenance();
        if self.ec2.images.last().is_some_and(Option::is_some) {
            self.ec2.images.push(None);
        }
        self.delete_nodes_that_break_pods();
        for pool in self.scenario.pools.values_mut() {
            (pool.window, pool.expire_after) = (None, None);
            pool.spec["repair"]["maxUnhealthy"] = "100%".into();
        }
        self.apply_manifests();
        self.scenario.workloads.values_mut().for_each(|it| it.do_not_disrupt = false);
        for pod in self.objects.names(PODS) {
            let unmark =
                serde_json::json!({"metadata": {"annotations": {labels::DO_NOT_DISRUPT: null}}});
            self.edit(PODS, &pod, |pod| json_patch::merge(pod, &unmark));
        }
    }

    /// Their pods use up their budget, which can hold up every other node.
    pub fn delete_nodes_that_break_pods(&mut self) {
        for id in self.running() {
            if self.ec2.flaw_of(&self.ec2.machines[&id].launched.image_id) == Some(Flaw::BreaksPods)
            {
                self.delete(NODES, &id);
            }
        }
    }

    fn running(&self) -> Vec<String> {
        let machines = self.ec2.machines.iter();
        let running =
            machines.filter(|(id, it)| self.is_up(it) && self.objects.claim_of(id).is_some());
        running.map(|(id, _)| id.clone()).collect()
    }

    fn cast(&mut self, fault: Injected, lasts: Seconds) {
        match fault {
            Injected::Down(Server::Kubernetes) => self.restart_api_server(),
            Injected::Paused if !self.faults.has(&fault) => {
                self.evidence.paused_since = self.now();
                self.create(
                    PAUSES,
                    serde_json::json!({"metadata": {"name": "all"}, "spec": {"reason": "paged"}}),
                );
            }
            Injected::PoolDeleted(pool) => {
                self.remove(POOLS, pool);
                let rollouts =
                    self.objects.names(ROLLOUTS).into_iter().filter(|it| it.starts_with(pool));
                rollouts.for_each(|it| self.remove(ROLLOUTS, &it));
            }
            _ => {}
        }
        self.faults.active.insert(fault, self.now() + lasts);
    }

    fn scale(&mut self, replicas: fn(&mut Rng, usize) -> usize) {
        self.evidence.scaled = self.now();
        let size = self.scenario.size;
        for (_, workload) in self.scenario.workloads.iter_mut().filter(|it| *it.0 != IMPOSSIBLE) {
            workload.replicas = replicas(&mut self.rng, workload.replicas / size) * size;
        }
    }

    fn warn(&mut self, id: &str, kind: NoticeKind, deadline: Option<Seconds>) {
        let now = self.now();
        let (Some(machine), Ok(instance)) = (self.ec2.machines.get_mut(id), id.parse()) else {
            return;
        };
        if machine.notices.iter().any(|it| it.kind == kind) {
            return;
        }
        let is_maintenance = kind == NoticeKind::ScheduledMaintenance;
        let notice = Notice {
            deadline: deadline.map(timestamp),
            issued: Some(timestamp(now)),
            code: is_maintenance.then(|| "system-reboot".to_owned()),
            event_id: is_maintenance.then(|| format!("event-{now}")),
            ..Notice::new(kind, instance)
        };
        machine.notices.push(notice.clone());
        self.evidence.notified.insert((id.to_owned(), kind));
        self.send(&notice);
    }

    fn cancel_maintenance(&mut self) {
        let is_maintenance = |it: &mut Notice| it.kind == NoticeKind::ScheduledMaintenance;
        let machines = self.ec2.machines.values_mut();
        let cancelled: Vec<_> =
            machines.flat_map(|it| it.notices.extract_if(.., is_maintenance)).collect();
        for notice in cancelled {
            self.send(&Notice { withdrawn: true, issued: Some(timestamp(self.now())), ..notice });
        }
    }

    fn launch_for_twin(&mut self) {
        let launched = Launched {
            id: format!("i-{:017x}", self.rng.u64(..)),
            instance_type: TYPES[0].to_owned(),
            zone: ZONES[0].to_owned(),
            subnet_id: ZONES[0].to_owned(),
            image_id: "ami-0".to_owned(),
            capacity_type: CapacityType::OnDemand,
        };
        self.add_machine(launched, "twin-0", Template::default());
    }
}
