//! An agent: the real state machine and drain code, with a journal that outlives its crashes.

use std::sync::{Arc, LazyLock};

use drover_agent::{Config, Stage, State, Step};
use drover_drain::Drainer;
use drover_endpoint::Coordinator;
use drover_planner::snapshot::{AgentHealth, Fault};
use drover_protocol::{InstanceId, Notice, NoticeKind};
use tokio::task::JoinSet;

use crate::api::client;
use crate::ec2::Machine;
use crate::faults::{Caller, Injected};
use crate::leader::Leader;
use crate::world::{Seconds, Shared, World, timestamp};

const OWNER: &str = "drover-agent";
const POLLED: [NoticeKind; 3] =
    [NoticeKind::SpotInterruption, NoticeKind::Rebalance, NoticeKind::ScheduledMaintenance];

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

pub struct Agent {
    id: InstanceId,
    skew: Seconds,
    journal: Option<String>,
    /// None while the agent is not running.
    process: Option<Process>,
    pub starts_at: Seconds,
}

struct Process {
    state: State,
    saved: State,
    drainer: Drainer,
    /// The step under way, which gives itself back if it is complete.
    work: JoinSet<Option<Step>>,
    link: Option<Link>,
}

struct Link {
    /// The run of the coordinator at its other end.
    run: u32,
    up_at: Seconds,
    recorded: Vec<Notice>,
    sending: JoinSet<Option<Notice>>,
}

impl Agent {
    pub fn new(id: InstanceId, world: &mut World) -> Self {
        Self { id, skew: world.rng.i64(-3..=3), journal: None, process: None, starts_at: 0 }
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Takes a message from the queue. Returns whether it is in the journal, and so may be deleted.
    pub fn hear(&mut self, notice: &Notice, world: &World) -> bool {
        let Some(process) = &mut self.process else { return false };
        process.state.hear(notice.clone(), world.clock.read(self.skew));
        self.save();
        true
    }

    /// Returns its report, if it has a link to the coordinator.
    pub fn run(
        &mut self,
        shared: &Shared,
        world: &mut World,
        leader: Option<&Leader>,
    ) -> Option<AgentHealth> {
        let is_up = world.ec2.machines.get(self.id.as_str()).is_some_and(|it| world.is_up(it));
        if !is_up || !world.is_due(self.starts_at) {
            self.kill();
            return None;
        }
        let (machine, now) = (&world.ec2.machines[self.id.as_str()], world.clock.read(self.skew));
        let process = self.process.get_or_insert_with(|| {
            let stored = self.journal.as_ref().and_then(|text| serde_json::from_str(text).ok());
            let mut state = stored.unwrap_or_else(|| State::new(self.id.clone()));
            state.boot(&machine.boots.to_string(), Some(timestamp(machine.boots_at)), now);
            let drainer = Drainer::with_client(client(shared, Caller::Agent(self.id.to_string())));
            Process { saved: state.clone(), state, drainer, work: JoinSet::new(), link: None }
        });
        for kind in POLLED.into_iter().filter(|_| !world.faults.has(&Injected::NoMetadata)) {
            let shown: Vec<_> =
                machine.notices.iter().filter(|it| it.kind == kind).cloned().collect();
            process.state.observe(kind, &shown, now);
        }
        process.respond(self.id.as_str(), now);
        let health = health(machine);
        let may_connect = world.is_in_touch(machine)
            && !world.faults.has(&Injected::NoLinks)
            && world.objects.claim_of(self.id.as_str()).is_some();
        let is_linked = process.report(leader.filter(|_| may_connect), world);
        if self.save() {
            world.stir(self.id.as_str());
        }
        is_linked.then_some(health)
    }

    /// Returns whether there was anything to save.
    fn save(&mut self) -> bool {
        let Some(process) = self.process.as_mut().filter(|it| it.state != it.saved) else {
            return false;
        };
        self.journal = serde_json::to_string(&process.state).ok();
        process.saved = process.state.clone();
        true
    }
}

impl Process {
    fn respond(&mut self, node: &str, now: jiff::Timestamp) {
        match self.work.try_join_next().and_then(Result::ok).flatten() {
            Some(Step::Run(stage, intent)) => self.state.complete(stage, &intent),
            Some(Step::Release) => self.state.response = None,
            Some(Step::Idle) | None => {}
        }
        self.state.tick(now);
        let step = self.state.step(&CONFIG, now);
        let Some(response) = self.state.response.as_ref().filter(|_| self.work.is_empty()) else {
            return;
        };
        let (drainer, node, started) = (self.drainer.clone(), node.to_owned(), response.started);
        self.work.spawn(async move {
            let is_complete = match &step {
                Step::Release => drainer.uncordon(&node, OWNER).await.is_ok(),
                Step::Run(Stage::Cordoning, _) => drainer.cordon(&node, OWNER, true).await.is_ok(),
                Step::Run(stage @ (Stage::Evicting | Stage::Done), intent) => {
                    let policy = intent.policy(&CONFIG, started);
                    let cordon = drainer.cordon(&node, OWNER, true);
                    let (_, progress) = tokio::join!(cordon, drainer.pass(&node, &policy, now));
                    *stage == Stage::Evicting && progress.is_ok_and(|it| it.is_drained())
                }
                // There are no commands, volumes or webhooks.
                Step::Run(..) | Step::Idle => true,
            };
            is_complete.then_some(step)
        });
    }

    /// Repeats each notice until the coordinator has recorded it. Returns whether there is a link.
    fn report(&mut self, leader: Option<&Leader>, world: &mut World) -> bool {
        self.link.take_if(|link| leader.as_ref().is_none_or(|it| it.run != link.run));
        let Some(leader) = leader else { return false };
        let link = self.link.get_or_insert_with(|| Link {
            run: leader.run,
            up_at: world.now() + world.rng.i64(0..10),
            recorded: Vec::new(),
            sending: JoinSet::new(),
        });
        if !world.is_due(link.up_at) {
            return false;
        }
        link.recorded.extend(link.sending.try_join_next().and_then(Result::ok).flatten());
        link.recorded.retain(|recorded| self.state.notices().any(|it| it == recorded));
        let unrecorded = self.state.notices().find(|it| !link.recorded.contains(it));
        if let Some(notice) = unrecorded.cloned().filter(|_| link.sending.is_empty()) {
            let endpoint = Arc::clone(&leader.endpoint);
            link.sending.spawn(async move { endpoint.record(&notice).await.ok().map(|()| notice) });
        }
        true
    }
}

fn health(machine: &Machine) -> AgentHealth {
    let fault = |remedy| Fault {
        reason: "GpuXid".to_owned(),
        message: "a GPU has failed".to_owned(),
        remedy: Some(remedy),
        in_device: true,
    };
    AgentHealth {
        boot_id: machine.boots.to_string(),
        checked: true,
        faults: machine.fault.into_iter().map(fault).collect(),
        ..AgentHealth::default()
    }
}
