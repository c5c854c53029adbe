//! Conditions on a node's labels.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A condition on one node label.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.operator != 'In' || (has(self.values) && size(self.values) > 0)",
        "message": "operator In needs at least one value"
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "operators Gt, Lt, Gte and Lte take one whole number, in quotes"
    },
    {
        "rule": "self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values) >= self.minValues)",
        "message": "minValues is larger than the number of values; add values or lower it"
    }
]))]
pub struct Requirement {
    /// A node label.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label's value is compared with `values`.
    pub operator: Operator,
    /// None for `Exists` and `DoesNotExist`, and one whole number for a comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63)))]
    pub values: Vec<String>,
    /// Each launch must offer EC2 instance types that span at least this many values of the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<u32>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        let values = values.iter().map(|&value| value.to_owned()).collect();
        Self { key: key.to_owned(), operator, values, min_values: None }
    }

    /// Whether a node whose label has this value, or lacks the label, meets the requirement.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Gte => order().is_some_and(|order| order.is_ge()),
            Operator::Lte => order().is_some_and(|order| order.is_le()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_judges_a_missing_a_lower_an_equal_and_a_higher_value() {
        for (operator, expected) in [
            (Operator::In, [false, false, true, false]),
            (Operator::NotIn, [true, true, false, true]),
            (Operator::Exists, [false, true, true, true]),
            (Operator::DoesNotExist, [true, false, false, false]),
            (Operator::Gt, [false, false, false, true]),
            (Operator::Lt, [false, true, false, false]),
            (Operator::Gte, [false, false, true, true]),
            (Operator::Lte, [false, true, true, false]),
        ] {
            let requirement = Requirement::new("cpu", operator, &["8"]);
            let admitted =
                [None, Some("4"), Some("8"), Some("16")].map(|value| requirement.admits(value));
            assert_eq!(admitted, expected, "{operator:?}");
        }
    }
}
