//! Carries out the steps that the state asks for: cordon, commands, evictions, and their undoing.
//!
//! It decides nothing. A step that fails is simply asked for again.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_drain::{DrainError, Policy, Progress};
use drover_protocol::{DrainPhase, DrainStatus, NoticeKind, error_chain};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::clients::command;
use crate::clients::events::Severity::{Normal, Warning};
use crate::clients::kube_node::NodeAccess;
use crate::clients::webhook::Facts;
use crate::context::Agent;
use crate::state::{Intent, Stage, Step};

/// The name under which the agent cordons.
const OWNER: &str = "drover-agent";
const TICK: Duration = Duration::from_secs(1);
/// The pace once nothing is pressing: the drain is done, or its deadline is far off.
const SLOW_TICK: Duration = Duration::from_secs(5);
const PRESSING: jiff::SignedDuration = jiff::SignedDuration::from_mins(20);
const FRESH_LIST_EVERY: Duration = Duration::from_secs(15);
/// By then the metadata service has been heard, so a cordon with no cause is a leftover.
const SETTLED: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("this instance's Node has not been found yet")]
    NoNode,
    #[error(transparent)]
    Api(#[from] DrainError),
}

pub(crate) struct Responder<'a> {
    agent: &'a Agent,
    /// The outcome of the last pass over the pods.
    progress: Option<Progress>,
    /// The pods that this response has moved.
    moved: Vec<String>,
    last_complaint: Option<String>,
    list_afresh_at: Instant,
    /// The VolumeAttachments that the node has been seen to have.
    attachments: BTreeSet<String>,
}

