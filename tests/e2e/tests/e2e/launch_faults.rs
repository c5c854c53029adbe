//! EC2 fails in each of its ways, and drover recovers with nothing leaked.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::{CapacityType, EC2NodeClass, NodePool};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{ALWAYS, Instance, Offerings, Settings, ZONES, has_condition};
use serde_json::json;

/// Scales "web", whose pods need a node each, and returns the new instances. Fails if more were
/// ever launched than there are pods.
async fn grow(sandbox: &Rig, by: usize) -> Result<Vec<Instance>> {
    let before = sandbox.aws.instances().len();
    sandbox.cluster.apply(&deployment("web", (before + by) as u32, "1")).await?;
    sandbox.wait_for_pods("app=web", before + by).await?;
    sandbox.wait_until_settled(before + by).await?;
    let instances = sandbox.aws.instances();
    ensure!(instances.len() == before + by, "launches were wasted: {instances:#?}");
    Ok(instances[before..].to_vec())
}

async fn wait_for_launch_failure(sandbox: &Rig, pool: &str, cause: &str) -> Result<()> {
    let shown = async || {
        let message = has_condition(
            &sandbox.cluster.get::<NodePool>(pool).await?,
            "LaunchesSucceeding",
            "False",
        )?;
        ensure!(message.contains(cause), "{message}");
        Ok(())
    };
    sandbox.wait_for(&format!("the pool {pool} to show {cause}"), shown).await
}

fn of_type(name: &str) -> Offerings {
    Offerings { instance_type: Some(name.into()), ..Offerings::default() }
}

#[tokio::test]
async fn a_shortage_moves_a_launch_to_another_type_zone_or_capacity_type() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let either = pool("default", true).replace("[spot]", "[spot, on-demand]");
    sandbox.apply_all(&[NODE_CLASS, &either]).await?;
    let favourite = grow(&sandbox, 1).await?.remove(0);
    assert_eq!(favourite.capacity_type, CapacityType::Spot);

    sandbox.aws.limit_capacity(of_type(&favourite.instance_type), 0);
    let other = grow(&sandbox, 1).await?.remove(0);
    assert!(
        other.instance_type != favourite.instance_type && other.capacity_type == CapacityType::Spot,
        "{other:?}"
    );

    // A partial fill: spot has room for one more of the three.
    sandbox.aws.limit_capacity(
        Offerings { capacity_type: Some(CapacityType::Spot), ..Offerings::default() },
        1,
    );
    let mixed = grow(&sandbox, 3).await?;
    assert_eq!(
        mixed.iter().filter(|it| it.capacity_type == CapacityType::Spot).count(),
        1,
        "{mixed:?}"
    );

    sandbox.aws.fill_subnet(ZONES[0]);
    sandbox.aws.fill_subnet(ZONES[1]);
    assert!(grow(&sandbox, 2).await?.iter().all(|it| it.zone == ZONES[2]));
    sandbox.finish()
}

/// aws/karpenter-provider-aws#8885
#[tokio::test]
async fn a_spot_quota_sends_the_rest_to_the_next_pool_at_once() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.set_quota(CapacityType::Spot, 5 * 2);
    let (spot, on_demand) =
        (pool("spot", true) + "  weight: 100\n", pool("on-demand", false) + "  weight: 10\n");
    sandbox.apply_all(&[NODE_CLASS, &spot, &on_demand]).await?;
    let instances = grow(&sandbox, 10).await?;
    assert_eq!(
        instances.iter().filter(|it| it.capacity_type == CapacityType::Spot).count(),
        5,
        "{instances:#?}"
    );

    // Once the quota has been met, spot is set aside as a whole rather than an offering at a time.
    let fleets = || sandbox.aws.calls("CreateFleet").len();
    let before = fleets();
    assert_eq!(grow(&sandbox, 1).await?[0].capacity_type, CapacityType::OnDemand);
    assert_eq!(fleets(), before + 1);
    sandbox.finish()
}

