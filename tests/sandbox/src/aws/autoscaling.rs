//! Auto Scaling lifecycle hooks. There is one group, with one hook for each transition.

use serde_json::{Value, json};

use super::account::Account;
use super::notices::envelope;
use super::wire::{Params, Refusal, Reply, new_uuid};
use super::{Aws, Via};

pub const GROUP: &str = "workers";
pub const TERMINATE_HOOK: &str = "drover-drain";
pub const LAUNCH_HOOK: &str = "drover-launch";
pub(super) const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// A lifecycle action, waiting or completed.
#[derive(Clone, Debug)]
pub struct Hook {
    pub name: &'static str,
    pub heartbeats: u32,
    /// `CONTINUE` or `ABANDON`, once it has been completed.
    pub result: Option<String>,
    token: String,
}

impl Aws {
    /// Starts to scale the instance in. It is terminated when the hook is completed.
    pub fn lifecycle_hook(&self, id: &str, via: Via) -> anyhow::Result<()> {
        self.start_hook(id, TERMINATE_HOOK, via)
    }

    /// Holds the instance at the group's launch hook, which only the queue tells of.
    pub fn launch_hook(&self, id: &str) -> anyhow::Result<()> {
        self.start_hook(id, LAUNCH_HOOK, Via::Queue)
    }

    /// The instance's latest lifecycle action.
    pub fn hook(&self, id: &str) -> anyhow::Result<Hook> {
        self.instance(id)?.hook.ok_or_else(|| anyhow::anyhow!("{id} has had no lifecycle action"))
    }

    fn start_hook(&self, id: &str, name: &'static str, via: Via) -> anyhow::Result<()> {
        let (account, token) = (&mut *self.lock(), new_uuid());
        let (verb, transition, origin, destination) = match name {
            LAUNCH_HOOK => ("launch", "LAUNCHING", "EC2", "AutoScalingGroup"),
            _ => ("terminate", "TERMINATING", "AutoScalingGroup", "EC2"),
        };
        let instance = account.instance(id)?;
        instance.tags.insert(GROUP_TAG.into(), GROUP.into());
        instance.hook = Some(Hook { name, heartbeats: 0, result: None, token: token.clone() });
        if via.imds() {
            instance.metadata.insert("autoscaling/target-lifecycle-state", "Terminated".into());
        }
        let detail = json!({
            "LifecycleActionToken": token,
            "AutoScalingGroupName": GROUP,
            "LifecycleHookName": name,
            "EC2InstanceId": instance.id,
            "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}"),
            "Origin": origin,
            "Destination": destination,
        });
        let kind = format!("EC2 Instance-{verb} Lifecycle Action");
        account.notify(via, envelope("aws.autoscaling", &kind, detail));
        Ok(())
    }
}

pub(super) fn handle(account: &mut Account, action: &str, params: &Value) -> Reply {
    match action {
        "RecordLifecycleActionHeartbeat" => waiting(account, params)?.1.heartbeats += 1,
        "CompleteLifecycleAction" => {
            let result = params.required("LifecycleActionResult")?;
            let (id, hook) = waiting(account, params)?;
            hook.result = Some(result.to_owned());
            if hook.name == TERMINATE_HOOK || result == "ABANDON" {
                account.terminate(&id, "Client.UserInitiatedShutdown");
            }
        }
        "DescribeAutoScalingInstances" => return Ok(describe_members(account, params)),
        _ => return Err(Refusal::unknown_action(action)),
    }
    Ok(json!({}))
}

/// The action that a request names by its token, its instance or both.
fn waiting<'a>(
    account: &'a mut Account,
    params: &Value,
) -> Result<(String, &'a mut Hook), Refusal> {
    let (group, name) =
        (params.required("AutoScalingGroupName")?, params.required("LifecycleHookName")?);
    let (token, id) = (params["LifecycleActionToken"].as_str(), params["InstanceId"].as_str());
    let found = account.instances.iter_mut().find_map(|instance| {
        let hook =
            instance.hook.as_mut().filter(|hook| hook.result.is_none() && hook.name == name)?;
        let named = token.or(id).is_some()
            && token.is_none_or(|token| token == hook.token)
            && id.is_none_or(|id| id == instance.id);
        (named && group == GROUP).then(|| (instance.id.clone(), hook))
    });
    found.ok_or_else(|| Refusal::new("ValidationError", "No active Lifecycle Action found."))
}

fn describe_members(account: &Account, params: &Value) -> Value {
    let ids = params["InstanceIds"]["member"].texts();
    let members =
        account.instances.iter().filter(|it| it.is_live() && it.tags.contains_key(GROUP_TAG));
    let members = members.filter(|it| ids.is_empty() || ids.contains(&it.id.as_str())).map(|it| {
        let state =
            match it.hook.as_ref().filter(|hook| hook.result.is_none()).map(|hook| hook.name) {
                Some(LAUNCH_HOOK) => "Pending:Wait",
                Some(_) => "Terminating:Wait",
                None => "InService",
            };
        json!({
            "InstanceId": it.id,
            "AutoScalingGroupName": GROUP,
            "AvailabilityZone": it.zone,
            "LifecycleState": state,
            "HealthStatus": "HEALTHY",
            "ProtectedFromScaleIn": false,
        })
    });
    json!({"AutoScalingInstances": members.collect::<Value>()})
}
