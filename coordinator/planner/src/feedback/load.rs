//! Follows each pool's load, and tells a climb from a burst or a release.

use std::collections::{BTreeMap, HashMap, VecDeque};

use drover_api::Duration;
use jiff::Timestamp;

use crate::cluster::{FastMap, Pod, Resources};
use crate::snapshot::{CHANGE_MATTERS_FOR, Snapshot, Trends, consolidate_after};
use drover_cloud::digest::fingerprint;

/// The period of a HorizontalPodAutoscaler.
const SAMPLE_EVERY: Duration = Duration::from_secs(15);
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
/// A load has changed if this part of it has, in one sample or in all that are kept.
const NOTABLE: f64 = 0.01;

/// A load that has risen in both halves of a period is expected to go on at that rate.
struct Climb {
    /// In seconds.
    period: f64,
    ahead: f64,
    /// The most that is expected, as a part of the load.
    most: f64,
}

/// Under half the time that a node takes to start: more leaves room idle, and less has pods wait.
const IMMINENT: Climb = Climb { period: 35.0, ahead: 20.0, most: 0.1 };
const GROWTH: Climb = Climb { period: 600.0, ahead: 600.0, most: 0.03 };

const MEASURED: [&str; 3] = [Resources::CPU, Resources::MEMORY, Resources::PODS];
const CPU: usize = 0;
type Amounts = [i64; MEASURED.len()];

#[derive(Debug, Default)]
struct Workload {
    requests: Amounts,
    /// The pool of one of its pods that has a node.
    pool: Option<String>,
    /// It has pods of several ReplicaSets, whose surge is no growth.
    is_being_released: bool,
    may_climb: bool,
    /// What its pods that were made since the last sample request.
    new_cpu: i64,
}

/// Of one pool, since the last sample.
#[derive(Debug, Default)]
struct Change {
    total: Amounts,
    /// By the scaling of workloads that were running already.
    gain: Amounts,
    /// The CPU that has come, gone or been replaced.
    turnover: i64,
}

#[derive(Debug)]
struct Sample {
    from: Timestamp,
    until: Timestamp,
    pools: BTreeMap<String, Change>,
}

#[derive(Debug, Default)]
pub(super) struct Samples {
    /// At the last sample, by a fingerprint of the name.
    workloads: HashMap<u64, Workload>,
    samples: VecDeque<Sample>,
}

fn add(sum: &mut Amounts, more: Amounts, times: i64) {
    sum.iter_mut().zip(more).for_each(|(sum, it)| *sum = sum.saturating_add(it * times));
}

/// A Job's pods say nothing of the next Job's, and room for an accelerator is too expensive to
/// guess at.
fn may_climb(pod: &Pod) -> bool {
    (pod.is_owned_by("ReplicaSet") || pod.is_owned_by("StatefulSet"))
        && pod.device_claims.is_empty()
        && !pod.needs.requests.iter().any(|it| Resources::is_accelerator(it.0))
}

fn workloads(snapshot: &Snapshot, since: Timestamp) -> HashMap<u64, Workload> {
    let claims = snapshot.claims.iter();
    let pools: FastMap<_, _> = claims
        .filter_map(|it| Some((it.state().node_name.as_ref()?, &it.spec.node_pool)))
        .collect();
    let mut all = FastMap::default();
    for pod in snapshot.cluster.pods.unfinished().filter(|pod| pod.is_live_workload()) {
        let first = || (Workload { may_climb: may_climb(pod), ..Workload::default() }, &pod.owner);
        let (workload, owner) = all.entry((&pod.namespace, &pod.workload)).or_insert_with(first);
        let requests = MEASURED.map(|it| pod.needs.requests.get(it));
        add(&mut workload.requests, requests, 1);
        workload.is_being_released |= **owner != pod.owner;
        if pod.created > Some(since) {
            workload.new_cpu = workload.new_cpu.saturating_add(requests[CPU]);
        }
        if workload.pool.is_none() {
            workload.pool = pod.node.as_ref().and_then(|it| pools.get(it)).map(|it| (*it).clone());
        }
    }
    all.into_iter().map(|(name, (workload, _))| (fingerprint(&name), workload)).collect()
}

