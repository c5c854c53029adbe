//! The user's own checks, in node-problem-detector's plugin format. A file or a script that is
//! broken makes its conditions unknown, and stops nothing else.

mod file;
mod script;

use std::time::Duration;

use drover_protocol::report::Area;
use file::{PluginFile, Rule, RuleKind};
use futures::StreamExt;
use script::{Outcome, Script};

use crate::{
    config::Plugin,
    observation::{Blind, Declared, Observation, Sign},
    probe::Probe,
    reason::Action,
    root::Root,
};

pub(crate) struct Plugins {
    plugin: Plugin,
    root: Root,
    interval: Option<Duration>,
}

impl Plugins {
    pub(crate) fn new(plugin: &Plugin, root: Root) -> Self {
        Self { plugin: plugin.clone(), root, interval: None }
    }

    fn script(&self, file: &PluginFile, rule: &Rule) -> Script {
        Script {
            path: self.root.path(&rule.path),
            args: rule.args.clone().unwrap_or_default(),
            limit: rule.timeout.map_or(Duration::MAX, |limit| limit.0).min(file.settings.timeout.0),
            max_chars: file.settings.max_output_length,
        }
    }
}

impl Probe for Plugins {
    async fn look(&mut self) -> Observation {
        let file = match PluginFile::load(&self.root.path(&self.plugin.file)) {
            Ok(file) => file,
            Err(why) => {
                return Observation::cannot_probe(format!(
                    "cannot use {}: {why}",
                    self.plugin.file.display()
                ));
            }
        };
        self.interval = Some(file.settings.invoke_interval.0);
        let runs: Vec<_> = file.rules.iter().map(|rule| self.script(&file, rule).run()).collect();
        let outcomes =
            futures::stream::iter(runs).buffered(file.settings.concurrency.get()).collect().await;
        judge(&self.plugin, &file, outcomes)
    }

    async fn rest(&mut self, interval: Duration) {
        tokio::time::sleep(self.interval.unwrap_or(interval)).await;
    }
}

fn judge(plugin: &Plugin, file: &PluginFile, outcomes: Vec<Outcome>) -> Observation {
    let mut seen = Observation::default();
    for healthy in file.conditions.iter().flatten() {
        let (name, reason, message) =
            (healthy.name.0.clone(), healthy.reason.0.clone(), healthy.message.clone());
        seen.conditions.push(Declared { name, reason, message, unknown: None });
    }
    for (rule, outcome) in file.rules.iter().zip(outcomes) {
        let subject = format!("{} {} {}", plugin.file.display(), rule.condition, rule.reason.0);
        let sign = |action, said: &str| {
            let message = if said.is_empty() {
                format!("{} found a problem", rule.path)
            } else {
                said.to_owned()
            };
            Sign::custom(&rule.reason.0, Area::Plugins, action, &subject, message)
        };
        match (outcome, rule.kind) {
            (Outcome::Fine, _) => {}
            (Outcome::Problem(said) | Outcome::Unknown(said), RuleKind::Temporary) => {
                seen.happened.push(sign(Action::Event, &said))
            }
            (Outcome::Problem(said), RuleKind::Permanent) => {
                let sign = sign(plugin.action.unwrap_or(Action::Report), &said);
                seen.standing.push(Sign { condition: Some(rule.condition.clone()), ..sign });
            }
            (Outcome::Unknown(why), RuleKind::Permanent) => {
                let blind = Blind::new(Some(&subject), why);
                if let Some(declared) =
                    seen.conditions.iter_mut().find(|declared| declared.name == rule.condition)
                {
                    declared.unknown = Some(blind.why.clone());
                }
                seen.blind.push(blind);
            }
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tests::Rig;

    /// Each script is run as an argument to the shell, since a file that another thread has just
    /// written can refuse to execute.
    async fn look(rig: &Rig, kind: &str, script: &str, limit: &str) -> Observation {
        std::os::unix::fs::symlink("/bin/sh", rig.root().path("sh")).ok();
        let file = json!({
            "plugin": "custom",
            "source": "ours",
            "metricsReporting": true,
            "pluginConfig": {"timeout": "1m30s", "max_output_length": 12},
            "conditions": [{"type": "LicenceProblem", "reason": "LicenceIsValid", "message": "it is valid"}],
            "rules": [{"type": kind, "condition": "LicenceProblem", "reason": "LicenceExpired", "path": "./sh", "args": ["-c", script], "timeout": limit}],
        });
        rig.machine
            .write("plugin.json", format!("\u{feff}{file:#}").replace('\n', "\r\n"))
            .unwrap();
        Plugins::new(&Plugin { file: "/plugin.json".into(), action: None }, rig.root()).look().await
    }

    #[tokio::test]
    async fn exit_codes_mean_what_they_do_to_node_problem_detector() {
        let rig = Rig::new();
        let fine = look(&rig, "permanent", "echo ok", "60s").await;
        assert!(fine.standing.is_empty() && fine.blind.is_empty());
        assert_eq!(fine.conditions[0].reason, "LicenceIsValid");

        let problem =
            look(&rig, "permanent", "echo '  it ran out on Monday'; seq 100000; exit 1", "60s")
                .await;
        let sign = &problem.standing[0];
        assert_eq!(
            (sign.message.as_str(), sign.action, sign.condition.as_deref()),
            ("it ran out o", Action::Report, Some("LicenceProblem"))
        );

        let unknown = look(&rig, "permanent", "echo no tool; exit 2", "60s").await;
        assert!(
            unknown.standing.is_empty()
                && unknown.conditions[0]
                    .unknown
                    .as_ref()
                    .unwrap()
                    .ends_with("exited with 2: no tool")
        );

        let event = look(&rig, "temporary", "exit 1", "60s").await;
        assert!(event.standing.is_empty() && event.happened[0].action == Action::Event);
    }

    #[tokio::test]
    async fn a_script_past_its_limit_is_unknown_and_is_killed_with_its_children() {
        let rig = Rig::new();
        let marker = rig.root().path("marker").display().to_string();
        let seen =
            look(&rig, "permanent", &format!("sh -c 'sleep 600; :' {marker} & wait"), "200ms")
                .await;
        assert!(seen.blind[0].why.contains("did not finish in 200ms"));
        rig.until(|| rig.processes_naming("marker") == 0).await;
    }

    #[tokio::test]
    async fn a_broken_file_is_named_with_its_cause() {
        let rig = Rig::new();
        for (content, cause) in [
            (r#"{"plugin": "kmsg", "rules": []}"#.to_owned(), "expected `custom`"),
            ("{\n\"plugin\": custom".to_owned(), "line 2"),
            (r#"{"plugin": "custom", "rules": [{"type": "permanent", "condition": "X", "reason": "Y", "path": "p"}]}"#.to_owned(), "add that to"),
            (" ".repeat(300_000), "larger than 256 KiB"),
        ] {
            rig.machine.write("p.json", content).unwrap();
            let seen = Plugins::new(&Plugin { file: "/p.json".into(), action: None }, rig.root()).look().await;
            assert!(seen.blind[0].why.contains("/p.json") && seen.blind[0].why.contains(cause), "{seen:?}");
        }
    }
}
