//! Dynamic resource allocation, with the real scheduler and a stand-in driver.

use anyhow::{Result, ensure};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::Settings;

const CLAIMS: &str = r#"
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors: [{cel: {expression: "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('20Gi'))"}}]
"#;

#[tokio::test]
async fn pods_that_claim_gpus_get_nodes_from_zero_and_are_rolled_and_removed() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let gpus = pool("default", false)
        .replace("c5.large, m5.large, r5.large", "m5.large, g4dn.xlarge, g5.xlarge");
    let trainer = deployment("trainer", 2, "1")
        + "      resourceClaims: [{name: gpu, resourceClaimTemplateName: large-gpu}]\n";
    sandbox.apply_all(&[CLAIMS, NODE_CLASS, &gpus, &trainer]).await?;
    sandbox.wait_for_pods("app=trainer", 2).await?;
    let first = sandbox.wait_until_settled(2).await?;

    let relabelled = gpus.replace("  template:\n", "  template:\n    metadata: {labels: {a: b}}\n");
    sandbox.cluster.apply(&(relabelled + "  rollout: {bakeTime: 1s}\n")).await?;
    for (replaced, _) in first.iter().enumerate() {
        let has_moved = async || {
            let live = sandbox.own_instances();
            ensure!(
                first.iter().filter(|old| live.iter().all(|it| it.id != old.id)).count() > replaced
            );
            Ok(())
        };
        sandbox.wait_for("a node to be replaced", has_moved).await?;
    }
    sandbox.wait_for_pods("app=trainer", 2).await?;
    let launched: Vec<_> = sandbox.aws.instances().into_iter().map(|it| it.instance_type).collect();
    assert_eq!(launched, ["g5.xlarge"; 4]);

    sandbox.cluster.scale("trainer", 1).await?;
    sandbox.wait_until_settled(1).await?;
    sandbox.finish()
}
