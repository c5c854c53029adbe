//! Who is connected, what each last said, and the orders that follow from that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drover_protocol::{AgentStatus, InstanceId, Orders};
use jiff::Timestamp;
use quinn::Connection;
use tokio::sync::watch;

use crate::{Agent, listen::hang_up};

pub(crate) struct Registry {
    members: BTreeMap<InstanceId, Member>,
    queue_readers: usize,
    /// The queues that have all their readers, with nothing against any. No other agent can win a
    /// place there, so a fleet that connects at once does not hold an election for each member.
    well_read: BTreeSet<String>,
    changes: watch::Sender<()>,
}

struct Member {
    connection: Connection,
    said: Option<(Arc<AgentStatus>, Timestamp)>,
    orders: watch::Sender<Orders>,
}

impl Registry {
    pub(crate) fn new(queue_readers: usize) -> Self {
        Self {
            members: BTreeMap::new(),
            queue_readers,
            well_read: BTreeSet::new(),
            changes: watch::Sender::new(()),
        }
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn agents(&self) -> BTreeMap<InstanceId, Agent> {
        let agent = |(instance, member): (&InstanceId, &Member)| {
            let (status, heard) = member.said.clone()?;
            Some((instance.clone(), Agent { status, heard, reads_queue: member.reads_queue() }))
        };
        self.members.iter().filter_map(agent).collect()
    }

    pub(crate) fn connection(&self, instance: &InstanceId) -> Option<Connection> {
        self.members.get(instance).map(|member| member.connection.clone())
    }

    /// A new connection takes the place of the instance's old one. Generations count per connection.
    pub(crate) fn join(
        &mut self,
        instance: InstanceId,
        connection: Connection,
    ) -> watch::Receiver<Orders> {
        let mut first = Orders { generation: 1, read_queue: false };
        let mut said = None;
        if let Some(old) = self.members.remove(&instance) {
            hang_up(&old.connection, "another connection speaks for this instance");
            first.read_queue = old.reads_queue();
            said = old.said;
        }
        let (orders, receiver) = watch::channel(first);
        self.members.insert(instance, Member { connection, said, orders });
        receiver
    }

    pub(crate) fn leave(&mut self, instance: &InstanceId, connection: &Connection) {
        if self.member(instance, connection).is_some() {
            if self.members.remove(instance).is_some_and(|member| member.reads_queue()) {
                self.elect_readers();
            }
            self.changes.send_replace(());
        }
    }

    pub(crate) fn heard(
        &mut self,
        instance: &InstanceId,
        connection: &Connection,
        status: AgentStatus,
    ) {
        let Some(member) = self.member(instance, connection) else {
            return;
        };
        let status = Arc::new(status);
        let before =
            member.said.replace((status.clone(), Timestamp::now())).map(|(status, _)| status);
        let may_matter = member.reads_queue()
            || status.shared_queue.as_ref().is_some_and(|queue| !self.well_read.contains(queue));
        if may_matter && before.as_deref().map(candidacy) != Some(candidacy(&status)) {
            self.elect_readers();
        }
        if before != Some(status) {
            self.changes.send_replace(());
        }
    }

    fn member(&mut self, instance: &InstanceId, connection: &Connection) -> Option<&mut Member> {
        let member = self.members.get_mut(instance)?;
        (member.connection.stable_id() == connection.stable_id()).then_some(member)
    }

    /// Picks the fittest few for each queue, and among equals those that read it already.
    fn elect_readers(&mut self) {
        self.well_read.clear();
        let mut by_queue: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for member in self.members.values() {
            if let Some((Some(queue), unfit)) =
                member.said.as_ref().map(|(status, _)| candidacy(status))
            {
                by_queue.entry(queue).or_default().push(((unfit, !member.reads_queue()), member));
            }
        }
        for (queue, mut candidates) in by_queue {
            candidates.sort_by_key(|(rank, _)| *rank);
            let last = candidates.get(self.queue_readers.saturating_sub(1));
            if last.is_some_and(|((unfit, _), _)| *unfit == (false, false)) {
                self.well_read.insert(queue.to_owned());
            }
            for (place, ((_, idle), member)) in candidates.into_iter().enumerate() {
                let elected = place < self.queue_readers;
                if elected == idle {
                    member.order(|orders| orders.read_queue = elected);
                }
            }
        }
    }
}

/// The queue that an agent could read, and what speaks against it.
fn candidacy(status: &AgentStatus) -> (Option<&str>, (bool, bool)) {
    (status.shared_queue.as_deref(), (status.queue_failing, status.drain.is_some()))
}

impl Member {
    fn reads_queue(&self) -> bool {
        self.orders.borrow().read_queue
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        self.orders.send_if_modified(|orders| {
            let before = orders.clone();
            change(orders);
            let changed = *orders != before;
            orders.generation += u64::from(changed);
            changed
        });
    }
}
