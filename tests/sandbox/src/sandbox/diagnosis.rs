//! What a failed wait prints: enough to see the cause without running the test again.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use drover_api::{EC2NodeClass, NodeClaim, NodePool};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Sandbox;
use crate::process::{last_lines, read_log};

/// Of each section, so that 500 nodes do not bury the message.
const MOST_LINES: usize = 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

impl Sandbox {
    /// The state of the cluster and the account, and the end of the logs that matter most.
    pub async fn describe(&self) -> String {
        let mut refusals = BTreeMap::<_, usize>::new();
        for call in self.aws.calls("*") {
            if let Some(code) = call.error {
                *refusals.entry((call.action, code)).or_default() += 1;
            }
        }
        let log = |name| {
            last_lines(&self.cluster.folder.log(name), MOST_LINES)
                .lines()
                .map(String::from)
                .collect()
        };
        let claim_fields = [
            "/status/phase",
            "/status/instanceId",
            "/status/waitingOn/message",
            "/status/departure/reason",
        ];
        let sections: [(&str, Vec<String>); 9] = [
            ("instances", self.aws.instances().iter().map(|it| format!("{it:?}")).collect()),
            (
                "refused AWS calls",
                refusals
                    .iter()
                    .map(|((action, code), n)| format!("{action}: {code} x{n}"))
                    .collect(),
            ),
            ("classes", self.summaries::<EC2NodeClass>(&[]).await),
            ("pools", self.summaries::<NodePool>(&[]).await),
            ("claims", self.summaries::<NodeClaim>(&claim_fields).await),
            ("nodes", self.summaries::<Node>(&["/spec/taints"]).await),
            ("pods", self.summaries::<Pod>(&["/status/phase", "/spec/nodeName"]).await),
            ("console.log", log("console")),
            ("coordinator.log", log("coordinator")),
        ];
        let mut text = String::new();
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            text += &format!("{title} ({}):\n", lines.len());
            text.extend(lines.iter().take(MOST_LINES).map(|line| format!("  {line}\n")));
        }
        text
    }

    /// A line for each object: its name, some fields and its conditions.
    async fn summaries<K>(&self, fields: &[&str]) -> Vec<String>
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug,
    {
        let Ok(Ok(objects)) = tokio::time::timeout(LIST_TIMEOUT, self.cluster.list::<K>()).await
        else {
            return vec!["they cannot be listed".into()];
        };
        let summary = |object: &K| {
            let json = serde_json::to_value(object).unwrap_or_default();
            let deleting =
                object.meta().deletion_timestamp.as_ref().map(|_| "(deleting)".to_owned());
            let fields = fields.iter().filter_map(|field| json.pointer(field)).map(plain);
            let conditions =
                json["status"]["conditions"].as_array().into_iter().flatten().map(condition);
            let words: Vec<_> = [object.name_any()]
                .into_iter()
                .chain(deleting)
                .chain(fields)
                .chain(conditions)
                .collect();
            words.join(" ")
        };
        objects.iter().map(summary).collect()
    }

    /// Each line of drover's logs that reports a panic, or a right that the coordinator lacks.
    pub(super) fn alarms(&self) -> Vec<String> {
        const SIGNS: [&str; 3] =
            ["panicked at", "User \"system:serviceaccount:", "User \\\"system:serviceaccount:"];
        let agents =
            self.aws.instances().into_iter().map(|instance| self.nodes.agent_log(&instance.id));
        let mut alarms = Vec::new();
        for log in agents.chain([self.cluster.folder.log("coordinator")]) {
            let text = read_log(&log);
            let lines = text.lines().filter(|line| SIGNS.iter().any(|sign| line.contains(sign)));
            alarms.extend(lines.map(|line| format!("{}: {line}", log.display())));
        }
        alarms
    }
}

fn condition(condition: &Value) -> String {
    let (kind, status) = (plain(&condition["type"]), plain(&condition["status"]));
    match condition["message"].as_str() {
        Some(message) if status != "True" && !message.is_empty() => {
            format!("{kind}={status} ({message})")
        }
        _ => format!("{kind}={status}"),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
