//! Turns observations into findings and events. Pure: the caller gives the time.
//!
//! A finding goes only on evidence: its probe looks at the same subject and no longer sees it, the
//! device was reset, or the machine rebooted. A probe that cannot see changes nothing. A finding
//! keeps its first message, so that a moving figure rewrites no condition.

use std::collections::{BTreeMap, VecDeque};

use drover_protocol::report::{Area, Remedy};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    config::KnownReason,
    observation::{Observation, Sign},
    reason::Action,
    status::Event,
};

/// More than this many tell the person on call nothing new, and a report must fit in a frame.
const MAX_FAULTS: usize = 48;
const MAX_EVENTS: usize = 128;
/// Within this time an event is not repeated, and a reason has at most `EVENTS_PER_REASON`.
const EVENT_WINDOW: SignedDuration = SignedDuration::from_mins(10);
const EVENTS_PER_REASON: usize = 10;

/// Stored between runs: fields may be added, with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fault {
    pub source: String,
    pub area: Area,
    pub reason: String,
    pub subject: String,
    pub message: String,
    pub condition: Option<String>,
    pub remedy: Remedy,
    /// What it would be without the user's `actions`; `None` if it would be no finding.
    pub usual_remedy: Option<Remedy>,
    pub since: Timestamp,
    /// It happened once, so no later look can show that it is gone.
    pub latched: bool,
    /// It has lasted long enough to be a finding.
    pub confirmed: bool,
}

impl Fault {
    fn is(&self, sign: &Sign) -> bool {
        self.reason == sign.reason && self.subject == sign.subject
    }
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    actions: BTreeMap<KnownReason, Action>,
    /// For a single look, which cannot wait to see whether a sign lasts.
    pub hasty: bool,
    pub faults: Vec<Fault>,
    pub events: VecDeque<Event>,
    /// How often each reason was seen, with those that made no event.
    pub counts: BTreeMap<String, u64>,
}

impl Findings {
    pub(crate) fn new(actions: BTreeMap<KnownReason, Action>, hasty: bool) -> Self {
        Self { actions, hasty, ..Self::default() }
    }

    /// Takes up an earlier run's findings, under today's actions.
    pub(crate) fn restore(&mut self, faults: impl Iterator<Item = Fault>) {
        for fault in faults {
            let chosen = self.chosen(&fault.reason);
            if let Some(remedy) = chosen.map_or(fault.usual_remedy, Action::remedy) {
                self.faults.push(Fault { remedy, ..fault });
            }
        }
    }

    pub(crate) fn record(&mut self, source: &str, seen: &Observation, now: Timestamp) {
        self.clear(source, seen, now);
        let standing = seen.standing.iter().map(|sign| (sign, false));
        for (sign, latched) in standing.chain(seen.happened.iter().map(|sign| (sign, true))) {
            let action = self.chosen(&sign.reason).unwrap_or(sign.action);
            match action.remedy() {
                Some(remedy) => self.raise(source, sign, remedy, latched, now),
                None if action == Action::Event => self.warn(sign, now),
                None => {}
            }
        }
    }

    fn chosen(&self, reason: &str) -> Option<Action> {
        self.actions.get(&KnownReason(reason.to_owned())).copied()
    }

    fn clear(&mut self, source: &str, seen: &Observation, now: Timestamp) {
        let is_gone = |fault: &mut Fault| {
            if fault.latched {
                return fault.remedy < Remedy::Replace && seen.was_reset.contains(&fault.subject);
            }
            let mut blind = seen.blind.iter().map(|blind| blind.subject.as_ref());
            let unseen =
                seen.absent || blind.any(|subject| subject.is_none_or(|s| *s == fault.subject));
            let listed = seen.standing.iter().any(|sign| fault.is(sign));
            // A suspicion must be seen without a break to become a finding.
            fault.source == source && !listed && !(unseen && fault.confirmed)
        };
        let gone: Vec<_> = self.faults.extract_if(.., is_gone).collect();
        for fault in gone.iter().filter(|fault| fault.confirmed) {
            let message = format!("{} has cleared; it was: {}", fault.reason, fault.message);
            self.tell("ProblemCleared", message, false, now);
        }
    }

    fn raise(&mut self, source: &str, sign: &Sign, remedy: Remedy, latched: bool, now: Timestamp) {
        if !self.faults.iter().any(|fault| fault.is(sign)) && self.has_room_for(remedy) {
            self.faults.push(Fault {
                source: source.to_owned(),
                area: sign.area,
                reason: sign.reason.clone(),
                subject: sign.subject.clone(),
                message: sign.message.clone(),
                condition: sign.condition.clone(),
                remedy,
                usual_remedy: sign.action.remedy(),
                since: now,
                latched,
                confirmed: false,
            });
        }
        let Some(fault) = self.faults.iter_mut().find(|fault| fault.is(sign)) else {
            return;
        };
        fault.remedy = remedy;
        if !fault.confirmed
            && (self.hasty || latched || now.duration_since(fault.since) >= sign.patience)
        {
            fault.confirmed = true;
            self.warn(sign, now);
        }
    }

    /// A full list still takes a fault that is worse than all on it.
    fn has_room_for(&self, remedy: Remedy) -> bool {
        self.faults.len() < MAX_FAULTS || self.faults.iter().all(|fault| fault.remedy < remedy)
    }

    fn warn(&mut self, sign: &Sign, now: Timestamp) {
        *self.counts.entry(sign.reason.clone()).or_default() += 1;
        self.tell(&sign.reason, sign.message.clone(), true, now);
    }