impl<'a> Responder<'a> {
    pub(crate) fn new(agent: &'a Agent) -> Self {
        Self {
            agent,
            progress: None,
            moved: Vec::new(),
            last_complaint: None,
            list_afresh_at: Instant::now(),
            attachments: BTreeSet::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        let Agent { journal, config, .. } = self.agent;
        let mut changes = journal.changes();
        // The journal may have been lost, but the Node remembers who cordoned it.
        let mut tidy_at = Some(Instant::now() + SETTLED);
        loop {
            let now = Timestamp::now();
            let mut step = journal.update(|state| {
                state.tick(now);
                state.step(config, now)
            });
            changes.mark_unchanged();
            let found = || self.agent.node.current().is_some();
            if step == Step::Idle
                && tidy_at.take_if(|at| *at <= Instant::now() && found()).is_some()
            {
                step = Step::Release;
            }
            let outcome = match &step {
                Step::Idle if tidy_at.is_some() => Ok(TICK),
                Step::Idle => Ok(journal.pace(TICK)),
                Step::Release => self.release().await.map(|()| TICK),
                Step::Run(stage, intent) => self.carry_out(*stage, intent).await,
            };
            let pause = outcome.unwrap_or_else(|failure| self.complain(&failure));
            self.publish(&step);
            let _either = timeout(pause, changes.changed()).await;
        }
    }

    /// Says how long to wait before the next step, unless the state changes first.
    async fn carry_out(&mut self, stage: Stage, intent: &Intent) -> Result<Duration, Failure> {
        let drain = &self.agent.config.drain;
        let done = match stage {
            Stage::Cordoning => self.cordon(intent).await.map(|()| true)?,
            Stage::Cordoned => false,
            Stage::PreDrain => self.command("PreDrainError", &drain.pre_command, intent).await,
            Stage::Evicting => {
                self.note_attachments(intent).await;
                self.evict(intent).await?
            }
            Stage::Detaching => {
                let node = self.node()?;
                node.drainer.attached_volumes(&node.name, &mut self.attachments).await? == 0
            }
            Stage::PostDrain => self.wind_up(intent).await,
            // Something may have lifted the cordon, or a late pod may still be there.
            Stage::Done => self.evict(intent).await.map(|_| false)?,
        };
        if done {
            self.agent.journal.update(|state| state.complete(stage, intent));
        }
        let now = Timestamp::now();
        let pressing =
            intent.deadline.is_some_and(|deadline| deadline.duration_since(now) < PRESSING)
                || now.duration_since(self.started()).as_secs() < 60;
        let empty = self.progress.as_ref().is_some_and(Progress::is_drained);
        Ok(if pressing && !(stage == Stage::Done && empty) { TICK } else { SLOW_TICK })
    }

    async fn cordon(&mut self, intent: &Intent) -> Result<(), Failure> {
        let node = self.node()?;
        node.drainer.cordon_at_once(&node.name, OWNER, self.excludes(intent)).await?;
        (self.progress, self.last_complaint) = (None, None);
        self.moved.clear();
        self.list_afresh_at = Instant::now() + FRESH_LIST_EVERY;
        self.agent.metrics.action("cordon", true);
        self.agent.node.announce(
            Normal,
            "Cordon",
            format!("cordoned the node for {}", intent.reason),
        );
        if !intent.evict {
            self.notify(intent, "cordoned".to_owned()).await;
        }
        Ok(())
    }

    /// Before their pods go, as the Node stops listing a volume when its detach begins. Only a
    /// lifecycle hook waits for that, and a failure here must not hold up the drain.
    async fn note_attachments(&mut self, intent: &Intent) {
        let is_hook = intent.notice.as_ref().is_some_and(|it| it.kind == NoticeKind::AsgTerminate);
        if let Some(node) = self.node().ok().filter(|_| is_hook && self.progress.is_none()) {
            node.drainer.attached_volumes(&node.name, &mut self.attachments).await.ok();
        }
    }

    /// Pods that stay still serve, so they stay reachable.
    fn excludes(&self, intent: &Intent) -> bool {
        let drain = &self.agent.config.drain;
        drain.exclude_from_load_balancers && (intent.evict || intent.deadline.is_some())
    }

    async fn evict(&mut self, intent: &Intent) -> Result<bool, Failure> {
        let node = self.node()?;
        let policy = intent.policy(&self.agent.config, self.started());
        let progress = self.pass(&node, &policy).await?;
        for pod in &progress.evicted {
            tracing::info!("evicted {pod}");
        }
        for pod in &progress.deleted {
            let message = format!("deleted {pod}, which could not be evicted before the deadline");
            self.agent.node.announce(Warning, "PodDeleted", message);
        }
        self.agent.metrics.pods(&progress);
        self.moved
            .extend(progress.evicted.iter().chain(&progress.deleted).map(ToString::to_string));
        // Only the webhook reads this, and a drain can last for days.
        self.moved.truncate(1000);
        let drained = progress.is_drained();
        self.progress = Some(progress);
        node.drainer.cordon(&node.name, OWNER, self.excludes(intent)).await?;
        Ok(drained)
    }

    /// A fresh list can cost the API server a scan of every pod, and a storm of notices makes many
    /// nodes ask at once. So under a deadline it is asked for only now and then, and as proof that
    /// the node is empty.
    async fn pass(&mut self, node: &NodeAccess, policy: &Policy) -> Result<Progress, DrainError> {
        let NodeAccess { name, drainer } = node;
        if policy.deadline.is_some() && Instant::now() < self.list_afresh_at {
            let progress = drainer.pass_cached(name, policy, Timestamp::now()).await?;
            if !progress.is_drained() || self.progress.as_ref().is_some_and(Progress::is_drained) {
                return Ok(progress);
            }
        }
        self.list_afresh_at = Instant::now() + FRESH_LIST_EVERY;
        drainer.pass(name, policy, Timestamp::now()).await
    }

    async fn wind_up(&mut self, intent: &Intent) -> bool {
        // After a restart, or when the deadline cut the response short, nothing has been seen yet.
        if self.progress.is_none()
            && let Err(failure) = self.evict(intent).await
        {
            self.complain(&failure);
        }
        let unfinished = match &self.progress {
            Some(progress) => progress.waiting_on(),
            None => Some(self.last_complaint.clone().unwrap_or_default()),
        };
        self.agent.metrics.action("drain", unfinished.is_none());
        let (severity, reason, outcome) = match unfinished {
            None => (Normal, "CordonAndDrain", "drained".to_owned()),
            Some(why) => (Warning, "CordonAndDrainError", format!("not drained in time ({why})")),
        };
        self.agent.node.announce(
            severity,
            reason,
            format!("the node was {outcome} for {}", intent.reason),
        );
        let post_command = &self.agent.config.drain.post_command;
        tokio::join!(
            self.command("PostDrainError", post_command, intent),
            self.notify(intent, outcome)
        )
        .0
    }

    async fn release(&mut self) -> Result<(), Failure> {
        let node = self.node()?;
        if node.drainer.uncordon(&node.name, OWNER).await? {
            self.agent.metrics.action("uncordon", true);
            let message = "lifted the agent's cordon, as nothing calls for it any more";
            self.agent.node.announce(Normal, "Uncordon", message.to_owned());
        }
        self.agent.journal.update(|state| state.response = None);
        *self = Self::new(self.agent);
        Ok(())
    }

    /// Runs a user's command. The drain goes on however it ends, so this is always done.
    async fn command(
        &self,
        failure_reason: &'static str,
        command: &[String],
        intent: &Intent,
    ) -> bool {
        if command.is_empty() {
            return true;
        }
        let variables = self.facts(intent, String::new()).variables();
        let limit = self.agent.config.drain.command_timeout.0.unsigned_abs();
        let outcome = tokio::select! {
            outcome = command::run(command, &variables, limit) => outcome,
            () = self.time_runs_short() => Err(anyhow::anyhow!("it was stopped, as the deadline is near")),
        };
        self.agent.metrics.action("command", outcome.is_ok());
        if let Err(error) = outcome {
            self.agent.node.announce(
                Warning,
                failure_reason,
                format!("the command {:?} failed: {error:#}", command[0]),
            );
        }
        true
    }

    /// Ends when a pre-drain command has used a quarter of the time that pods have. The deadline is
    /// read afresh, because a spot notice can come during a leisurely drain.
    async fn time_runs_short(&self) {
        let began = Timestamp::now();
        loop {
            sleep(TICK).await;
            let now = Timestamp::now();
            let deadline = self.agent.journal.read(|state| {
                state.response.as_ref().filter(|response| response.stage == Stage::PreDrain)?;
                state.intent(&self.agent.config, now)?.deadline
            });
            if deadline.is_some_and(|deadline| {
                now.duration_since(began) >= deadline.duration_since(began) / 4
            }) {
                return;
            }
        }
    }

    /// A webhook that is slow to answer gets a moment, and then goes on by itself.
    async fn notify(&self, intent: &Intent, outcome: String) {
        let Some(webhook) = self.agent.webhook.clone() else {
            return;
        };
        let (facts, metrics) = (self.facts(intent, outcome), self.agent.metrics.clone());
        let delivery = tokio::spawn(async move {
            let outcome = webhook.post(&facts).await;
            metrics.action("webhook", outcome.is_ok());
            outcome.unwrap_or_else(|error| tracing::warn!("the webhook failed: {error:#}"));
        });
        let _either = timeout(2 * TICK, delivery).await;
    }

    fn facts(&self, intent: &Intent, outcome: String) -> Facts {
        Facts {
            cluster: self.agent.config.cluster.clone().unwrap_or_default(),
            node: self.agent.node.current().map(|node| node.name).unwrap_or_default(),
            identity: self.agent.identity.clone(),
            intent: intent.clone(),
            pods: self.moved.clone(),
            outcome,
        }
    }

    fn complain(&mut self, failure: &Failure) -> Duration {
        self.agent.node.doubt();
        self.agent.metrics.action("kubernetes-request", false);
        let complaint = error_chain(failure);
        if self.last_complaint.as_ref() != Some(&complaint) {
            tracing::warn!("{complaint}; trying again");
            self.last_complaint = Some(complaint);
        }
        TICK
    }

    fn publish(&self, step: &Step) {
        let drain = match step {
            Step::Run(stage, intent) => Some(DrainStatus {
                phase: match (stage, &self.progress) {
                    _ if !intent.evict => DrainPhase::Cordoned,
                    (Stage::Done, Some(progress)) if progress.is_drained() => DrainPhase::Drained,
                    _ => DrainPhase::Evicting,
                },
                reason: intent.reason.clone(),
                pods_left: self
                    .progress
                    .as_ref()
                    .map_or(0, |progress| progress.remaining.len() as u32),
                waiting_on: match (stage, &self.progress) {
                    (Stage::Detaching, _) => Some("volumes are still attached".to_owned()),
                    (_, Some(progress)) => progress.waiting_on(),
                    (_, None) => self.last_complaint.clone(),
                },
            }),
            Step::Idle | Step::Release => None,
        };
        self.agent.report(|status| status.drain = drain);
    }

    fn node(&self) -> Result<NodeAccess, Failure> {
        self.agent.node.current().ok_or(Failure::NoNode)
    }

    fn started(&self) -> Timestamp {
        let response = self.agent.journal.read(|state| state.response.clone());
        response.map_or_else(Timestamp::now, |response| response.started)
    }
}
