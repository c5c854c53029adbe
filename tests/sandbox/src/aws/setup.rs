//! What an account is set up with before drover runs: the spot role, the default disk key, the
//! queue's rules and the quotas. Each is in order until a [`Mistake`] is made.

use drover_api::CapacityType;
use serde_json::{Value, json};

use super::account::Account;
use super::sqs::QUEUE;
use super::wire::{Params, Refusal, Reply, date};
use super::{ACCOUNT, Aws, REGION};

const SPOT_ROLE: &str = "AWSServiceRoleForEC2Spot";
const AWS_KEY: &str = "alias/aws/ebs";
const OWN_KEY: &str = "11111111-2222-3333-4444-555555555555";
/// More than any sandbox runs.
const USUAL_VCPUS: u32 = 100_000;
/// By name: the source, and the detail types.
const RULES: [(&str, &str, &[&str]); 3] = [
    (
        "warnings",
        "aws.ec2",
        &[
            "EC2 Spot Instance Interruption Warning",
            "EC2 Instance Rebalance Recommendation",
            "EC2 Capacity Reservation Instance Interruption Warning",
        ],
    ),
    ("states", "aws.ec2", &["EC2 Instance State-change Notification"]),
    ("health", "aws.health", &["AWS Health Event"]),
];

/// It changes what the API describes. Nodes still launch and join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Mistake {
    NoAccessEntry,
    /// The cluster's security group admits only TCP from its members.
    AgentsPortClosed,
    /// It admits only UDP.
    ApiServerClosed,
    NoSpotRole,
    /// Volumes are encrypted by default, with a key of the account's that is disabled.
    DiskKeyDisabled,
    /// The rule for spot notices is disabled.
    RuleDisabled,
    NoQueuePolicy,
}

impl Aws {
    /// Lasts until the faults are cleared.
    pub fn misconfigure(&self, mistake: Mistake) {
        self.lock().faults.mistakes.insert(mistake);
    }
}

impl Account {
    pub(super) fn has(&self, mistake: Mistake) -> bool {
        self.faults.mistakes.contains(&mistake)
    }
}

fn queue_arn(name: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")
}

/// `None` for a call that is about something else.
pub(super) fn handle(
    account: &Account,
    service: &str,
    action: &str,
    params: &Value,
) -> Option<Reply> {
    let has_own_key = account.has(Mistake::DiskKeyDisabled);
    Some(match (service, action) {
        ("ec2", "GetEbsEncryptionByDefault") => Ok(json!({"ebsEncryptionByDefault": has_own_key})),
        ("ec2", "GetEbsDefaultKmsKeyId") => {
            Ok(json!({"kmsKeyId": if has_own_key { OWN_KEY } else { AWS_KEY }}))
        }
        ("kms", "DescribeKey") if has_own_key && params["KeyId"] == OWN_KEY => {
            Ok(json!({"KeyMetadata": {"KeyId": OWN_KEY, "KeyState": "Disabled"}}))
        }
        ("kms", "DescribeKey") => Err(Refusal::new("NotFoundException", "The key does not exist.")),
        ("iam", "GetRole")
            if params["RoleName"] == SPOT_ROLE && !account.has(Mistake::NoSpotRole) =>
        {
            let path = "/aws-service-role/spot.amazonaws.com/";
            Ok(
                json!({"Role": {"RoleName": SPOT_ROLE, "RoleId": "AROASPOT", "Path": path, "Arn": format!("arn:aws:iam::{ACCOUNT}:role{path}{SPOT_ROLE}"), "CreateDate": date(jiff::Timestamp::now())}}),
            )
        }
        ("iam", "GetRole") => Err(Refusal::new("NoSuchEntity", "The role cannot be found.")),
        ("sqs", "GetQueueAttributes") => queue_attributes(account, params),
        ("events", "ListRuleNamesByTarget") => {
            let rules = RULES.iter().filter(|_| params["TargetArn"] == queue_arn(QUEUE));
            Ok(json!({"RuleNames": rules.map(|it| it.0).collect::<Value>()}))
        }
        ("events", "DescribeRule") => describe_rule(account, params["Name"].text()),
        ("servicequotas", "GetServiceQuota") => quota(account, params["QuotaCode"].text()),
        _ => return None,
    })
}

fn queue_attributes(account: &Account, params: &Value) -> Reply {
    let name = params.required("QueueUrl")?.rsplit('/').next().unwrap_or_default();
    if !account.queues.contains_key(name) {
        return Err(Refusal::new("QueueDoesNotExist", "The specified queue does not exist."));
    }
    let mut attributes = json!({"QueueArn": queue_arn(name)});
    if !account.has(Mistake::NoQueuePolicy) {
        let statement = json!({"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": queue_arn(name)});
        attributes["Policy"] = json!({"Statement": [statement]}).to_string().into();
    }
    Ok(json!({"Attributes": attributes}))
}

fn describe_rule(account: &Account, name: &str) -> Reply {
    let rule = RULES.iter().find(|it| it.0 == name);
    let (_, source, kinds) =
        rule.ok_or_else(|| Refusal::new("ResourceNotFoundException", "The rule does not exist."))?;
    let is_off = name == "warnings" && account.has(Mistake::RuleDisabled);
    Ok(
        json!({"Name": name, "State": if is_off { "DISABLED" } else { "ENABLED" }, "EventPattern": json!({"source": [source], "detail-type": kinds}).to_string()}),
    )
}

/// Only the standard families have a quota here.
fn quota(account: &Account, code: &str) -> Reply {
    let capacity_type = match code {
        "L-1216C47A" => CapacityType::OnDemand,
        "L-34B43A08" => CapacityType::Spot,
        _ => {
            return Err(Refusal::new("NoSuchResourceException", "The quota has no applied value."));
        }
    };
    let vcpus = account.faults.vcpu_quotas.get(&capacity_type).unwrap_or(&USUAL_VCPUS);
    Ok(json!({"Quota": {"QuotaCode": code, "Value": f64::from(*vcpus)}}))
}
