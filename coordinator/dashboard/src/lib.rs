//! The coordinator's read-only web page, and the answers that the command line asks it for.
//!
//! The coordinator hands over each round's snapshot and decisions, and nothing flows back. There
//! is no log-in: it listens on loopback, so reaching it takes the right to forward a port to its
//! pod. What it serves holds no secret all the same.

mod costs;
mod history;
mod overview;
mod routes;

use drover_cloud::doctor::Check;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use drover_explain::Decision;
use drover_explain::cost::Distance;
use drover_planner::Snapshot;
use drover_planner::output::Provisioning;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// A handle, which is cheap to clone.
#[derive(Clone)]
pub struct Dashboard(Arc<Shared>);

struct Shared {
    cluster: String,
    identity: String,
    memory: Mutex<Memory>,
    /// One answer is worked out at a time, so that viewers cannot starve planning.
    turn: Arc<Semaphore>,
    /// It takes several whole plans, so it is kept for a while, and holds up no other answer.
    distance: tokio::sync::Mutex<Option<(Timestamp, Distance)>>,
    /// One runs at a time, as it spends of the account's rate limits.
    doctor: OnceLock<tokio::sync::Mutex<Doctor>>,
}

/// Runs the checks of `drover doctor` that take the coordinator's credentials.
pub type Doctor = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Vec<Check>> + Send>> + Send + Sync>;

#[derive(Default)]
struct Memory {
    round: Option<Arc<Round>>,
    history: history::History,
}

struct Round {
    snapshot: Snapshot,
    provisioning: Provisioning,
    at: Timestamp,
}

impl Dashboard {
    /// `identity` is the coordinator's name in the Lease.
    pub fn new(cluster: &str, identity: &str) -> Self {
        Self(Arc::new(Shared {
            cluster: cluster.to_owned(),
            identity: identity.to_owned(),
            memory: Mutex::default(),
            turn: Arc::new(Semaphore::new(1)),
            distance: Default::default(),
            doctor: OnceLock::new(),
        }))
    }

    /// Takes the place of the last round.
    pub fn show(&self, snapshot: Snapshot, provisioning: Provisioning, at: Timestamp) {
        let mut memory = self.memory();
        costs::add(&mut memory.history.costs, &snapshot.claims, at);
        if let Some(last) = memory.round.take() {
            memory.history.record_removals(&last.snapshot.claims, &snapshot.claims, at);
        }
        memory.round = Some(Arc::new(Round { snapshot, provisioning, at }));
    }

    pub fn set_doctor(&self, doctor: Doctor) {
        self.0.doctor.get_or_init(|| doctor.into());
    }

    pub fn record(&self, decision: Decision) {
        self.memory().history.record(decision);
    }

    /// When something other than the cost was last added to the history.
    pub fn last_decision(&self) -> Option<Timestamp> {
        self.memory().history.decisions.front().map(|it| it.at)
    }

    /// At most 512 KiB, for [`Self::restore_history`].
    pub fn history(&self) -> serde_json::Result<String> {
        let history = self.memory().history.clone();
        history.into_text()
    }

    pub fn restore_history(&self, text: &str) -> Result<(), String> {
        self.memory().history.restore(text)
    }

    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        let on_loopback = listener.local_addr()?.ip().is_loopback();
        axum::serve(listener, routes::all(self, on_loopback)).await
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
