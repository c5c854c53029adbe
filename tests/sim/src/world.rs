//! What is true in the simulation, as against what drover believes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::Outcome;
use crate::api::Objects;
use crate::ec2::Ec2;
use crate::faults::Faults;
use crate::promises::Evidence;
use crate::scenario::Scenario;

/// Seconds since the Unix epoch, or a number of them.
pub type Seconds = i64;

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;
/// 2027-01-04, at midnight UTC.
pub const START: Seconds = 1_799_020_800;

pub fn timestamp(at: Seconds) -> Timestamp {
    Timestamp::from_second(at).unwrap_or_default()
}

/// The second that a stored time names.
pub fn second(time: &serde_json::Value) -> Option<Seconds> {
    Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second())
}

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    /// The time, as told by a clock that is `skew` ahead.
    pub fn read(self, skew: Seconds) -> Timestamp {
        timestamp(START + skew) + SignedDuration::try_from(self.0.elapsed()).unwrap_or_default()
    }
}

pub struct World {
    pub clock: Clock,
    pub rng: Rng,
    pub scenario: Scenario,
    pub objects: Objects,
    pub ec2: Ec2,
    pub faults: Faults,
    pub evidence: Evidence,
    /// When something last changed. Time is skipped only while nothing does.
    pub stirred: Seconds,
    /// The next moment at which something is known to be due.
    pub alarm: Seconds,
    pub calls_in_flight: usize,
    digest: DefaultHasher,
    tally: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(World {
            clock: Clock(Instant::now()),
            scenario: Scenario::draw(&mut rng),
            rng,
            objects: Objects::default(),
            ec2: Ec2::default(),
            faults: Faults::default(),
            evidence: Evidence::default(),
            stirred: START,
            alarm: Seconds::MAX,
            calls_in_flight: 0,
            digest: DefaultHasher::new(),
            tally: BTreeMap::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    pub fn now(&self) -> Seconds {
        self.clock.read(0).as_second()
    }

    pub fn now_as_text(&self) -> String {
        timestamp(self.now()).to_string()
    }

    /// Whether that moment has come. If not, time is not skipped past it.
    pub fn is_due(&mut self, at: Seconds) -> bool {
        let is_due = at <= self.now();
        if !is_due {
            self.alarm = self.alarm.min(at);
        }
        is_due
    }

    pub fn stir(&mut self, what: impl Hash) {
        (self.clock.0.elapsed(), what).hash(&mut self.digest);
        self.stirred = self.stirred.max(self.now());
    }

    /// Adds a line to a replay.
    pub fn narrate(&self, what: impl Display) {
        tracing::info!("[{:.1}] {what}", self.clock.read(0));
    }

    pub fn count(&mut self, what: &str, times: u64) {
        *self.tally.entry(what.to_owned()).or_default() += times;
    }

    pub fn outcome(&self) -> Outcome {
        let broken = self.evidence.broken.clone();
        Outcome { broken, digest: self.digest.finish(), tally: self.tally.clone() }
    }
}
