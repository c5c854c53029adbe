//! Resolves a node class to its status.
//!
//! Each look-up has a condition of its own. An answer from AWS, even "nothing matches", replaces
//! the earlier finding. A failed call keeps it, because not knowing is no reason to stop launching
//! or to think that nodes have drifted.

mod aliases;
mod capacity;
mod images;
mod network;
mod own_template;
mod profile;

use std::collections::BTreeMap;

use aws_sdk_ec2::types::Filter;
use drover_api::condition::READY;
use drover_api::nodeclass::{EC2NodeClassStatus, condition};
use drover_api::{Condition, ConditionStatus, EC2NodeClass};
use jiff::Timestamp;

use crate::api::filter;
use crate::{Cloud, Error};

/// Why a look-up gave nothing to launch with.
#[derive(Clone, Debug)]
enum Problem {
    /// The class, or what it names in AWS, has to change.
    Wrong {
        reason: &'static str,
        message: String,
    },
    Call(Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

type Lookup<T> = Result<T, Problem>;

fn wrong<T>(reason: &'static str, message: impl Into<String>) -> Lookup<T> {
    Err(Problem::Wrong { reason, message: message.into() })
}

impl Cloud {
    /// Looks up all that the class selects, and makes the instance profile for its `role`. The
    /// result equals the class's present status unless something has changed.
    pub async fn resolve_class(&self, class: &EC2NodeClass, now: Timestamp) -> EC2NodeClassStatus {
        let mut status = class.status.clone().unwrap_or_default();
        let mut judge = Judge {
            conditions: &mut status.conditions,
            generation: class.metadata.generation,
            now,
            first_unmet: None,
        };
        let spec = &class.spec;
        judge.record(condition::VALIDATION_SUCCEEDED, validate(class), &mut ());
        // An invalid selector might match everything, so it is not looked up.
        if judge.first_unmet.is_none() {
            let (network, template) = tokio::join!(self.network(spec), self.own_template(spec));
            let (images, profile, reservations, placement) = tokio::join!(
                self.images(spec, &template, &status.amis, now),
                self.profile(spec, &template),
                self.reservations(spec, now),
                self.placement_group(spec),
            );
            let template = template.map(|found| found.map(|it| it.version));
            judge.record(condition::LAUNCH_TEMPLATE_READY, template, &mut status.launch_template);
            judge.record(condition::SUBNETS_READY, network.subnets, &mut status.subnets);
            judge.record(
                condition::SECURITY_GROUPS_READY,
                network.groups,
                &mut status.security_groups,
            );
            let mut known = (status.amis, status.waiting_amis);
            judge.record(condition::AMIS_READY, images, &mut known);
            (status.amis, status.waiting_amis) = known;
            judge.record(condition::INSTANCE_PROFILE_READY, profile, &mut status.instance_profile);
            judge.record(
                condition::CAPACITY_RESERVATIONS_READY,
                reservations,
                &mut status.capacity_reservations,
            );
            judge.record(condition::PLACEMENT_GROUP_READY, placement, &mut status.placement_group);
        }
        judge.conclude();
        status
    }
}

fn validate(class: &EC2NodeClass) -> Lookup<()> {
    let faults: Vec<String> = class.faults().iter().take(10).map(ToString::to_string).collect();
    if !faults.is_empty() {
        return wrong("InvalidSpec", faults.join(". "));
    }
    drover_userdata::check(&class.spec).or_else(|error| wrong("InvalidUserData", error.to_string()))
}

struct Judge<'a> {
    conditions: &'a mut drover_api::Conditions,
    generation: Option<i64>,
    now: Timestamp,
    first_unmet: Option<Condition>,
}

impl Judge<'_> {
    fn record<T: Default>(&mut self, kind: &str, lookup: Lookup<T>, finding: &mut T) {
        let earlier =
            self.conditions.get(kind).filter(|it| it.observed_generation == self.generation);
        let condition = match lookup {
            Ok(found) => {
                *finding = found;
                Condition::met(kind, self.now)
            }
            Err(Problem::Wrong { reason, message }) => {
                *finding = T::default();
                Condition::unmet(kind, reason, message, self.now)
            }
            Err(Problem::Call(error @ Error::Refused { .. })) => {
                Condition::unmet(kind, "CallRefused", error.to_string(), self.now)
            }
            Err(Problem::Call(error)) => {
                tracing::warn!(condition = kind, %error, "a look-up for a node class failed");
                let unknown = || {
                    Condition::new(
                        kind,
                        ConditionStatus::Unknown,
                        "CallFailed",
                        error.to_string(),
                        self.now,
                    )
                };
                earlier.cloned().unwrap_or_else(unknown)
            }
        };
        if condition.status != ConditionStatus::True {
            self.first_unmet.get_or_insert_with(|| condition.clone());
        }
        self.conditions.set(condition.for_generation(self.generation));
    }

    fn conclude(self) {
        let ready = match self.first_unmet {
            Some(unmet) => {
                Condition::new(READY, unmet.status, &unmet.reason, unmet.message, self.now)
            }
            None => Condition::met(READY, self.now),
        };
        self.conditions.set(ready.for_generation(self.generation));
    }
}

/// The filters of one selector term. EC2 returns what meets them all.
fn term_filters(
    tags: &BTreeMap<String, String>,
    fields: &[(&str, &Option<String>)],
) -> Vec<Filter> {
    let tags = tags.iter().map(|(key, value)| {
        filter(&format!("tag:{key}"), [if value.is_empty() { "*" } else { value }])
    });
    tags.chain(fields.iter().filter_map(|(name, value)| Some(filter(name, [value.as_deref()?]))))
        .collect()
}

/// Terms as the user wrote them, for a message.
fn shown(terms: &impl serde::Serialize) -> String {
    serde_json::to_string(terms).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use drover_api::Conditions;

    use super::*;

    fn judge(
        conditions: &mut Conditions,
        generation: i64,
        lookup: Lookup<u8>,
        finding: &mut u8,
    ) -> ConditionStatus {
        let mut judge = Judge {
            conditions,
            generation: Some(generation),
            now: Timestamp::now(),
            first_unmet: None,
        };
        judge.record("Found", lookup, finding);
        judge.conclude();
        conditions.get(READY).unwrap().status
    }

    fn outage() -> Lookup<u8> {
        Err(Error::Throttled { action: "ec2:DescribeSubnets" }.into())
    }

    #[test]
    fn an_aws_outage_changes_nothing_in_a_resolved_class() {
        let (mut conditions, mut finding) = (Conditions::default(), 0);
        judge(&mut conditions, 1, Ok(7), &mut finding);
        let before = conditions.clone();
        judge(&mut conditions, 1, outage(), &mut finding);
        assert_eq!((conditions, finding), (before, 7));
    }

    #[test]
    fn findings_for_an_older_spec_do_not_make_a_class_ready() {
        let (mut conditions, mut finding) = (Conditions::default(), 0);
        assert_eq!(judge(&mut conditions, 1, Ok(7), &mut finding), ConditionStatus::True);
        assert_eq!(judge(&mut conditions, 2, outage(), &mut finding), ConditionStatus::Unknown);
        assert_eq!(
            judge(&mut conditions, 2, wrong("NoMatch", ""), &mut finding),
            ConditionStatus::False
        );
        assert_eq!(finding, 0);
    }
}
