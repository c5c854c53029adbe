//! Heartbeats and completes the Auto Scaling lifecycle hooks that the state holds.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::error::ProvideErrorMetadata;
use drover_protocol::{LifecycleHook, NoticeKind, error_chain};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, timeout};

use crate::clients::events::Severity;
use crate::context::Agent;
use crate::state::{HeldHook, HookStep};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
/// Short enough to try again within a hook's shortest timeout.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

enum Failure {
    /// Auto Scaling knows of no such action.
    Gone,
    Other(String),
}

impl Agent {
    pub(crate) async fn tend_hooks(&self) {
        let mut changes = self.journal.changes();
        // When each call, by hook and by whether it completes, may next be made.
        let mut due: HashMap<(String, bool), Instant> = HashMap::new();
        loop {
            let unheld = self.journal.read(|state| state.unheld_hooks(&self.config));
            let mut pause = self.journal.pace(TICK);
            if !unheld.is_empty()
                && let Err(error) = self.hold_configured_hooks(unheld).await
            {
                tracing::warn!(
                    "cannot find this instance's Auto Scaling group: {}",
                    error_chain(&*error)
                );
                pause = RETRY;
            }
            let steps = self.journal.read(|state| state.hook_steps(&self.config, Timestamp::now()));
            if steps.is_empty() {
                due.clear();
            }
            for (held, step) in steps {
                let complete = match step {
                    HookStep::Heartbeat => false,
                    HookStep::Complete => true,
                    HookStep::AwaitReady => self.node_is_ready().await,
                    HookStep::Drop => {
                        tracing::warn!(
                            "the node is not Ready, so the hook {} is left to time out",
                            held.hook.name
                        );
                        self.journal.update(|state| state.finish_hook(&held));
                        continue;
                    }
                };
                let next =
                    due.entry((held.hook.name.clone(), complete)).or_insert_with(Instant::now);
                if *next <= Instant::now() {
                    *next = Instant::now() + self.tend(&held, complete).await;
                }
            }
            let _either = timeout(pause, changes.changed()).await;
        }
    }

    /// The metadata service tells of a termination, but not of its group or hooks.
    async fn hold_configured_hooks(&self, names: Vec<String>) -> Result<()> {
        let request = Client::new(&self.sdk).describe_auto_scaling_instances();
        let reply =
            timeout(CALL_TIMEOUT, request.instance_ids(self.identity.instance_id.as_str()).send())
                .await??;
        let group = reply
            .auto_scaling_instances()
            .first()
            .and_then(|instance| instance.auto_scaling_group_name());
        let group = group.context("it is in none")?;
        for name in names {
            let hook =
                LifecycleHook { group: group.to_owned(), name, token: None, to_warm_pool: false };
            self.journal
                .update(|state| state.hold_hook(NoticeKind::AsgTerminate, hook, Timestamp::now()));
        }
        Ok(())
    }

    /// Makes one call, and says how long to wait before the next.
    async fn tend(&self, held: &HeldHook, complete: bool) -> Duration {
        let name = &held.hook.name;
        let outcome = timeout(CALL_TIMEOUT, self.call(&held.hook, complete)).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Failure::Other("Auto Scaling did not answer".into())));
        self.metrics
            .action(if complete { "hook-completion" } else { "hook-heartbeat" }, outcome.is_ok());
        // The metadata service shows a termination before its hook begins, while load balancers
        // still deregister the instance.
        let young = Timestamp::now().duration_since(held.seen) < self.config.lifecycle.timeout.0;
        match outcome {
            Ok(()) if !complete => {
                return self.config.lifecycle.heartbeat_interval.0.unsigned_abs();
            }
            Ok(()) => self.node.announce(
                Severity::Normal,
                "LifecycleHookCompleted",
                format!("completed the lifecycle hook {name}"),
            ),
            Err(Failure::Gone) if held.hook.token.is_none() && young => return RETRY,
            Err(Failure::Gone) => tracing::info!("the lifecycle hook {name} is no longer waiting"),
            Err(Failure::Other(error)) => {
                tracing::warn!(
                    "cannot tend the lifecycle hook {name}: {error}; this role needs \
                     autoscaling:RecordLifecycleActionHeartbeat and autoscaling:CompleteLifecycleAction"
                );
                return RETRY;
            }
        }
        self.journal.update(|state| state.finish_hook(held));
        Duration::ZERO
    }

    /// Names the instance and not the token, so that a relayed token can never act on another.
    async fn call(&self, hook: &LifecycleHook, complete: bool) -> Result<(), Failure> {
        let (client, instance) = (Client::new(&self.sdk), self.identity.instance_id.as_str());
        if complete {
            let request = client.complete_lifecycle_action().lifecycle_action_result("CONTINUE");
            let request =
                request.auto_scaling_group_name(&hook.group).lifecycle_hook_name(&hook.name);
            request.instance_id(instance).send().await.map(drop).map_err(failure)
        } else {
            let request = client.record_lifecycle_action_heartbeat();
            let request =
                request.auto_scaling_group_name(&hook.group).lifecycle_hook_name(&hook.name);
            request.instance_id(instance).send().await.map(drop).map_err(failure)
        }
    }

    async fn node_is_ready(&self) -> bool {
        let Some(access) = self.node.current() else {
            return false;
        };
        let nodes = kube::Api::<Node>::all(access.drainer.client().clone());
        let Ok(Ok(node)) = timeout(CALL_TIMEOUT, nodes.get(&access.name)).await else {
            return false;
        };
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }
}

fn failure(error: impl ProvideErrorMetadata + std::error::Error + 'static) -> Failure {
    match error.code() {
        Some("ValidationError") => Failure::Gone,
        _ => Failure::Other(error_chain(&error)),
    }
}
