//! All that the agent knows and has done about interruptions: a state machine with no I/O and no
//! clock. It is also the journal's content, so its fields are only ever added to.
//!
//! News goes in through [`State::hear`], [`State::observe`], [`State::boot`] and [`State::tick`].
//! [`State::step`] and [`State::hook_steps`] say what to do next. Every input is safe to repeat.

mod hooks;
mod response;

use drover_protocol::{InstanceId, Notice, NoticeKind};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::response::{Stage, Step};
pub(crate) use self::{
    hooks::{HeldHook, HookStep},
    response::{Intent, Response, SHUTDOWN_PERIOD, Shutdown},
};

/// An instance that is alive this long after it was to go is evidently staying.
const OVERDUE: SignedDuration = SignedDuration::from_mins(10);
/// Maintenance windows last hours.
const MAINTENANCE_OVERDUE: SignedDuration = SignedDuration::from_hours(24);
/// The longest that Auto Scaling holds a lifecycle action.
const LIFECYCLE_OVERDUE: SignedDuration = SignedDuration::from_hours(48);
/// How long a withdrawn notice is kept, to be reported and to absorb late copies of itself.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(24);
/// Longer than a request to the metadata service can take.
const SETTLING: SignedDuration = SignedDuration::from_secs(3);
const MAX_ENTRIES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub instance_id: InstanceId,
    pub boot_id: String,
    booted: Option<Timestamp>,
    entries: Vec<Entry>,
    hooks: Vec<HeldHook>,
    pub response: Option<Response>,
    /// Since when the machine has been shutting down. An agent that starts has outlived that.
    #[serde(skip)]
    pub shutting_down: Option<Shutdown>,
}

/// One event, however many times and ways it was heard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    notice: Notice,
    seen: Timestamp,
    /// The metadata service has shown it, and so has the last word on when it ends.
    on_imds: bool,
    closed: Option<Timestamp>,
}

impl State {
    pub fn new(instance_id: InstanceId) -> Self {
        Self {
            instance_id,
            boot_id: String::new(),
            booted: None,
            entries: Vec::new(),
            hooks: Vec::new(),
            response: None,
            shutting_down: None,
        }
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.entries.iter().map(|entry| &entry.notice)
    }

    /// Tells which boot this is, and when it began if that is known.
    pub fn boot(&mut self, boot_id: &str, booted: Option<Timestamp>, now: Timestamp) {
        if self.boot_id != boot_id {
            let rebooted = !self.boot_id.is_empty();
            self.booted = booted.or(rebooted.then_some(now));
            boot_id.clone_into(&mut self.boot_id);
            // So that the metadata service can end a termination that only the queue told of.
            for entry in self
                .entries
                .iter_mut()
                .filter(|entry| entry.notice.kind == NoticeKind::AsgTerminate)
            {
                entry.on_imds = true;
            }
        }
        self.tick(now);
    }

    /// Takes a notice from the queue, where it may be late, repeated or out of order.
    pub fn hear(&mut self, mut notice: Notice, now: Timestamp) {
        if notice.instance_id != self.instance_id || notice.kind == NoticeKind::Unknown {
            return;
        }
        let (kind, hook) = (notice.kind, notice.hook.take());
        match self.entries.iter_mut().find(|entry| entry.concerns(&notice)) {
            Some(entry) if entry.outdates(&notice) => return,
            Some(entry) => entry.merge(notice, now),
            None => self.entries.push(Entry::new(notice, now)),
        }
        if let Some(hook) = hook {
            self.hold_hook(kind, hook, now);
        }
        self.tick(now);
    }

