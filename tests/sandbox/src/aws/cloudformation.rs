//! Enough of CloudFormation for `aws cloudformation deploy`. A request is checked against its
//! template's parameters, but nothing is created: the outputs name the account's queue and role.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::Account;
use super::sqs::QUEUE;
use super::wire::{Params, Refusal, Reply, date};
use super::{ACCOUNT, NODE_ROLE};

/// A larger template has to go by way of S3.
const LARGEST_TEMPLATE: usize = 51_200;

pub(super) struct Stack {
    template: String,
    status: &'static str,
}

pub(super) fn handle(account: &mut Account, url: &str, action: &str, params: &Value) -> Reply {
    let name = params["StackName"].text();
    let missing = || invalid(format!("Stack with id {name} does not exist"));
    match action {
        "CreateChangeSet" => {
            let is_update = account.stacks.contains_key(name);
            check(name, params, is_update)?;
            let status = if is_update { "UPDATE_COMPLETE" } else { "CREATE_COMPLETE" };
            account.stacks.insert(
                name.to_owned(),
                Stack { template: params["TemplateBody"].text().to_owned(), status },
            );
            Ok(json!({"Id": format!("changes/{name}"), "StackId": name}))
        }
        "DescribeChangeSet" => Ok(json!({"Status": "CREATE_COMPLETE"})),
        "ExecuteChangeSet" => Ok(json!({})),
        "GetTemplateSummary" => {
            let names =
                section(&account.stacks.get(name).ok_or_else(missing)?.template, "Parameters")
                    .into_keys();
            Ok(
                json!({"Parameters": names.map(|it| json!({"ParameterKey": it})).collect::<Value>()}),
            )
        }
        "DescribeStacks" => {
            let Stack { template, status } = account.stacks.get(name).ok_or_else(missing)?;
            let outputs = section(template, "Outputs");
            let outputs = outputs.into_keys().map(|key| {
                let value = match key {
                    "QueueUrl" => format!("{url}/{ACCOUNT}/{QUEUE}"),
                    "NodeRole" => NODE_ROLE.to_owned(),
                    _ => format!("arn:aws:iam::{ACCOUNT}:{key}"),
                };
                json!({"OutputKey": key, "OutputValue": value})
            });
            Ok(
                json!({"Stacks": [{"StackName": name, "StackStatus": status, "CreationTime": date(Timestamp::now()), "Outputs": outputs.collect::<Value>()}]}),
            )
        }
        _ => Err(Refusal::unknown_action(action)),
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new("ValidationError", message)
}

fn check(name: &str, params: &Value, is_update: bool) -> Result<(), Refusal> {
    let template = params.required("TemplateBody")?;
    if template.len() > LARGEST_TEMPLATE
        || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
    {
        return Err(invalid("The template is too large, or the stack's name is not valid."));
    }
    if template.contains("AWS::IAM::") && params["Capabilities"]["member"].items().is_empty() {
        return Err(Refusal::new("InsufficientCapabilitiesException", "Requires CAPABILITY_IAM."));
    }
    let given = params["Parameters"]["member"].items();
    let is_given = |key: &str| {
        given.iter().any(|it| {
            it["ParameterKey"] == key
                && (it["ParameterValue"].is_string()
                    || (is_update && it["UsePreviousValue"] == "true"))
        })
    };
    match section(template, "Parameters")
        .into_iter()
        .find(|(key, has_default)| !has_default && !is_given(key))
    {
        Some((key, _)) => Err(invalid(format!("Parameters: [{key}] must have values"))),
        None => Ok(()),
    }
}

/// The entries of a top-level section, and whether each has a default.
fn section<'a>(template: &'a str, name: &str) -> BTreeMap<&'a str, bool> {
    let lines = template.lines().skip_while(|it| it.strip_suffix(':') != Some(name)).skip(1);
    let (mut entries, mut last) = (BTreeMap::new(), "");
    for line in lines.map_while(|it| it.strip_prefix("  ")) {
        last = line.strip_suffix(':').filter(|it| !it.starts_with(' ')).unwrap_or(last);
        *entries.entry(last).or_default() |= line.starts_with("  Default:");
    }
    entries
}
