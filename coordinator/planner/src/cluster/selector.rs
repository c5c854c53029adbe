//! Label selectors and node selector terms, which are both lists of expressions that must all hold.

use drover_api::{Operator, Requirement};
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use super::{Labels, each};

/// The requirement that a label has one value.
pub(crate) fn equals(key: &str, value: &str) -> Requirement {
    Requirement::new(key, Operator::In, &[value])
}

/// An operator that Kubernetes does not have gives `In` with no values, which matches nothing.
fn requirement(key: &str, operator: &str, values: &Option<Vec<String>>) -> Requirement {
    let operator = match operator {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::Gt,
        "Lt" => Operator::Lt,
        _ => return Requirement::new(key, Operator::In, &[]),
    };
    Requirement { values: each(values).into(), ..Requirement::new(key, operator, &[]) }
}

/// A requirement in words, to follow "needs".
pub(crate) fn describe(requirement: &Requirement) -> String {
    let (key, values) = (&requirement.key, requirement.values.join(", "));
    match requirement.operator {
        Operator::In if requirement.values.len() == 1 => format!("{key}={values}"),
        Operator::In => format!("{key} in ({values})"),
        Operator::NotIn => format!("{key} not in ({values})"),
        Operator::Exists => format!("the label {key}"),
        Operator::DoesNotExist => format!("a node without the label {key}"),
        Operator::Gt => format!("{key} > {values}"),
        Operator::Lt => format!("{key} < {values}"),
        Operator::Gte => format!("{key} >= {values}"),
        Operator::Lte => format!("{key} <= {values}"),
    }
}

/// Expressions that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Selector(pub Vec<Requirement>);

impl Selector {
    /// The key under which a node selector term names a node.
    pub const NODE_NAME: &str = "metadata.name";

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|it| it.admits(labels.get(&it.key).map(String::as_str)))
    }

    pub fn of_labels(labels: Option<&Labels>) -> Self {
        Self(labels.into_iter().flatten().map(|(key, value)| equals(key, value)).collect())
    }

    pub fn read(selector: &LabelSelector) -> Self {
        let mut all = Self::of_labels(selector.match_labels.as_ref());
        let expressions = each(&selector.match_expressions).iter();
        all.0.extend(expressions.map(|it| requirement(&it.key, &it.operator, &it.values)));
        all
    }

    /// A node selector term. Unlike a label selector, an empty one matches nothing and gives none.
    pub fn read_term(term: &NodeSelectorTerm) -> Option<Self> {
        let read = |it: &NodeSelectorRequirement| requirement(&it.key, &it.operator, &it.values);
        let all = each(&term.match_expressions).iter().chain(each(&term.match_fields));
        Some(Self(all.map(read).collect())).filter(|it| !it.0.is_empty())
    }

    /// The alternatives of a node selector, of which one must match.
    pub fn read_terms(selector: &NodeSelector) -> Vec<Self> {
        selector.node_selector_terms.iter().filter_map(Self::read_term).collect()
    }

    /// Adds an expression unless the selector has it.
    pub fn require(&mut self, expression: Requirement) {
        if !self.0.contains(&expression) {
            self.0.push(expression);
        }
    }
}
