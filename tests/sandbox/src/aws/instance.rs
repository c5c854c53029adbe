//! An instance, and its passage through EC2's states.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use drover_api::CapacityType;
use jiff::{SignedDuration, Timestamp};

use super::account::Account;
use super::autoscaling::Hook;
use super::notices::{Maintenance, state_change};
use super::sts::Keys;
use super::{Aws, Tags, Via, imds};

/// How long `pending`, `stopping` and `shutting-down` last: long enough to be seen by a poll.
const TRANSITION: SignedDuration = SignedDuration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending = 0,
    Running = 16,
    ShuttingDown = 32,
    Terminated = 48,
    Stopping = 64,
    Stopped = 80,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

/// An instance as it was at one moment.
#[derive(Clone)]
pub struct Instance {
    pub id: String,
    /// The private DNS name, which is also the name of its Node.
    pub node_name: String,
    pub instance_type: String,
    pub zone: String,
    pub subnet_id: String,
    pub capacity_type: CapacityType,
    pub reservation_id: Option<String>,
    pub image_id: String,
    pub instance_profile: Option<String>,
    pub tags: Tags,
    pub user_data: String,
    pub state: State,
    pub launched_at: Timestamp,
    /// How many times it has booted, reboots included.
    pub boots: u32,
    pub(crate) private_ip: Ipv4Addr,
    /// The size of its largest volume.
    pub(crate) disk_gib: u64,
    pub(super) state_since: Timestamp,
    pub(super) security_groups: Vec<String>,
    pub(super) state_reason: Option<String>,
    /// Until then the API does not know of it.
    pub(super) visible_at: Timestamp,
    /// The boot in which it hung.
    pub(super) hung_in: Option<u32>,
    pub(super) reclaim_at: Option<Timestamp>,
    pub(super) maintenance: Option<Maintenance>,
    pub(super) hook: Option<Hook>,
    pub(super) keys: Keys,
    /// Notices, by their path in the metadata service.
    pub(super) metadata: BTreeMap<&'static str, String>,
    pub(super) imds: imds::Session,
}

impl Instance {
    /// It is `running`, and nothing on it runs. A reboot ends that.
    pub fn is_hung(&self) -> bool {
        self.state == State::Running && self.hung_in == Some(self.boots)
    }

    /// Whether nothing has yet asked for it to be terminated.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::ShuttingDown | State::Terminated)
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, instance_type, capacity_type, zone, node_name, .. } = self;
        write!(
            f,
            "{id} ({instance_type}, {capacity_type}, {zone}, {node_name}, {})",
            self.state.name()
        )
    }
}

impl Account {
    /// Finds an instance by its id or its node's name.
    pub(super) fn instance(&mut self, id: &str) -> Result<&mut Instance> {
        let found = self.instances.iter_mut().find(|it| it.id == id || it.node_name == id);
        found.with_context(|| format!("there is no instance or node called {id}"))
    }

    pub(super) fn set_state(&mut self, id: &str, state: State, reason: Option<&str>) {
        let Ok(instance) = self.instance(id) else {
            return;
        };
        (instance.state, instance.state_since, instance.state_reason) =
            (state, Timestamp::now(), reason.map(str::to_owned));
        instance.boots += u32::from(state == State::Running);
        let event = state_change(&instance.id, state.name());
        self.notify(Via::Queue, event);
    }

    pub(super) fn terminate(&mut self, id: &str, reason: &'static str) {
        if self.instance(id).is_ok_and(|instance| instance.is_live()) {
            self.set_state(id, State::ShuttingDown, Some(reason));
        }
    }

    /// Makes every change of state that is due.
    pub(super) fn advance(&mut self, now: Timestamp) {
        let due = self.instances.iter().filter_map(|it| {
            let (state, reason) = match it.state {
                _ if it.is_live() && it.reclaim_at.is_some_and(|at| at <= now) => {
                    (State::ShuttingDown, Some("Server.SpotInstanceTermination"))
                }
                State::Running | State::Stopped | State::Terminated => return None,
                _ if now.duration_since(it.state_since) < TRANSITION => return None,
                State::Pending => match self.faults.end_of_launch(&it.instance_type) {
                    None => (State::Running, None),
                    reason => (State::ShuttingDown, reason),
                },
                State::Stopping => (State::Stopped, it.state_reason.as_deref()),
                State::ShuttingDown => (State::Terminated, it.state_reason.as_deref()),
            };
            Some((it.id.clone(), state, reason.map(str::to_owned)))
        });
        for (id, state, reason) in due.collect::<Vec<_>>() {
            self.set_state(&id, state, reason.as_deref());
        }
    }
}

impl Aws {
    /// Every instance that was ever launched, oldest first.
    pub fn instances(&self) -> Vec<Instance> {
        self.lock().instances.clone()
    }

    /// The instances that are neither shutting down nor terminated, oldest first.
    pub fn live_instances(&self) -> Vec<Instance> {
        self.lock().instances.iter().filter(|it| it.is_live()).cloned().collect()
    }

    /// One instance. Here and elsewhere, its node's name serves as well as its id.
    pub fn instance(&self, id: &str) -> Result<Instance> {
        self.lock().instance(id).cloned()
    }

    /// Adds instances like this one, with no machine behind them, and returns their ids.
    pub fn copy_instance(&self, id: &str, copies: usize) -> Result<Vec<String>> {
        let account = &mut *self.lock();
        let original = Instance { user_data: String::new(), ..account.instance(id)?.clone() };
        let ids: Vec<_> = (0..copies).map(|_| super::wire::new_id("i")).collect();
        let copy =
            |id: &String| Instance { id: id.clone(), node_name: id.clone(), ..original.clone() };
        account.instances.extend(ids.iter().map(copy));
        Ok(ids)
    }

    pub fn reboot(&self, id: &str) -> Result<()> {
        let account = &mut *self.lock();
        let instance = account.instance(id)?;
        ensure!(instance.state == State::Running, "{instance:?} is not running");
        instance.boots += 1;
        Ok(())
    }

    /// Freezes an instance, as a kernel that locks up does. It then fails its status check.
    pub fn hang(&self, id: &str) -> Result<()> {
        let account = &mut *self.lock();
        let instance = account.instance(id)?;
        ensure!(instance.state == State::Running, "{instance:?} is not running");
        instance.hung_in = Some(instance.boots);
        Ok(())
    }

    /// Stops an instance, as a shutdown from inside it does.
    pub fn stop(&self, id: &str) -> Result<()> {
        let account = &mut *self.lock();
        let instance = account.instance(id)?;
        ensure!(instance.state == State::Running, "{instance:?} is not running");
        account.set_state(id, State::Stopping, Some("Client.InstanceInitiatedShutdown"));
        Ok(())
    }

    /// Terminates an instance, as someone at the console would.
    pub fn terminate(&self, id: &str) -> Result<()> {
        let account = &mut *self.lock();
        account.instance(id)?;
        account.terminate(id, "Client.UserInitiatedShutdown");
        Ok(())
    }

    /// The id of each instance on which anything runs, and which boot it is on.
    pub(crate) fn running(&self) -> BTreeMap<String, u32> {
        let account = self.lock();
        let running =
            account.instances.iter().filter(|it| it.state == State::Running && !it.is_hung());
        running.map(|it| (it.id.clone(), it.boots)).collect()
    }
}