#[tokio::test]
async fn throttling_server_errors_a_lost_template_and_late_consistency_are_ridden_out() -> Result<()>
{
    let sandbox = drover_e2e::start(Settings { coordinator: false, ..Settings::default() }).await?;
    let aws = &sandbox.aws;
    aws.fail_calls("GetProducts", "AccessDeniedException", ALWAYS);
    for action in ["DescribeSubnets", "CreateLaunchTemplate", "CreateFleet"] {
        aws.fail_calls(action, "RequestLimitExceeded", 2);
    }
    sandbox.start_coordinator().await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false)]).await?;
    let favourite = grow(&sandbox, 1).await?.remove(0).instance_type;

    // Throttling inside a 200 reply says nothing about capacity, so the same type is tried again.
    aws.fail_launches("RequestLimitExceeded", 1);
    assert_eq!(grow(&sandbox, 1).await?[0].instance_type, favourite);

    aws.fail_calls("CreateFleet", "InternalError", 2);
    for (name, _) in aws.launch_templates() {
        aws.delete_launch_template(&name);
    }
    grow(&sandbox, 1).await?;

    aws.set_describe_lag(Duration::from_secs(8));
    grow(&sandbox, 1).await?;

    aws.fail_calls("TerminateInstances", "RequestLimitExceeded", 2);
    sandbox.drover(&["teardown", "--yes"]).await?;
    sandbox.wait_until_settled(0).await?;
    let refused: Vec<_> = aws
        .calls("*")
        .into_iter()
        .filter(|call| call.error.is_some())
        .map(|call| call.action)
        .collect();
    for action in [
        "GetProducts",
        "DescribeSubnets",
        "CreateLaunchTemplate",
        "CreateFleet",
        "TerminateInstances",
    ] {
        assert!(refused.iter().any(|it| it == action), "{action} met no fault");
    }
    sandbox.finish()
}

/// kubernetes-sigs/karpenter#1120, and then a missing permission.
#[tokio::test]
async fn a_pool_that_cannot_launch_says_why_backs_off_and_holds_up_no_other() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.refuse_tag("cost centre");
    let class = NODE_CLASS.replace("name: default", "name: broken") + "  tags: {cost centre: a}\n";
    let broken = pool("broken", false).replace("name: default", "name: broken");
    let on = |pool: &str| {
        deployment(pool, 1, "1") + &format!("      nodeSelector: {{drover.dev/nodepool: {pool}}}\n")
    };
    sandbox.apply_all(&[&class, &broken, &on("broken")]).await?;
    wait_for_launch_failure(&sandbox, "broken", "cost centre").await?;

    sandbox.apply_all(&[NODE_CLASS, &pool("sound", false), &on("sound")]).await?;
    sandbox.wait_for_pods("app=sound", 1).await?;
    sandbox.wait_until_settled(1).await?;
    let refused =
        sandbox.aws.calls("CreateFleet").into_iter().filter(|call| call.error.is_some()).count();
    assert!(refused <= 3, "the broken pool was tried {refused} times");

    // Editing the class ends its back-off.
    let retag = async |tags| {
        sandbox.cluster.patch::<EC2NodeClass>("broken", json!({"spec": {"tags": tags}})).await
    };
    sandbox.aws.fail_calls("CreateFleet", "UnauthorizedOperation", ALWAYS);
    retag(json!({"cost centre": null, "team": "a"})).await?;
    wait_for_launch_failure(&sandbox, "broken", "ec2:CreateFleet").await?;
    sandbox.aws.clear_faults();
    retag(json!({"team": "b"})).await?;
    sandbox.wait_for_pods("app=broken", 1).await?;
    sandbox.wait_until_settled(2).await?;
    assert_eq!(sandbox.aws.instances().len(), 2);
    sandbox.finish()
}

#[tokio::test]
async fn an_instance_that_never_joins_is_terminated_and_a_sound_image_takes_its_place() -> Result<()>
{
    let coordinator_args = vec!["--start-timeout=10s".into()];
    let sandbox = drover_e2e::start(Settings { coordinator_args, ..Settings::default() }).await?;
    for image in sandbox.aws.release_images("v20990101", jiff::Timestamp::now()) {
        sandbox.aws.break_image(&image);
    }
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let terminated =
        async || sandbox.aws.instances().into_iter().find(|it| !it.is_live()).context("none is");
    let dud = sandbox.wait_for("the instance to be terminated", terminated).await?;
    wait_for_launch_failure(&sandbox, "default", "not fit for pods").await?;

    let pinned = json!({"spec": {"amiSelectorTerms": [{"alias": "al2023@v20250101"}]}});
    sandbox.cluster.patch::<EC2NodeClass>("default", pinned).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    assert_ne!(sandbox.wait_until_settled(1).await?[0].image_id, dud.image_id);
    sandbox.finish()
}

#[tokio::test]
async fn nodes_start_in_other_zones_while_one_is_disrupted() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.disrupt_zone(ZONES[0]);
    let zone = Offerings { zone: Some(ZONES[0].into()), ..Offerings::default() };
    sandbox.aws.limit_capacity(zone, 0);
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false)]).await?;
    // A node opens only once its agent has enrolled, for which EC2 is asked about its instance.
    grow(&sandbox, 2).await?;
    sandbox.finish()
}