fn changes(
    before: &HashMap<u64, Workload>,
    after: &HashMap<u64, Workload>,
) -> BTreeMap<String, Change> {
    let (mut pools, none) = (BTreeMap::<_, Change>::new(), Workload::default());
    for name in before.keys().chain(after.keys().filter(|it| !before.contains_key(it))) {
        let [old, new] = [before, after].map(|it| it.get(name).unwrap_or(&none));
        let Some(pool) = new.pool.as_ref().or(old.pool.as_ref()) else { continue };
        let Change { total, gain, turnover } = pools.entry(pool.clone()).or_default();
        add(total, new.requests, 1);
        let cpu = if old.pool.is_none() {
            new.requests[CPU]
        } else if old.is_being_released || new.is_being_released {
            new.new_cpu
        } else {
            let counts = i64::from(old.may_climb);
            add(gain, new.requests, counts);
            add(gain, old.requests, -counts);
            (new.requests[CPU] - old.requests[CPU]).abs()
        };
        *turnover = turnover.saturating_add(cpu);
    }
    pools
}

impl Samples {
    pub fn observe(&mut self, snapshot: &Snapshot, now: Timestamp, trends: &mut Trends) {
        let last = self.samples.back().map(|it| it.until);
        if last.is_some_and(|last| now < SAMPLE_EVERY.after(last)) {
            return;
        }
        let from = last.unwrap_or(now);
        let before = std::mem::replace(&mut self.workloads, workloads(snapshot, from));
        let pools = last.map(|_| changes(&before, &self.workloads)).unwrap_or_default();
        self.samples.retain(|it| now < KEPT_FOR.after(it.until));
        self.samples.push_back(Sample { from, until: now, pools });
        trends.changed_at.retain(|_, at| now < CHANGE_MATTERS_FOR.after(*at));
        (trends.imminent, trends.growth) = Default::default();
        for (pool, change) in self.samples.back().into_iter().flat_map(|it| &it.pools) {
            if self.is_changing(pool, change) {
                trends.changed_at.insert(pool.clone(), now);
            }
            // Room that turns out not to be needed must be able to go again.
            if snapshot.pool(pool).and_then(consolidate_after).is_some() {
                let expected =
                    |climb| Some((pool.clone(), self.expected(pool, climb, change.total, now)?));
                trends.imminent.extend(expected(&IMMINENT));
                trends.growth.extend(expected(&GROWTH));
            }
        }
    }

    fn is_changing(&self, pool: &str, last: &Change) -> bool {
        let is_notable = |cpu: i64| cpu.abs() as f64 > last.total[CPU] as f64 * NOTABLE;
        let gains = self.samples.iter().filter_map(|it| Some(it.pools.get(pool)?.gain[CPU]));
        let drift = gains.fold(0, i64::saturating_add);
        is_notable(last.turnover)
            || (is_notable(drift) && drift.signum() == last.gain[CPU].signum())
    }

    fn expected(
        &self,
        pool: &str,
        climb: &Climb,
        total: Amounts,
        now: Timestamp,
    ) -> Option<Resources> {
        let age = |at: Timestamp| now.duration_since(at).as_secs_f64();
        let within: Vec<_> = self
            .samples
            .iter()
            .filter(|it| age(it.from).midpoint(age(it.until)) < climb.period)
            .collect();
        let mut gain = Amounts::default();
        let (earlier, later) = within.split_at(within.len() / 2);
        for half in [earlier, later] {
            let mut part = Amounts::default();
            half.iter()
                .filter_map(|it| it.pools.get(pool))
                .for_each(|it| add(&mut part, it.gain, 1));
            add(&mut gain, Some(part).filter(|it| it[CPU] > 0)?, 1);
        }
        let seconds = Some(age(within.first()?.from)).filter(|it| *it > climb.period / 2.0)?;
        let times = (climb.ahead / seconds).min(climb.most * total[CPU] as f64 / gain[CPU] as f64);
        let expected: Resources =
            MEASURED.into_iter().zip(gain.map(|it| (it.max(0) as f64 * times) as i64)).collect();
        (expected.get(Resources::PODS) > 0).then_some(expected)
    }
}
