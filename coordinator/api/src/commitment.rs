//! Commitment: the part of a Savings Plan or of Reserved Instances that one cluster may count on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Conditions;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "Commitment",
    doc = "The part of a Savings Plan or of Reserved Instances that this cluster may count on. drover fills it before it buys anything else.",
    status = "CommitmentStatus",
    derive = "PartialEq",
    shortname = "dcommit",
    category = "drover",
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.type"}"#,
    printcolumn = r#"{"name":"Used%","type":"integer","jsonPath":".status.usedPercentage"}"#,
    printcolumn = r#"{"name":"Until","type":"string","jsonPath":".spec.until"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.type == 'ReservedInstances' ? has(self.instanceType) && has(self.count) : has(self.dollarsPerHour)",
        "message": "ReservedInstances need instanceType and count, and a Savings Plan needs dollarsPerHour"
    },
    {
        "rule": "(self.type == 'EC2InstanceSavingsPlan') == has(self.family)",
        "message": "an EC2InstanceSavingsPlan needs a family, and no other type takes one"
    }
]))]
pub struct CommitmentSpec {
    /// The kind of commitment.
    #[serde(rename = "type")]
    pub kind: CommitmentType,
    /// For a Savings Plan: the amount, in US dollars an hour at the plan's rates. For Reserved
    /// Instances: what they cost together. Unset for those: the list price less
    /// `discountPercentage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub dollars_per_hour: Option<f64>,
    /// How far its rates are below the on-demand prices, where the plan's own are not known.
    /// Unset: 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 99))]
    pub discount_percentage: Option<f64>,
    /// A Savings Plan's id. With it, the coordinator reads the plan's true rates from AWS.
    #[serde(default, rename = "savingsPlanID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub savings_plan_id: Option<String>,
    /// The instance family of an `EC2InstanceSavingsPlan`, such as `m6i`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// The type of Reserved Instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// How many Reserved Instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub count: Option<u32>,
    /// The zone of zonal Reserved Instances, which cover only their own type there. Unset: they
    /// cover any size of their family in any zone, or their own type if it has an accelerator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// When it ends. Unset: it lasts until it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// In the order in which AWS applies them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum CommitmentType {
    ReservedInstances,
    EC2InstanceSavingsPlan,
    #[default]
    ComputeSavingsPlan,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommitmentStatus {
    /// How much of it drover's nodes use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_percentage: Option<u32>,
    /// The plan's rate for each instance type, in US dollars an hour, as last read from AWS.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub rates: BTreeMap<String, f64>,
    /// `Ready` is false once it has ended, or while it has a mistake. It is then not counted on.
    #[serde(default)]
    pub conditions: Conditions,
}

impl CommitmentSpec {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.as_ref().is_none_or(|until| now < until.0)
    }

    /// The field and the message of each mistake.
    pub fn faults(&self) -> Vec<(String, String)> {
        let is_reserved = self.kind == CommitmentType::ReservedInstances;
        let has_family = self.kind == CommitmentType::EC2InstanceSavingsPlan;
        // Whether each field is set, is needed, and is allowed.
        let fields = [
            ("dollarsPerHour", self.dollars_per_hour.is_some(), !is_reserved, true),
            ("savingsPlanID", self.savings_plan_id.is_some(), false, !is_reserved),
            ("family", self.family.is_some(), has_family, has_family),
            ("instanceType", self.instance_type.is_some(), is_reserved, is_reserved),
            ("count", self.count.is_some(), is_reserved, is_reserved),
            ("zone", self.zone.is_some(), false, is_reserved),
        ];
        let fault = |(field, is_set, is_needed, is_allowed): (&str, bool, bool, bool)| {
            let message = match is_set {
                false if is_needed => format!("type {:?} needs {field}; add it", self.kind),
                true if !is_allowed => {
                    format!("it means nothing for type {:?}; remove it", self.kind)
                }
                _ => return None,
            };
            Some((format!("spec.{field}"), message))
        };
        fields.into_iter().filter_map(fault).collect()
    }
}
