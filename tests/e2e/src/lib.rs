//! What the end-to-end tests share: a limit on sandboxes, small manifests and common checks.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use drover_api::labels::tags;
use drover_api::{NodeClaim, NodePool};
use drover_sandbox::{CLUSTER, Instance, Sandbox, Settings};
pub use drover_sandbox::{NODE_CLASS, deployment};
use k8s_openapi::api::core::v1::Node;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A sandbox takes about a core while it starts and mostly waits after that. There may be only two.
static SLOTS: Semaphore = Semaphore::const_new(4);

/// A pool of the class "default" with 2-vCPU instances, either all spot or all on-demand. A pod
/// that asks for 1 CPU gets a node to itself. Only empty nodes are removed, and with no budget.
pub fn pool(name: &str, spot: bool) -> String {
    let capacity_type = if spot { "spot" } else { "on-demand" };
    format!(
        "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {{name: {name}}}
spec:
  disruption: {{consolidationPolicy: WhenEmpty, budgets: []}}
  template:
    spec:
      nodeClassRef: {{group: drover.dev, kind: EC2NodeClass, name: default}}
      requirements:
        - {{key: karpenter.sh/capacity-type, operator: In, values: [{capacity_type}]}}
        - {{key: node.kubernetes.io/instance-type, operator: In, values: [c5.large, m5.large, r5.large]}}
"
    )
}

/// A [`Sandbox`] that holds one of the suite's slots.
pub struct Rig {
    sandbox: Sandbox,
    _slot: SemaphorePermit<'static>,
}

/// Waits for a slot, and starts a sandbox in it. End the test with [`Rig::finish`].
pub async fn start(settings: Settings) -> Result<Rig> {
    let _slot = slot().await?;
    Ok(Rig { sandbox: Sandbox::start(settings).await?, _slot })
}

/// For a test that starts a control plane or moto by other means.
pub async fn slot() -> Result<SemaphorePermit<'static>> {
    Ok(SLOTS.acquire().await?)
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Rig {
    /// See [`Sandbox::finish`].
    pub fn finish(self) -> Result<()> {
        self.sandbox.finish()
    }

    /// Applies several manifests in order.
    pub async fn apply_all(&self, manifests: &[&str]) -> Result<()> {
        self.cluster.apply(&manifests.join("\n---\n")).await
    }

    /// Runs the command line, and returns its output. It fails with the command's own message.
    pub async fn drover(&self, arguments: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::from(self.command("drover")?);
        let output = command.args(arguments).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Waits until some claim waits on this, and returns its message.
    pub async fn wait_for_a_claim_to_wait_on(&self, reason: &str) -> Result<String> {
        let waits = async || {
            let claims = self.cluster.list::<NodeClaim>().await?;
            let all: Vec<_> =
                claims.iter().filter_map(|it| it.state().waiting_on.as_ref()).collect();
            let found = all.iter().find(|it| it.reason == reason).map(|it| it.message.clone());
            found.with_context(|| format!("they wait on {all:?}"))
        };
        self.wait_for(&format!("a claim to wait on {reason}"), waits).await
    }

    /// Waits until the pool has a class to fall back on if a roll fails.
    pub async fn wait_for_last_good(&self, pool: &str) -> Result<()> {
        let has_one = async || {
            let status = self.cluster.get::<NodePool>(pool).await?.status;
            status.and_then(|it| it.last_good).context("it has none")
        };
        self.wait_for("the pool's last good class", has_one).await.map(drop)
    }

    /// The live instances that are tagged as this cluster's.
    pub fn own_instances(&self) -> Vec<Instance> {
        let mut instances = self.aws.live_instances();
        instances.retain(|it| it.tags.get(tags::CLUSTER).is_some_and(|cluster| cluster == CLUSTER));
        instances
    }

    /// Waits until there are `count` instances, each with one claim and one Node, and no other
    /// claim or Node: nothing is leaked, and nothing is left half done.
    pub async fn wait_until_settled(&self, count: usize) -> Result<Vec<Instance>> {
        self.wait_for(&format!("{count} instances, each with one claim and one node"), async || {
            let (claims, nodes) =
                (self.cluster.list::<NodeClaim>().await?, self.cluster.list::<Node>().await?);
            let instances = self.own_instances();
            let counts = [instances.len(), claims.len(), nodes.len()];
            ensure!(counts == [count; 3], "the instances, claims and nodes number {counts:?}");
            for Instance { id, node_name, .. } in &instances {
                let records = |claim: &NodeClaim| {
                    let status = claim.state();
                    (status.instance_id.as_ref(), status.node_name.as_ref())
                        == (Some(id), Some(node_name))
                };
                ensure!(
                    claims.iter().any(|it| records(it) && it.is_initialized()),
                    "{id} has no initialized claim"
                );
            }
            Ok(instances)
        })
        .await
    }
}
