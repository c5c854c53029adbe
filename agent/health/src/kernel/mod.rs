//! Follows the kernel log. Each record is acted on once, also across a restart of the agent.

mod reader;
mod rules;

use std::{fs::File, io, mem, os::unix::fs::OpenOptionsExt, time::Duration};

use nix::libc::O_NONBLOCK;
use reader::{Reader, Record};
use tokio::time::{Instant, sleep};

use crate::{
    config::{Config, LogRule},
    observation::{Blind, Declared, Observation, Sign},
    probe::Probe,
    reason::{FREQUENT_UNREGISTER, LOG_OVERRUN, UNREGISTER},
    recent::Recent,
    root::{Root, text},
    status::Reading,
};

/// One system call. Unlike waiting for readiness, it works on a plain file too.
const POLL: Duration = Duration::from_secs(1);
/// A flood is read in batches of this many lines, with the agent's other work between them.
const BATCH_LINES: usize = 200;
/// After this many batches the signs so far are handed over, which bounds their number.
const BATCHES_PER_LOOK: usize = 100;

/// Which record to begin with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Boot,
    Lookback(Duration),
    Record(u64),
}

pub(crate) struct KernelLog {
    root: Root,
    reader: Option<Reader<File>>,
    caught_up: bool,
    error: Option<io::Error>,
    matcher: Matcher,
}

struct Matcher {
    rules: Vec<LogRule>,
    not_before: Duration,
    next: u64,
    /// The record after the last one that made a sign. Others are harmless to read again, so
    /// they need not be stored.
    after_last_sign: Option<u64>,
    lost: u64,
    unregisters: Recent,
    signs: Vec<Sign>,
}

impl KernelLog {
    pub(crate) fn new(config: &Config, root: Root, start: Start) -> Self {
        let (not_before, next) = match start {
            Start::Boot => (Duration::ZERO, 0),
            Start::Lookback(period) => {
                (uptime(&root).unwrap_or_default().saturating_sub(period), 0)
            }
            Start::Record(next) => (Duration::ZERO, next),
        };
        let rules = config.kernel_log_rules.clone();
        let matcher = Matcher {
            rules,
            not_before,
            next,
            after_last_sign: None,
            lost: 0,
            unregisters: Recent::new(3),
            signs: Vec::new(),
        };
        Self { root, reader: None, caught_up: true, error: None, matcher }
    }

    async fn catch_up(&mut self) {
        for _ in 0..BATCHES_PER_LOOK {
            let read = self.read_batch();
            self.caught_up = !matches!(read, Ok(false));
            self.error = read.err();
            if self.caught_up {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// After an error the log is opened anew.
    fn read_batch(&mut self) -> io::Result<bool> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => Reader::new(
                File::options()
                    .read(true)
                    .custom_flags(O_NONBLOCK)
                    .open(self.root.path("/dev/kmsg"))?,
            ),
        };
        let caught_up = reader.read(BATCH_LINES, |record| self.matcher.handle(&record))?;
        self.reader = Some(reader);
        Ok(caught_up)
    }
}

impl Matcher {
    fn handle(&mut self, record: &Record) {
        if record.sequence < self.next || record.since_boot < self.not_before {
            return;
        }
        self.next = record.sequence.saturating_add(1);
        self.lost = self.lost.saturating_add(record.lost);
        let overrun = (record.lost > 0).then(|| {
            Sign::new(LOG_OVERRUN, "", "the kernel overwrote log records before they were read")
        });
        for sign in overrun.into_iter().chain(rules::signs(&record.text, &self.rules)) {
            if sign.reason == UNREGISTER.name {
                self.unregisters.note(Instant::now());
            }
            self.after_last_sign = Some(self.next);
            self.signs.push(sign);
        }
    }
}

impl Probe for KernelLog {
    async fn look(&mut self) -> Observation {
        self.catch_up().await;
        let matcher = &mut self.matcher;
        let why = self.error.as_ref().map(|error| format!("cannot read /dev/kmsg: {error}"));
        let custom =
            matcher.rules.iter().filter_map(|rule| Some(rule.condition.as_ref()?.0.clone()));
        let names = rules::conditions().map(str::to_owned).chain(custom);
        let frequent = matcher.unregisters.is_frequent(Instant::now());
        let message = "a network device has failed to become free 3 times in 20 minutes";
        Observation {
            standing: Vec::from_iter(frequent.then(|| Sign::new(FREQUENT_UNREGISTER, "", message))),
            happened: mem::take(&mut matcher.signs),
            conditions: names
                .map(|name| Declared { unknown: why.clone(), ..Declared::new(&name) })
                .collect(),
            blind: why.iter().map(|why| Blind::new(None, why)).collect(),
            reading: Some(Reading::KernelLog { lost: matcher.lost, next: matcher.after_last_sign }),
            ..Observation::default()
        }
    }

    fn is_behind(&self) -> bool {
        !self.caught_up
    }

    async fn rest(&mut self, interval: Duration) {
        let start = Instant::now();
        while self.caught_up && self.matcher.signs.is_empty() && start.elapsed() < interval {
            sleep(POLL.min(interval)).await;
            self.catch_up().await;
        }
    }
}

fn uptime(root: &Root) -> Option<Duration> {
    Duration::try_from_secs_f64(text(root.path("/proc/uptime"))?.split(' ').next()?.parse().ok()?)
        .ok()
}
