use std::time::Duration;

use drover_api::labels::tags;
use drover_aws::{Error, InstanceState};
use drover_sandbox::{ACCOUNT, SPOT_NOTICE, Via};

use super::*;

#[tokio::test]
async fn only_instances_that_drover_launched_for_this_cluster_are_listed_or_touched() {
    let (aws, cloud) = start().await;
    let ours = ids(&order(1, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({})).await)
        .await);
    let tag_sets: [&[(&str, &str)]; 3] = [
        &[("karpenter.sh/nodepool", "web"), ("kubernetes.io/cluster/sandbox", "owned")],
        &[(tags::CLUSTER, "other"), (tags::LAUNCH, "token")],
        &[(tags::CLUSTER, CLUSTER)],
    ];
    let launch = |set: &[(&str, &str)]| {
        let tags = set.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        aws.launch(&drover_sandbox::Launch { tags, ..Default::default() }).unwrap().id
    };
    let foreign = tag_sets.map(launch);
    assert_eq!(
        cloud.instances().await.unwrap().into_iter().map(|it| it.id).collect::<Vec<_>>(),
        ours
    );
    for outcomes in [
        cloud.change(drover_cloud::provider::Change::Reboot, &foreign).await,
        cloud.change(drover_cloud::provider::Change::LeaveWarmPool, &foreign).await,
        cloud.change(drover_cloud::provider::Change::Start, &foreign).await,
        cloud.change(drover_cloud::provider::Change::Terminate, &foreign).await,
    ] {
        assert_eq!(outcomes, foreign.clone().map(|id| (id.clone(), Err(Error::NotOurs(id)))));
    }
    let outcomes = cloud
        .change(
            drover_cloud::provider::Change::Terminate,
            &["i-*".into(), foreign[0].clone(), ours[0].clone()],
        )
        .await;
    assert_eq!(
        outcomes.iter().map(|(_, result)| result.is_ok()).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert_eq!(aws.live_instances().into_iter().map(|it| it.id).collect::<Vec<_>>(), foreign);
}

#[tokio::test]
async fn an_instance_that_is_not_listed_yet_is_not_reported_as_terminated() {
    let (aws, cloud) = start().await;
    aws.set_describe_lag(Duration::from_secs(3600));
    let ids = ids(&order(1, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({})).await)
        .await);
    assert_eq!(
        cloud.change(drover_cloud::provider::Change::Terminate, &ids).await[0].1,
        Err(Error::NotVisible(ids[0].clone()))
    );
    assert_eq!(cloud.notices(&ids[0]).await.unwrap().state, None);
    assert_eq!(aws.live_instances().len(), 1);
}

#[tokio::test]
async fn one_instance_that_cannot_be_terminated_does_not_hold_up_its_batch() {
    let (aws, cloud) = start().await;
    let ids = ids(&order(4, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({})).await)
        .await);
    // The whole batch, one half, and one instance of that half.
    aws.fail_calls("TerminateInstances", "OperationNotPermitted", 3);
    assert_eq!(
        cloud
            .change(drover_cloud::provider::Change::Terminate, &ids)
            .await
            .iter()
            .filter(|(_, result)| result.is_ok())
            .count(),
        3
    );
    assert_eq!(aws.live_instances().len(), 1);
    assert!(
        cloud
            .change(drover_cloud::provider::Change::Terminate, &ids)
            .await
            .iter()
            .all(|(_, result)| result.is_ok())
    );
    assert!(aws.live_instances().is_empty());
}

#[tokio::test]
async fn a_stopped_instance_is_news_only_once_it_has_left_its_warm_pool() {
    let (aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    let mut request = order(1, &[("m5.large", 'a')]).prepare(&cloud, &class).await.unwrap();
    request.tags.insert(tags::WARM.into(), "fingerprint".into());
    let ids = ids(&cloud.create_fleet(&request).await.unwrap());
    drover_sandbox::wait_for("it to run, and so be stoppable", async || aws.stop(&ids[0]))
        .await
        .unwrap();
    assert!(!cloud.notices(&ids[0]).await.unwrap().going);
    assert_eq!(
        cloud.change(drover_cloud::provider::Change::LeaveWarmPool, &ids).await[0].1,
        Ok(())
    );
    assert!(cloud.notices(&ids[0]).await.unwrap().going);
}

#[tokio::test]
async fn ec2_vouches_for_an_instances_role_and_for_its_notices() {
    let (aws, cloud) = start().await;
    let spot = Order { capacity_type: CapacityType::Spot, ..order(2, &[("m5.large", 'a')]) };
    let ids = ids(&spot.launch(&cloud, &resolve(&cloud, json!({})).await).await);
    let identity = cloud.identify(&ids[0]).await.unwrap().unwrap();
    assert_eq!(
        (identity.account.as_str(), identity.roles, identity.managed),
        (ACCOUNT, vec!["node".to_owned()], true)
    );
    aws.spot_notice(&ids[0], Via::Imds, SPOT_NOTICE).unwrap();
    aws.maintenance(&ids[1], Via::Imds, "system-reboot", Duration::from_secs(3600)).unwrap();
    let (first, second) =
        (cloud.notices(&ids[0]).await.unwrap(), cloud.notices(&ids[1]).await.unwrap());
    assert_eq!(
        (first.spot_interruption, first.scheduled.len(), second.spot_interruption),
        (true, 0, false)
    );
    assert_eq!(second.scheduled[0].code, "system-reboot");
    assert_ne!(second.state, Some(InstanceState::Terminated));
    aws.cancel_maintenance(&ids[1], Via::Imds).unwrap();
    assert_eq!(cloud.notices(&ids[1]).await.unwrap().scheduled, []);
}

#[tokio::test]
async fn an_instance_is_identified_and_terminated_while_another_zone_is_disrupted() {
    let (aws, cloud) = start().await;
    let ids = ids(&order(1, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({})).await)
        .await);
    aws.disrupt_zone("us-east-1b");
    assert!(cloud.identify(&ids[0]).await.unwrap().unwrap().managed);
    assert_eq!(cloud.identify("i-0123456789abcdef0").await, Ok(None));
    assert_eq!(cloud.change(drover_cloud::provider::Change::Terminate, &ids).await[0].1, Ok(()));
}

#[tokio::test]
async fn an_instance_that_ec2_does_not_know_does_not_hide_the_rest_of_its_batch() {
    let (aws, cloud) = start().await;
    let mut ids = ids(&order(1, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({})).await)
        .await);
    ids.push("i-0123456789abcdef0".to_owned());
    let outcomes: Vec<_> = cloud
        .change(drover_cloud::provider::Change::Terminate, &ids)
        .await
        .into_iter()
        .map(|(_, it)| it)
        .collect();
    assert_eq!(outcomes, [Ok(()), Err(Error::NotVisible(ids[1].clone()))]);
    assert!(aws.live_instances().is_empty());
}
