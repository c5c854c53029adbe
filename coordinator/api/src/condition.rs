//! Status conditions in the shape that `kubectl wait --for=condition=…` reads.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The type of the condition that sums up all the others.
pub const READY: &str = "Ready";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether the condition is true.
    pub status: ConditionStatus,
    /// A machine-readable reason in CamelCase.
    pub reason: String,
    /// A human-readable cause and fix.
    #[serde(default)]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that the condition was computed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(
        kind: &str,
        status: ConditionStatus,
        reason: &str,
        message: impl Into<String>,
        now: Timestamp,
    ) -> Self {
        Self {
            kind: kind.to_owned(),
            status,
            reason: reason.to_owned(),
            message: message.into(),
            last_transition_time: stored_time(now),
            observed_generation: None,
        }
    }

    /// A condition that holds, and needs no explaining.
    pub fn met(kind: &str, now: Timestamp) -> Self {
        Self::new(kind, ConditionStatus::True, kind, "", now)
    }

    pub fn unmet(kind: &str, reason: &str, message: impl Into<String>, now: Timestamp) -> Self {
        Self::new(kind, ConditionStatus::False, reason, message, now)
    }

    pub fn for_generation(self, observed_generation: Option<i64>) -> Self {
        Self { observed_generation, ..self }
    }
}

/// `at` as the API server will hand it back, in whole seconds, so that the two compare equal.
pub fn stored_time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

/// At most one condition of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.true_since(kind).is_some()
    }

    pub fn true_since(&self, kind: &str) -> Option<Timestamp> {
        let condition = self.get(kind)?;
        (condition.status == ConditionStatus::True).then_some(condition.last_transition_time.0)
    }

    /// Keeps the old transition time while the status stays the same, so that setting a condition
    /// again changes nothing and causes no write.
    pub fn set(&mut self, mut condition: Condition) {
        let Some(old) = self.0.iter_mut().find(|old| old.kind == condition.kind) else {
            return self.0.push(condition);
        };
        if old.status == condition.status {
            condition.last_transition_time = old.last_transition_time.clone();
        }
        *old = condition;
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_when_the_status_does() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Conditions::default();
        conditions.set(Condition::met(READY, at(1)));
        conditions.set(Condition::met(READY, at(2)));
        assert_eq!(conditions.true_since(READY), Some(at(1)));
        conditions.set(Condition::unmet(READY, "Broken", "", at(3)));
        assert_eq!(conditions.true_since(READY), None);
        conditions.set(Condition::met(READY, at(4)));
        assert_eq!(conditions.true_since(READY), Some(at(4)));
    }
}
