//! Tags in requests, and EC2's limits on them.

use serde_json::{Value, json};

use super::instances::named;
use crate::aws::Tags;
use crate::aws::account::Account;
use crate::aws::wire::{Params, Refusal, Reply};

const MOST_TAGS: usize = 50;
const LONGEST_KEY: usize = 128;
const LONGEST_VALUE: usize = 256;

fn read(account: &Account, list: &Value) -> Result<Tags, Refusal> {
    let mut tags = Tags::new();
    for tag in list.items() {
        let (key, value) = (tag["Key"].text(), tag["Value"].text());
        let fits = (1..=LONGEST_KEY).contains(&key.chars().count())
            && value.chars().count() <= LONGEST_VALUE;
        let allowed = !key.starts_with("aws:") && !account.faults.refused_tags.contains(key);
        if !fits || !allowed || tags.insert(key.to_owned(), value.to_owned()).is_some() {
            return Err(Refusal::invalid(format!(
                "'{key}' is not a valid tag key or has an invalid value."
            )));
        }
    }
    if tags.len() > MOST_TAGS {
        return Err(Refusal::new("TagLimitExceeded", "A resource takes at most 50 tags."));
    }
    Ok(tags)
}

/// The tags that the `TagSpecification` list in `params` gives one type of resource. All are checked.
pub(super) fn specified(
    account: &Account,
    params: &Value,
    resource_type: &str,
) -> Result<Tags, Refusal> {
    let mut wanted = Tags::new();
    for specification in params["TagSpecification"].items() {
        let tags = read(account, &specification["Tag"])?;
        if specification["ResourceType"] == resource_type {
            wanted.extend(tags);
        }
    }
    Ok(wanted)
}

pub(super) fn create(account: &mut Account, params: &Value) -> Reply {
    let tags = read(account, &params["Tag"])?;
    for position in named(account, &params["ResourceId"])? {
        account.instances[position].tags.extend(tags.clone());
    }
    Ok(json!({"return": true}))
}

pub(super) fn delete(account: &mut Account, params: &Value) -> Reply {
    for position in named(account, &params["ResourceId"])? {
        account.instances[position].tags.retain(|key, value| {
            let names = |tag: &Value| {
                tag["Key"] == *key && tag["Value"].as_str().is_none_or(|it| it == value)
            };
            !params["Tag"].items().iter().any(names)
        });
    }
    Ok(json!({"return": true}))
}
