//! Savings Plans, and the account's Reserved Instances, of which it has none.

use serde_json::{Value, json};

use super::account::Account;
use super::wire::{Params, Refusal, Reply};
use super::{Aws, REGION, instance_types};

const LARGEST_PAGE: u64 = 1000;

/// A Compute Savings Plan.
pub(super) struct SavingsPlan {
    id: String,
    dollars_per_hour: f64,
    /// From 0 to 1.
    discount: f64,
}

impl Aws {
    /// Gives the account a Compute Savings Plan, and returns its id.
    pub fn buy_savings_plan(&self, dollars_per_hour: f64, discount: f64) -> String {
        let id = super::wire::new_uuid();
        self.lock().savings_plans.push(SavingsPlan { id: id.clone(), dollars_per_hour, discount });
        id
    }
}

pub(super) fn handle(account: &Account, action: &str, params: &Value) -> Reply {
    match action {
        "DescribeSavingsPlans" => {
            let plans = account.savings_plans.iter().map(|it| {
                json!({"savingsPlanId": it.id, "savingsPlanType": "Compute", "state": "active", "commitment": format!("{:.8}", it.dollars_per_hour), "end": "2099-01-01T00:00:00.000Z"})
            });
            Ok(json!({"savingsPlans": plans.collect::<Value>()}))
        }
        "DescribeSavingsPlanRates" => rates(account, params),
        _ => Err(Refusal::unknown_action(action)),
    }
}

fn rates(account: &Account, params: &Value) -> Reply {
    let plan = account.savings_plans.iter().find(|it| params["savingsPlanId"] == it.id);
    let plan = plan.ok_or_else(|| {
        Refusal::new("ResourceNotFoundException", "There is no such Savings Plan.")
    })?;
    let own = json!({"region": REGION, "productDescription": "Linux/UNIX", "tenancy": "shared"});
    let passes = params["filters"]
        .items()
        .iter()
        .all(|it| it["values"].items().contains(&own[it["name"].text()]));
    let mut all = instance_types().iter().filter(|it| passes && it.on_demand > 0.0).flat_map(|it| {
        ["BoxUsage", "UnusedBox"].map(|usage| {
            json!({"rate": format!("{:.6}", it.on_demand * (1.0 - plan.discount)), "usageType": format!("{usage}:{}", it.name), "properties": [{"name": "instanceType", "value": it.name}]})
        })
    });
    let start = params["nextToken"].number().unwrap_or(0) as usize;
    let size = params["maxResults"].number().unwrap_or(LARGEST_PAGE).min(LARGEST_PAGE) as usize;
    let page: Vec<_> = all.by_ref().skip(start).take(size).collect();
    Ok(json!({"searchResults": page, "nextToken": all.next().map(|_| (start + size).to_string())}))
}