    fn tell(&mut self, reason: &str, message: String, warning: bool, now: Timestamp) {
        let is_alike =
            |event: &&Event| event.reason == reason && now.duration_since(event.at) < EVENT_WINDOW;
        let alike = || self.events.iter().filter(is_alike);
        if alike().count() >= EVENTS_PER_REASON || alike().any(|event| event.message == message) {
            return;
        }
        let number = self.events.back().map_or(1, |last| last.number + 1);
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(Event {
            number,
            at: now,
            warning,
            reason: reason.to_owned(),
            message,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{observation::Blind, reason::*};

    fn minute(n: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(n)
    }

    fn standing(reason: Reason, subject: &str) -> Observation {
        Observation { standing: vec![Sign::new(reason, subject, "broken")], ..Default::default() }
    }

    fn happened(reason: Reason, message: &str) -> Observation {
        Observation { happened: vec![Sign::new(reason, "a", message)], ..Default::default() }
    }

    fn reasons(findings: &Findings) -> Vec<&str> {
        findings
            .faults
            .iter()
            .filter(|fault| fault.confirmed)
            .map(|fault| fault.reason.as_str())
            .collect()
    }

    #[test]
    fn a_finding_clears_only_when_its_own_probe_sees_its_subject_well() {
        let mut findings = Findings::default();
        findings.record("gpu", &standing(GPU_ECC, "a"), minute(0));
        let blind_to = |subject| Observation {
            blind: vec![Blind::new(Some(subject), "no")],
            ..Default::default()
        };
        for nothing_new in [Observation::cannot_probe("no"), Observation::absent(), blind_to("a")] {
            findings.record("gpu", &nothing_new, minute(1));
        }
        findings.record("disks", &Observation::default(), minute(1));
        assert_eq!(reasons(&findings), ["GpuUncorrectableEcc"]);

        findings.record("gpu", &blind_to("b"), minute(2));
        assert!(findings.faults.is_empty());
        assert_eq!(findings.events.back().unwrap().reason, "ProblemCleared");
    }

    #[test]
    fn a_sign_that_healthy_machines_show_briefly_must_last_without_a_break() {
        let mut findings = Findings::default();
        findings.record("gpu", &standing(NVLINK_DOWN, "a"), minute(0));
        findings.record("gpu", &Observation::cannot_probe("no"), minute(3));
        findings.record("gpu", &standing(NVLINK_DOWN, "a"), minute(4));
        findings.record("gpu", &standing(NVLINK_DOWN, "a"), minute(8));
        assert!(reasons(&findings).is_empty() && findings.events.is_empty());
        findings.record("gpu", &standing(NVLINK_DOWN, "a"), minute(9));
        assert_eq!(reasons(&findings), ["NvLinkDown"]);
        assert_eq!(findings.faults[0].since, minute(4));
    }

    #[test]
    fn a_logged_fault_outlasts_quiet_and_a_reset_mends_it_unless_the_hardware_is_bad() {
        let mut findings = Findings::default();
        findings.record("log", &happened(GPU_NEEDS_RESET, "x"), minute(0));
        findings.record("log", &happened(GPU_LOST, "x"), minute(0));
        findings.record("log", &Observation::default(), minute(60));
        assert_eq!(reasons(&findings), ["GpuNeedsReset", "GpuLost"]);
        findings.record(
            "gpu",
            &Observation { was_reset: vec!["a".into()], ..Default::default() },
            minute(61),
        );
        assert_eq!(reasons(&findings), ["GpuLost"]);
    }

    #[test]
    fn configured_actions_apply_to_new_and_to_restored_findings() {
        let mut earlier = Findings::default();
        earlier.record("gpu", &standing(GPU_ECC, "a"), minute(0));
        earlier.record("log", &happened(GPU_LOST, "x"), minute(0));

        let actions =
            [(GPU_ECC, Action::Replace), (GPU_LOST, Action::Ignore), (KERNEL_OOPS, Action::Reboot)];
        let mut findings = Findings::new(
            actions.map(|(r, action)| (KnownReason(r.name.into()), action)).into(),
            false,
        );
        findings.restore(earlier.faults.into_iter());
        findings.record("log", &happened(KERNEL_OOPS, "x"), minute(1));
        let remedies: Vec<_> =
            findings.faults.iter().map(|fault| (fault.reason.as_str(), fault.remedy)).collect();
        assert_eq!(
            remedies,
            [("GpuUncorrectableEcc", Remedy::Replace), ("KernelOops", Remedy::Reboot)]
        );
    }

    #[test]
    fn a_flood_is_counted_in_full_and_makes_few_events() {
        let mut findings = Findings::default();
        for n in 0..1000 {
            findings.record("log", &happened(OOM_KILLING, &format!("process {n}")), minute(0));
        }
        assert_eq!(
            (findings.events.len(), findings.counts["OOMKilling"]),
            (EVENTS_PER_REASON, 1000)
        );
        findings.record("log", &happened(OOM_KILLING, "later"), minute(10));
        assert_eq!(findings.events.back().unwrap().message, "later");
    }

    #[test]
    fn many_mild_faults_do_not_crowd_out_a_grave_one() {
        let mut findings = Findings::default();
        let mild = (0..100).map(|n| Sign::new(DISK_FULL, &n.to_string(), "full")).collect();
        findings.record("disks", &Observation { standing: mild, ..Default::default() }, minute(0));
        findings.record("gpu", &standing(GPU_LOST, "a"), minute(0));
        assert_eq!(findings.faults.len(), MAX_FAULTS + 1);
        assert!(reasons(&findings).contains(&"GpuLost"));
    }
}
