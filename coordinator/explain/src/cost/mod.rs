//! Who spends the bill of drover's nodes. Money is in US dollars an hour.

mod distance;
mod shares;

use std::borrow::Cow;
use std::collections::HashMap;
use std::str::FromStr;

use drover_planner::Snapshot;
use drover_planner::cluster::Pod;
use drover_planner::pricing::{CommitmentUse, Prices};
use drover_planner::state::ClusterState;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::dollars;
pub use distance::Distance;

/// No namespace, pool or label can have these names.
const UNLABELLED: &str = "(none)";
const OTHERS: &str = "(others)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Namespace,
    Workload,
    Pool,
    /// The pod's label, or else its namespace's.
    Label(String),
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("label:")) {
            ("namespace", _) => Ok(Self::Namespace),
            ("workload", _) => Ok(Self::Workload),
            ("pool", _) => Ok(Self::Pool),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Label(key.to_owned())),
            _ => Err("write namespace, workload, pool or label:KEY"),
        }
    }
}

/// The rows and the idle part add up to the bill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Costs {
    /// From the dearest.
    pub rows: Vec<Row>,
    /// Room that no pod requests, and commitments that no node uses.
    pub idle_per_hour: f64,
    pub bill_per_hour: f64,
    pub commitments: Vec<CommitmentUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub per_hour: f64,
}

impl Costs {
    pub fn of(snapshot: &Snapshot, by: &Grouping, now: Timestamp) -> Self {
        let (cluster, prices) = (ClusterState::new(snapshot), Prices::new(snapshot, now));
        let (claims, nodes) = prices.of_claims(&cluster, |it| it.state().instance_id.is_some());
        let bill = prices.commitments.bill(&nodes);
        let namespaces = snapshot.cluster.namespaces.iter();
        let namespaces: HashMap<_, _> = namespaces.map(|it| (&it.name, &it.labels)).collect();
        let shares = shares::Shares::new(snapshot);
        let mut spent: HashMap<Cow<str>, f64> = HashMap::new();
        for (claim, cost) in claims.into_iter().zip(&bill.of_node) {
            for (pod, share) in shares.on(&cluster.node_of_claim(claim)) {
                let Pod { namespace, workload, labels, .. } = pod;
                let name = match by {
                    Grouping::Namespace => namespace.into(),
                    Grouping::Workload => format!("{namespace}/{workload}").into(),
                    Grouping::Pool => claim.spec.node_pool.as_str().into(),
                    Grouping::Label(key) => {
                        let value = labels.get(key).or_else(|| namespaces.get(namespace)?.get(key));
                        value.map_or(UNLABELLED, String::as_str).into()
                    }
                };
                *spent.entry(name).or_default() += cost * share;
            }
        }
        let rows = spent
            .into_iter()
            .map(|(name, sum)| Row { name: name.into_owned(), per_hour: dollars(sum) });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| b.per_hour.total_cmp(&a.per_hour).then(a.name.cmp(&b.name)));
        let bill_per_hour = dollars(bill.total);
        let idle_per_hour = dollars(bill_per_hour - sum(&rows)).max(0.0);
        Self { rows, idle_per_hour, bill_per_hour, commitments: bill.commitments }
    }

    /// The rows after the first so many become one.
    #[must_use]
    pub fn at_most(mut self, rows: usize) -> Self {
        if self.rows.len() > rows {
            let per_hour = dollars(sum(&self.rows.split_off(rows)));
            self.rows.push(Row { name: OTHERS.to_owned(), per_hour });
        }
        self
    }
}

fn sum(rows: &[Row]) -> f64 {
    rows.iter().map(|it| it.per_hour).sum()
}
