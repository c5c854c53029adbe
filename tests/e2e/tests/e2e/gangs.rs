//! ProvisioningRequests, CapacityBuffers and zonal shifts.

use anyhow::{Context, Result, ensure};
use drover_api::autoscaling::{CapacityBuffer, ProvisioningRequest};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{GpuDefect, Offerings, ZONES};
use drover_sandbox::{Settings, has_condition};

const TEMPLATE: &str = "
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template: {spec: {containers: [{name: main, image: example.invalid/app, resources: {requests: {cpu: '1'}}}]}}
";

const REQUEST: &str = "
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: job}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 3}]
  parameters: {topologyKey: topology.kubernetes.io/zone}
";

async fn wait_until_provisioned(sandbox: &Rig, status: &str, words: &str) -> Result<()> {
    let says = async || {
        let request =
            sandbox.cluster.list::<ProvisioningRequest>().await?.pop().context("no request")?;
        let message = has_condition(&request, "Provisioned", status)?;
        ensure!(message.contains(words), "{message}");
        Ok(())
    };
    sandbox.wait_for(&format!("Provisioned to be {status}"), says).await
}

#[tokio::test]
async fn a_request_gets_all_its_nodes_in_the_one_zone_that_has_them_through_a_crash() -> Result<()>
{
    let sandbox = drover_e2e::start(Settings::default()).await?;
    for zone in &ZONES[..2] {
        sandbox
            .aws
            .limit_capacity(Offerings { zone: Some((*zone).into()), ..Offerings::default() }, 2);
    }
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), TEMPLATE, REQUEST]).await?;
    let is_launched = async || sandbox.own_instances().pop().context("no instance yet");
    sandbox.wait_for("a launch", is_launched).await?;
    sandbox.kill_coordinator();
    sandbox.start_coordinator().await?;
    wait_until_provisioned(&sandbox, "True", "every pod has room").await?;
    sandbox.wait_until_settled(3).await?;

    let consumes = "annotations: {autoscaling.x-k8s.io/consume-provisioning-request: job}, labels:";
    sandbox
        .cluster
        .apply(&deployment("job", 3, "1").replace("{labels:", &format!("{{{consumes}")))
        .await?;
    sandbox.wait_for_pods("app=job", 3).await?;
    let zones: Vec<_> = sandbox.aws.instances().into_iter().map(|it| it.zone).collect();
    assert_eq!(zones, [ZONES[2]; 3]);
    sandbox.finish()
}

#[tokio::test]
async fn a_request_that_ec2_cannot_fill_launches_nothing_and_says_why() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.limit_capacity(Offerings::default(), 2);
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), TEMPLATE, REQUEST]).await?;
    wait_until_provisioned(&sandbox, "False", "UnfulfillableCapacity").await?;
    assert!(sandbox.aws.instances().is_empty());
    sandbox.finish()
}

#[tokio::test]
async fn a_buffer_gets_its_room_outside_a_shifted_zone() -> Result<()> {
    const BUFFER: &str = "
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: spare}
spec: {podTemplateRef: {name: worker}, replicas: 3}
";
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), TEMPLATE]).await?;
    sandbox.aws.shift_away_from(ZONES[0]);
    let is_seen = async || {
        ensure!(sandbox.coordinator_get("/metrics").await?.contains("scope=\"zonal_shift\"} 1"));
        Ok(())
    };
    sandbox.wait_for("the shift to be seen", is_seen).await?;
    sandbox.cluster.apply(BUFFER).await?;
    let has_room = async || {
        let buffer = sandbox.cluster.list::<CapacityBuffer>().await?.pop().context("no buffer")?;
        has_condition(&buffer, "Provisioning", "True")
    };
    sandbox.wait_for("the buffer to have room", has_room).await?;
    assert!(sandbox.wait_until_settled(3).await?.iter().all(|it| it.zone != ZONES[0]));
    sandbox.cluster.delete(BUFFER).await?;
    sandbox.wait_until_settled(0).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_node_that_fails_its_hardware_check_is_replaced_before_the_request_is_told() -> Result<()>
{
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.break_next_gpu_instance(GpuDefect::Missing);
    let gpus =
        pool("default", false).replace("c5.large, m5.large, r5.large", "g4dn.xlarge, g5.xlarge");
    let template = TEMPLATE.replace("requests: {cpu: '1'}", "limits: {nvidia.com/gpu: 1}");
    sandbox.apply_all(&[NODE_CLASS, &gpus, &template, REQUEST]).await?;
    wait_until_provisioned(&sandbox, "True", "every pod has room").await?;
    let claims = sandbox.cluster.list::<drover_api::NodeClaim>().await?;
    let open: Vec<_> =
        claims.iter().filter(|it| it.is_initialized()).map(|it| &it.state().zone).collect();
    assert_eq!((&open[..], sandbox.aws.instances().len()), (&[open[0]; 3][..], 4));
    sandbox.finish()
}
