//! One pass over a node's pods: carries out the plan, and reports what is left.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};

use crate::{
    BlockedBy, DrainError, Drainer, PodRef, Policy, call,
    plan::{Step, Task, plan},
};

/// Empties a full node in a few round trips without flooding the API server.
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Pods that this pass evicted.
    pub evicted: Vec<PodRef>,
    /// Pods that this pass deleted, because they could not be evicted.
    pub deleted: Vec<PodRef>,
    /// Every pod that is still there, those above included, the most stubborn first.
    pub remaining: Vec<(PodRef, BlockedBy)>,
}

impl Progress {
    pub fn is_drained(&self) -> bool {
        self.remaining.is_empty()
    }

    /// What the drain waits for, in one sentence.
    pub fn waiting_on(&self) -> Option<String> {
        let (pod, hold) = self.remaining.first()?;
        Some(match self.remaining.len() {
            1 => format!("pod {pod} {hold}"),
            count => format!("{count} pods are left; {pod} {hold}"),
        })
    }
}

enum Outcome {
    Evicted,
    Deleted,
    Gone,
    Held(BlockedBy),
}

impl Drainer {
    /// Lists the node's pods afresh and evicts those that can go. Waits for none of them.
    /// DaemonSet, static and finished pods stay, and do not count.
    pub async fn pass(
        &self,
        node: &str,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Progress, DrainError> {
        let pods = self.pods_on(node, ListParams::default()).await?;
        Ok(self.carry_out_all(plan(&pods, policy, now)).await)
    }

    /// As [`Self::pass`], over the API server's cached list, which spares it a scan of every pod in
    /// etcd. The list may be a moment old, so it is no proof that the node is empty.
    pub async fn pass_cached(
        &self,
        node: &str,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Progress, DrainError> {
        let pods = self.pods_on(node, ListParams::default().match_any()).await?;
        Ok(self.carry_out_all(plan(&pods, policy, now)).await)
    }

    /// As [`Self::pass`], for the pods that `choose` leaves in the fresh list.
    pub async fn partial_pass(
        &self,
        node: &str,
        choose: impl FnOnce(&mut Vec<Pod>),
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Progress, DrainError> {
        let mut pods = self.pods_on(node, ListParams::default()).await?;
        choose(&mut pods);
        Ok(self.carry_out_all(plan(&pods, policy, now)).await)
    }

    async fn pods_on(&self, node: &str, list: ListParams) -> Result<Vec<Pod>, DrainError> {
        let on_node = list.fields(&format!("spec.nodeName={node}"));
        let pods = Api::<Pod>::all(self.client.clone());
        Ok(call(format!("list the pods of node {node}"), pods.list(&on_node)).await?.items)
    }

    async fn carry_out_all(&self, tasks: Vec<Task>) -> Progress {
        let mut progress = Progress::default();
        for tier in tasks.chunk_by(|a, b| a.priority == b.priority) {
            let requests: Vec<_> = tier.iter().map(|task| self.carry_out(task)).collect();
            let outcomes: Vec<_> =
                stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
            for (pod, outcome) in outcomes {
                let hold = match outcome {
                    Outcome::Gone => continue,
                    Outcome::Held(hold) => hold,
                    Outcome::Evicted => {
                        progress.evicted.push(pod.clone());
                        BlockedBy::Terminating
                    }
                    Outcome::Deleted => {
                        progress.deleted.push(pod.clone());
                        BlockedBy::Terminating
                    }
                };
                progress.remaining.push((pod, hold));
            }
        }
        progress.remaining.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
        progress
    }

    async fn carry_out(&self, task: &Task) -> (PodRef, Outcome) {
        let outcome = match &task.step {
            Step::Wait(hold) => Outcome::Held(hold.clone()),
            Step::ShortenGrace { grace } => {
                self.delete(task, Some(*grace), Outcome::Held(BlockedBy::Terminating)).await
            }
            Step::Evict { grace, or_delete } => match self.evict(task, *grace).await {
                Outcome::Held(_) if *or_delete => self.delete(task, *grace, Outcome::Deleted).await,
                outcome => outcome,
            },
        };
        (task.pod.clone(), outcome)
    }

    async fn evict(&self, task: &Task, grace: Option<u32>) -> Outcome {
        let params =
            EvictParams { delete_options: Some(options(task, grace)), ..Default::default() };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &task.pod.namespace);
        let reply = call(format!("evict {}", task.pod), pods.evict(&task.pod.name, &params)).await;
        reply.map_or_else(|error| refusal(&error), |_| Outcome::Evicted)
    }

    async fn delete(&self, task: &Task, grace: Option<u32>, success: Outcome) -> Outcome {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &task.pod.namespace);
        let reply = call(
            format!("delete {}", task.pod),
            pods.delete(&task.pod.name, &options(task, grace)),
        )
        .await;
        reply.map_or_else(|error| refusal(&error), |_| success)
    }
}

fn options(task: &Task, grace: Option<u32>) -> DeleteParams {
    DeleteParams {
        grace_period_seconds: grace,
        // A StatefulSet gives the successor the same name, maybe on another node.
        preconditions: Some(Preconditions { uid: task.uid.clone(), resource_version: None }),
        ..Default::default()
    }
}

/// A 409 counts as a refusal: it may mean a contended budget, and the next list tells.
fn refusal(error: &DrainError) -> Outcome {
    let Some(status) = error.answer() else {
        let cause = std::error::Error::source(error).map(ToString::to_string);
        return Outcome::Held(BlockedBy::Refused(cause.unwrap_or_else(|| error.to_string())));
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match causes.find(|cause| cause.reason == "DisruptionBudget") {
        Some(cause) => Outcome::Held(BlockedBy::Budget(cause.message.clone())),
        None if status.code == 404 => Outcome::Gone,
        None => Outcome::Held(BlockedBy::Refused(status.message.clone())),
    }
}

#[cfg(test)]
mod tests;
