//! Capacity that is set aside ahead of need: warm pools and capacity reservations.

use anyhow::{Result, ensure};
use drover_api::{CapacityType, NodePool, labels};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{ALWAYS, Instance, Settings, State, Tags, ZONES, has_condition};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

/// Waits until the pool reports `count` warm instances, and EC2 has those and `nodes` others.
async fn wait_for_warm(sandbox: &Rig, count: usize, nodes: usize) -> Result<Vec<Instance>> {
    let full = async || {
        has_condition(&sandbox.cluster.get::<NodePool>("default").await?, "WarmPoolReady", "True")?;
        let (stopped, others): (Vec<_>, Vec<_>) =
            sandbox.own_instances().into_iter().partition(|it| it.state == State::Stopped);
        ensure!(
            (stopped.len(), others.len()) == (count, nodes),
            "stopped {stopped:?}, others {others:?}"
        );
        ensure!(sandbox.cluster.list::<Node>().await?.len() == nodes, "a warm instance has a Node");
        Ok(stopped)
    };
    sandbox.wait_for(&format!("{count} warm instances beside {nodes} nodes"), full).await
}

#[tokio::test]
async fn a_warm_instance_is_replaced_on_drift_started_first_refilled_and_removed() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let warm_pool = pool("default", false) + "  warmPool: {minSize: 1}\n";
    sandbox.apply_all(&[NODE_CLASS, &warm_pool]).await?;
    let outdated = wait_for_warm(&sandbox, 1, 0).await?.remove(0);

    sandbox.aws.release_images("v20270101", Timestamp::now());
    sandbox.cluster.apply(&NODE_CLASS.replace("@latest", "@v20270101")).await?;
    let replaced = async || {
        ensure!(!sandbox.aws.instance(&outdated.id)?.is_live(), "the old one is still there");
        Ok(())
    };
    sandbox.wait_for("the warm instance with the old image to go", replaced).await?;
    let warm = wait_for_warm(&sandbox, 1, 0).await?.remove(0);
    assert_ne!(warm.image_id, outdated.image_id);
    let late_notice_of_its_stop = serde_json::json!({
        "version": "0",
        "source": "aws.ec2",
        "detail-type": "EC2 Instance State-change Notification",
        "time": format!("{:.0}", Timestamp::now()),
        "detail": {"instance-id": warm.id, "state": "stopping"},
    });

    // The start is held up, and the coordinator that gave the instance away dies.
    sandbox.aws.fail_calls("StartInstances", "InternalError", ALWAYS);
    sandbox.cluster.apply(&deployment("web", 2, "1")).await?;
    let tried = async || {
        ensure!(!sandbox.aws.calls("StartInstances").is_empty(), "no call yet");
        Ok(())
    };
    sandbox.wait_for("a start to be tried", tried).await?;
    sandbox.kill_coordinator();
    sandbox.aws.clear_faults();
    sandbox.start_coordinator().await?;
    let pods = sandbox.wait_for_pods("app=web", 2).await?;
    assert!(pods.iter().any(|pod| sandbox.instance_of(pod).is_ok_and(|it| it.id == warm.id)));
    sandbox.aws.send_message(&late_notice_of_its_stop.to_string());
    let taken = async || {
        ensure!(sandbox.aws.queue_length() == 0, "it is still on the queue");
        Ok(())
    };
    sandbox.wait_for("the late notice to be taken", taken).await?;
    wait_for_warm(&sandbox, 1, 2).await?;
    assert_eq!(sandbox.aws.instances().len(), 4, "one outdated, one warm, one cold and one refill");

    sandbox.cluster.apply(&pool("default", false)).await?;
    sandbox.wait_until_settled(2).await?;
    assert_eq!(sandbox.aws.instance(&warm.id)?.tags[labels::tags::WARM], "used");
    let node = sandbox.cluster.node(&warm.node_name).await?;
    assert_ne!(node.spec.unwrap_or_default().unschedulable, Some(true));
    sandbox.finish()
}

#[tokio::test]
async fn a_warm_instance_that_will_not_start_gives_way_to_a_cold_launch() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox
        .apply_all(&[NODE_CLASS, &(pool("default", false) + "  warmPool: {maxSize: 1}\n")])
        .await?;
    let warm = wait_for_warm(&sandbox, 1, 0).await?.remove(0);
    sandbox.aws.fail_calls("StartInstances", "InsufficientInstanceCapacity", ALWAYS);
    sandbox.cluster.apply(&deployment("web", 1, "1")).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    assert_ne!(sandbox.wait_until_settled(1).await?[0].id, warm.id);
    assert!(!sandbox.aws.calls("StartInstances").is_empty());
    sandbox.finish()
}

#[tokio::test]
async fn a_reservation_is_filled_before_anything_else_is_bought() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let id = sandbox.aws.add_reservation("r5.large", ZONES[1], 2, Tags::new());
    let class = format!("{NODE_CLASS}  capacityReservationSelectorTerms: [{{id: {id}}}]\n");
    let either = pool("default", false).replace("[on-demand]", "[reserved, on-demand]");
    sandbox.apply_all(&[&class, &either, &deployment("web", 3, "1")]).await?;
    sandbox.wait_for_pods("app=web", 3).await?;
    let mut kinds = Vec::new();
    for instance in sandbox.wait_until_settled(3).await? {
        let found =
            sandbox.cluster.node(&instance.node_name).await?.metadata.labels.unwrap_or_default();
        assert_eq!(found.get(labels::CAPACITY_RESERVATION_ID), instance.reservation_id.as_ref());
        kinds.push(found[labels::CAPACITY_TYPE].clone());
    }
    kinds.sort();
    assert_eq!(
        kinds,
        [CapacityType::OnDemand, CapacityType::Reserved, CapacityType::Reserved]
            .map(CapacityType::as_str)
    );
    sandbox.finish()
}
