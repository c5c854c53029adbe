//! The CloudFormation template, against cfn-lint and against the calls in the source.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use crate::{in_repository, output, read, tool};

const TEMPLATE: &str = "packaging/cloudformation/drover.yaml";
/// What AWS checks in the course of other calls.
const IMPLIED: [&str; 8] = [
    "iam:PassRole",
    "iam:TagInstanceProfile",
    "kms:CreateGrant",
    "kms:Decrypt",
    "kms:GenerateDataKeyWithoutPlaintext",
    "kms:ReEncryptFrom",
    "kms:ReEncryptTo",
    "ssm:GetParameters",
];

/// The source of the programs under `folder`, a file at a time, without tests or white space.
fn sources(folder: &Path, found: &mut Vec<(String, String)>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            sources(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text: String = fs::read_to_string(&path)?.split_whitespace().collect();
            let code = text.split("#[cfg(test)]modtests{").next().unwrap_or_default();
            found.push((path.display().to_string(), code.to_owned()));
        }
    }
    Ok(())
}

/// The operations that a file starts on an SDK client, as IAM names them. A file that sends more
/// requests than that has a call in a shape that this cannot read, which is an error.
fn calls_in(file: &str, code: &str) -> Result<Vec<String>> {
    let own_client = Regex::new(r"aws_sdk_(\w+)::(?:\{[^;]*)?\bClient\b")?.captures(code);
    let (service, pattern) = match &own_client {
        _ if file.contains("coordinator/aws/") => (
            None,
            r"\.(ec2|eks|events|iam|kms|pricing|savings_plans|service_quotas|sqs|ssm|zonal_shift)\.(\w+)\(\)",
        ),
        Some(found) => (Some(&found[1]), r"(client|Client::new\([^()]*\))\.(\w+_\w+)\(\)"),
        None => return Ok(Vec::new()),
    };
    let capitalise = |word: &str| word[..1].to_uppercase() + &word[1..];
    let calls: Vec<String> = Regex::new(pattern)?
        .captures_iter(code)
        .map(|call| {
            format!(
                "{}:{}",
                service
                    .unwrap_or(&call[1])
                    .replace("zonal_shift", "arc-zonal-shift")
                    .replace('_', ""),
                call[2].split('_').map(capitalise).collect::<String>()
            )
        })
        .collect();
    let sent = code.matches(".send()").count();
    ensure!(
        sent <= calls.len(),
        "{file} sends {sent} requests, but only {calls:?} were recognised"
    );
    Ok(calls)
}

fn called(folders: [&str; 2]) -> Result<BTreeSet<String>> {
    let (mut files, mut calls) = (Vec::new(), BTreeSet::new());
    for folder in folders {
        sources(&in_repository(folder), &mut files)?;
    }
    for (file, code) in files {
        calls.extend(calls_in(&file, &code)?);
    }
    Ok(calls)
}

fn allowed(policies: &[&str]) -> Result<BTreeSet<String>> {
    // Without the tags of CloudFormation's short forms, it is plain YAML.
    let template: Value =
        serde_saphyr::from_str(&Regex::new(r"![A-Z]\w+")?.replace_all(&read(TEMPLATE)?, ""))?;
    let mut actions = BTreeSet::new();
    for policy in policies {
        let statements =
            template["Resources"][policy]["Properties"]["PolicyDocument"]["Statement"].as_array();
        for statement in statements.context("the policy has no statements")? {
            // An `!If` is a list, whose second entry is the statement.
            let statement = statement.get(1).unwrap_or(statement);
            actions.extend(serde_json::from_value::<Vec<String>>(statement["Action"].clone())?);
        }
    }
    Ok(actions)
}

fn assert_same(called: &BTreeSet<String>, allowed: &BTreeSet<String>) {
    let (lacking, unused): (Vec<_>, Vec<_>) =
        (called.difference(allowed).collect(), allowed.difference(called).collect());
    assert!(
        lacking.is_empty() && unused.is_empty(),
        "{TEMPLATE} lacks {lacking:?}, and allows {unused:?} for nothing"
    );
}

#[test]
fn the_coordinator_is_allowed_exactly_the_actions_that_it_calls() -> Result<()> {
    let mut called = called(["coordinator", "common"])?;
    // `drover-coordinator commitments` makes these, with its user's credentials.
    for action in ["ec2:DescribeReservedInstances", "savingsplans:DescribeSavingsPlans"] {
        assert!(called.remove(action), "{action} is no longer called");
    }
    called.extend(IMPLIED.map(str::to_owned));
    assert_same(&called, &allowed(&["CoordinatorPolicy", "CommandsPolicy"])?);
    Ok(())
}

#[test]
fn nodes_are_allowed_exactly_the_actions_that_the_agent_calls() -> Result<()> {
    assert_same(&called(["agent", "common"])?, &allowed(&["NodePolicy", "HookPolicy"])?);
    Ok(())
}

#[test]
fn a_call_that_cannot_be_recognised_is_an_error() -> Result<()> {
    let file = "coordinator/aws/src/new.rs";
    assert_eq!(calls_in(file, "api.ec2.delete_vpc().send()")?, ["ec2:DeleteVpc"]);
    assert!(calls_in(file, "api.s3.get_object().send()").is_err());
    assert!(
        calls_in("agent/src/new.rs", "useaws_sdk_s3::Client;bucket.get_object().send()").is_err()
    );
    Ok(())
}

#[test]
fn the_rules_route_every_kind_of_ec2_event_that_is_parsed() -> Result<()> {
    let (parser, template) = (read("common/interruption/src/event.rs")?, read(TEMPLATE)?);
    let kinds = Regex::new(r#""((?:EC2 (?:Spot|Capacity|Instance) |AWS Health)[^"]*)""#)?;
    let kinds: Vec<_> = kinds.captures_iter(&parser).map(|found| found[1].to_owned()).collect();
    assert!(kinds.len() >= 5, "{kinds:?}");
    for kind in kinds {
        assert!(template.contains(&kind), "no rule routes {kind}");
    }
    Ok(())
}

#[test]
fn the_template_passes_cfn_lint() -> Result<()> {
    output(tool("cfn-lint", "cfn-lint")?.args(["--template", TEMPLATE])).map(drop)
}
