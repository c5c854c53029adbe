//! Whether EC2's notices reach the queue.

use aws_sdk_eventbridge::types::RuleState;
use aws_sdk_sqs::types::QueueAttributeName;
use drover_cloud::doctor::Finding;
use serde_json::Value;

use super::{Findings, Installation, UPDATE_STACK};
use crate::{Cloud, Error};

/// The source and the detail type of each event that drover acts on.
const EVENTS: [(&str, &str); 5] = [
    ("aws.ec2", "EC2 Spot Instance Interruption Warning"),
    ("aws.ec2", "EC2 Instance Rebalance Recommendation"),
    ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"),
    ("aws.ec2", "EC2 Instance State-change Notification"),
    ("aws.health", "AWS Health Event"),
];

impl Cloud {
    pub(super) async fn check_queue(&self, it: &Installation) -> Findings {
        let set_it = "set the chart's queueUrl to the stack's output QueueUrl";
        let Some(url) = &it.agent.queue_url else {
            return Ok(vec![Finding::warning(
                "there is no queue, so only nodes with an agent hear of their interruptions",
                set_it,
            )]);
        };
        if url.contains("{instance_id}") {
            return Ok(vec![Finding::skipped("each node has a queue of its own")]);
        }
        let api = self.api();
        let request = api
            .sqs
            .get_queue_attributes()
            .queue_url(url)
            .attribute_names(QueueAttributeName::QueueArn)
            .attribute_names(QueueAttributeName::Policy);
        let mut attributes = match api.call("sqs:GetQueueAttributes", request.send()).await {
            Err(error)
                if error.code().is_some_and(|it| {
                    it.ends_with("NonExistentQueue") || it == "QueueDoesNotExist"
                }) =>
            {
                return Ok(vec![Finding::failed(format!("there is no queue {url}"), set_it)]);
            }
            reply => reply?.attributes.unwrap_or_default(),
        };
        let mut attribute = |name| attributes.remove(&name).unwrap_or_default();
        let (arn, policy) =
            (attribute(QueueAttributeName::QueueArn), attribute(QueueAttributeName::Policy));
        let patterns = self.patterns_for(&arn).await?;
        let is_routed = |(source, kind): &&(&str, &str)| {
            patterns
                .iter()
                .any(|it| matches(&it["source"], source) && matches(&it["detail-type"], kind))
        };
        let missing: Vec<_> = EVENTS.iter().filter(|it| !is_routed(it)).map(|it| it.1).collect();
        Ok(vec![if !missing.is_empty() {
            Finding::failed(
                format!(
                    "no enabled EventBridge rule sends the queue these events: {}",
                    missing.join(", ")
                ),
                format!("enable the rule, or {UPDATE_STACK}"),
            )
        } else if !policy.contains("events.amazonaws.com") {
            Finding::failed(
                "the queue's policy does not name EventBridge",
                "allow sqs:SendMessage to the service events.amazonaws.com in it",
            )
        } else {
            Finding::passed("enabled rules send it every kind of notice")
        }])
    }

    /// Of the enabled rules that have the queue as a target.
    async fn patterns_for(&self, arn: &str) -> Result<Vec<Value>, Error> {
        let (api, mut patterns) = (self.api(), Vec::new());
        let send = |token| {
            api.events.list_rule_names_by_target().target_arn(arn).set_next_token(token).send()
        };
        for name in api
            .list("events:ListRuleNamesByTarget", send, |page| (page.rule_names, page.next_token))
            .await?
        {
            let rule = api
                .call("events:DescribeRule", api.events.describe_rule().name(name).send())
                .await?;
            let pattern = rule.event_pattern.filter(|_| rule.state != Some(RuleState::Disabled));
            patterns.extend(pattern.and_then(|it| serde_json::from_str::<Value>(&it).ok()));
        }
        Ok(patterns)
    }
}

/// A field that a pattern leaves out matches anything. An operator, such as `prefix`, is taken to.
fn matches(field: &Value, value: &str) -> bool {
    field.as_array().is_none_or(|all| all.iter().any(|it| it == value || it.is_object()))
}