    /// Takes all that the metadata service now shows of one kind. What it no longer shows is over.
    pub fn observe(&mut self, kind: NoticeKind, shown: &[Notice], now: Timestamp) {
        let mut moves = Vec::new();
        for entry in
            self.entries.iter_mut().filter(|entry| entry.notice.kind == kind && entry.on_imds)
        {
            let current = shown.iter().find(|notice| entry.concerns(notice));
            if current.is_none() && !entry.may_vanish(now) {
                continue;
            }
            if entry.closed.is_none() || current.is_some() {
                moves.push((entry.notice.deadline, current.map(|notice| notice.deadline)));
            }
            if current.is_none() {
                entry.close(now);
            }
        }
        // AWS Health's copy of a maintenance event has another id, but the same date.
        for twin in
            self.entries.iter_mut().filter(|entry| entry.notice.kind == kind && !entry.on_imds)
        {
            match moves.iter().find(|(from, _)| *from == twin.notice.deadline) {
                Some((_, Some(to))) => twin.notice.deadline = *to,
                Some((_, None)) => twin.close(now),
                None => {}
            }
        }
        for notice in shown {
            let fresh = Entry { on_imds: true, ..Entry::new(notice.clone(), now) };
            match self.entries.iter_mut().find(|entry| entry.concerns(notice)) {
                Some(entry) if entry.closed.is_some() && fresh.is_over(self.booted, now) => {}
                Some(entry) => {
                    entry.merge(fresh.notice, now);
                    entry.on_imds = true;
                }
                None => self.entries.push(fresh),
            }
        }
        self.tick(now);
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Timestamp) {
        for entry in &mut self.entries {
            if entry.is_over(self.booted, now) {
                entry.close(now);
            }
        }
        // One that the metadata service may still show would only come back.
        self.entries.retain(|entry| {
            entry.on_imds || entry.closed.is_none_or(|at| now.duration_since(at) < REMEMBERED)
        });
        if self.entries.len() > MAX_ENTRIES {
            self.entries.sort_by_key(|entry| (entry.closed.is_some(), entry.notice.deadline));
            self.entries.truncate(MAX_ENTRIES);
        }
        let open: Vec<_> = self.open().map(|entry| entry.notice.kind).collect();
        self.hooks.retain(|held| open.contains(&held.kind));
    }

    fn open(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.closed.is_none())
    }
}

impl Entry {
    fn new(notice: Notice, now: Timestamp) -> Self {
        Self { closed: notice.withdrawn.then_some(now), notice, seen: now, on_imds: false }
    }

    fn concerns(&self, notice: &Notice) -> bool {
        (self.notice.kind, &self.notice.event_id) == (notice.kind, &notice.event_id)
    }

    /// Whether this entry already holds later news than the notice.
    fn outdates(&self, notice: &Notice) -> bool {
        match self.closed {
            _ if notice.kind == NoticeKind::ScheduledMaintenance => {
                notice.issued < self.notice.issued
                    || (notice.issued == self.notice.issued && self.closed.is_some())
            }
            Some(closed) => notice.issued.is_none_or(|issued| issued <= closed),
            None => false,
        }
    }

    fn merge(&mut self, notice: Notice, now: Timestamp) {
        if self.closed.is_some() || notice.withdrawn {
            *self = Self::new(notice, now);
        } else if notice.kind == NoticeKind::ScheduledMaintenance {
            // Maintenance can be put off.
            self.notice = notice;
        } else {
            let known = &mut self.notice;
            known.deadline = known.deadline.into_iter().chain(notice.deadline).min();
            known.issued = known.issued.or(notice.issued);
            known.code = known.code.take().or(notice.code);
        }
    }

    /// EC2 does not call off a spot interruption, and two polls can overtake each other.
    fn may_vanish(&self, now: Timestamp) -> bool {
        let pending = self.notice.deadline.is_some_and(|deadline| now < deadline);
        now.duration_since(self.seen) >= SETTLING
            && !(pending && self.notice.kind == NoticeKind::SpotInterruption)
    }

    fn close(&mut self, now: Timestamp) {
        self.closed.get_or_insert(now);
        self.notice.withdrawn = true;
    }

    /// Whether the event has taken place, or plainly never will.
    fn is_over(&self, booted: Option<Timestamp>, now: Timestamp) -> bool {
        let notice = &self.notice;
        let due = notice.deadline.or(notice.issued).unwrap_or(self.seen);
        let before_boot = booted.is_some_and(|booted| due < booted);
        let overdue = |limit| !self.on_imds && now.duration_since(due) > limit;
        match notice.kind {
            NoticeKind::AsgLaunch => overdue(LIFECYCLE_OVERDUE),
            NoticeKind::AsgTerminate => {
                overdue(LIFECYCLE_OVERDUE)
                    || (before_boot && !self.on_imds && booted <= Some(self.seen))
            }
            // A reboot does not move an instance off failing hardware.
            NoticeKind::ScheduledMaintenance
                if self.on_imds
                    && matches!(
                        notice.code.as_deref(),
                        Some("instance-stop" | "instance-retirement")
                    ) =>
            {
                false
            }
            // The metadata service can go on listing a reboot as active after it has happened.
            NoticeKind::ScheduledMaintenance => before_boot || overdue(MAINTENANCE_OVERDUE),
            NoticeKind::Rebalance => before_boot && !self.on_imds,
            _ => before_boot || overdue(OVERDUE),
        }
    }
}

#[cfg(test)]
mod tests;
