use std::time::Duration;

use drover_api::labels::{EFA_INTERFACES, tags};
use drover_cloud::outage::Scope;
use drover_sandbox::{ALWAYS, Offerings, Tags};

use super::*;

fn outages(fleet: &drover_aws::LaunchResult) -> Vec<String> {
    fleet.failures.iter().filter_map(|it| Some(it.outage.as_ref()?.to_string())).collect()
}

#[tokio::test]
async fn a_stored_request_launches_once_however_often_and_by_whomever_it_is_sent() {
    let (aws, cloud) = start().await;
    let request = order(3, &[("m5.large", 'b'), ("c5.large", 'a')])
        .prepare(&cloud, &resolve(&cloud, json!({})).await)
        .await
        .unwrap();
    let first = cloud.create_fleet(&request).await.unwrap();
    let stored = serde_json::from_str(&serde_json::to_string(&request).unwrap()).unwrap();
    let successor = connect(&aws, settings()).await.unwrap();
    assert_eq!(successor.create_fleet(&stored).await.unwrap(), first);
    assert_eq!(aws.instances().len(), 3);
    let (reported, real) = (&first.instances[0], aws.instance(&first.instances[0].id).unwrap());
    assert_eq!((real.instance_type.as_str(), real.zone.as_str()), ("m5.large", "us-east-1b"));
    assert_eq!(
        (&reported.zone, &reported.subnet_id, &reported.image_id),
        (&real.zone, &real.subnet_id, &real.image_id)
    );
    assert!(cloud.create_fleet(&FleetRequest { count: 4, ..request }).await.is_err());
}

#[tokio::test]
async fn each_type_boots_the_image_with_its_drivers_and_each_family_launches() {
    let (_aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    let request = order(
        1,
        &[("m5.large", 'a'), ("m6g.large", 'a'), ("g5.xlarge", 'a'), ("inf2.xlarge", 'a')],
    )
    .prepare(&cloud, &class)
    .await
    .unwrap();
    let amis = &class.status.as_ref().unwrap().amis;
    for (name, variant) in [
        ("m5.large", "x86_64-standard"),
        ("m6g.large", "arm64-standard"),
        ("g5.xlarge", "nvidia"),
        ("inf2.xlarge", "neuron"),
    ] {
        let template = request.templates.iter().find(|it| it.offerings.contains_key(name)).unwrap();
        let image = &amis.iter().find(|it| it.id == template.image_id).unwrap().name;
        assert!(image.contains(variant), "{name} would boot {image}");
    }
    for alias in ["bottlerocket@latest", "ubuntu2404@latest", "windows2022@latest"] {
        let class = resolve(&cloud, json!({"amiSelectorTerms": [{"alias": alias}]})).await;
        assert_eq!(
            order(1, &[("m5.large", 'a')]).launch(&cloud, &class).await.instances.len(),
            1,
            "{alias}"
        );
    }
}

#[tokio::test]
async fn nothing_that_drover_makes_carries_a_tag_by_which_karpenter_would_take_it() {
    let (aws, cloud) = start().await;
    order(1, &[("m5.large", 'a')])
        .launch(&cloud, &resolve(&cloud, json!({"tags": {"Name": "mine", "team": "a"}})).await)
        .await;
    let found = &aws.instances()[0].tags;
    let keys = [
        "Name",
        tags::CLUSTER,
        tags::NODE_CLASS,
        tags::LAUNCH,
        tags::NODE_POOL,
        "kubernetes.io/cluster/sandbox",
        "team",
    ];
    assert_eq!(found.keys().filter(|key| !key.starts_with("aws:")).collect::<Vec<_>>(), keys);
    assert_eq!(found["Name"], "mine");
    let template_tags = aws.calls("CreateLaunchTemplate")[0].params["TagSpecification"].to_string();
    assert!(
        template_tags.contains(tags::CLUSTER)
            && !template_tags.contains("eks:")
            && !template_tags.contains("karpenter")
    );
}

#[tokio::test]
async fn a_partial_fill_gives_its_instances_and_what_ran_out() {
    let (aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    aws.limit_capacity(Offerings::default(), 2);
    let fleet = order(5, &[("m5.large", 'a'), ("c5.large", 'b')]).launch(&cloud, &class).await;
    assert_eq!(fleet.instances.len(), 2);
    assert_eq!(outages(&fleet).len(), 2);
    assert!(outages(&fleet).contains(&"on-demand c5.large in us-east-1b".to_owned()));
    assert!(cloud.launch_allowance() >= 998);
}

#[tokio::test]
async fn a_spot_quota_sets_its_families_aside_and_a_full_subnet_its_zone() {
    let (aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    aws.set_quota(CapacityType::Spot, 10);
    let fleet = Order {
        capacity_type: CapacityType::Spot,
        ..order(10, &[("m5.large", 'a'), ("c5.large", 'b')])
    }
    .launch(&cloud, &class)
    .await;
    assert_eq!(
        (fleet.instances.len(), outages(&fleet)),
        (5, vec!["spot capacity of the standard families".to_owned()])
    );
    aws.fill_subnet("us-east-1b");
    let fleet = order(1, &[("m5.large", 'b'), ("c5.large", 'b'), ("m5.large", 'c')])
        .launch(&cloud, &class)
        .await;
    assert_eq!(
        (fleet.instances.len(), outages(&fleet)),
        (1, vec!["zone us-east-1b of class default".to_owned()])
    );
}

#[tokio::test]
async fn only_a_refusal_is_definite() {
    let (aws, cloud) = start().await;
    let request = order(1, &[("m5.large", 'a')])
        .prepare(&cloud, &resolve(&cloud, json!({})).await)
        .await
        .unwrap();
    for code in ["RequestLimitExceeded", "InternalError"] {
        aws.fail_calls("CreateFleet", code, ALWAYS);
        assert!(cloud.create_fleet(&request).await.is_err(), "{code}");
    }
    aws.fail_calls("CreateFleet", "UnauthorizedOperation", ALWAYS);
    let failure = cloud.create_fleet(&request).await.unwrap().failures.remove(0);
    assert_eq!(failure.outage, Some(Scope::Class("default".into())));
    assert!(failure.message.contains("iam:PassRole"));
}

#[tokio::test]
async fn a_template_is_made_once_and_again_if_someone_deletes_it() {
    let (aws, cloud) = start().await;
    let (class, order) = (resolve(&cloud, json!({})).await, order(1, &[("m5.large", 'a')]));
    order.launch(&cloud, &class).await;
    order.launch(&connect(&aws, settings()).await.unwrap(), &class).await;
    order.launch(&cloud, &class).await;
    assert_eq!((aws.launch_templates().len(), aws.calls("CreateLaunchTemplate").len()), (1, 2));
    aws.delete_launch_template(&aws.launch_templates()[0].0);
    let stale = order.launch(&cloud, &class).await;
    assert_eq!((stale.instances.len(), stale.failures.len(), outages(&stale).len()), (0, 1, 0));
    assert_eq!(order.launch(&cloud, &class).await.instances.len(), 1);
}

#[tokio::test]
async fn the_sweep_deletes_only_drovers_own_unused_templates() {
    let (aws, cloud) = start().await;
    let order = order(1, &[("m5.large", 'a')]);
    order.prepare(&cloud, &resolve(&cloud, json!({"userData": "unused"})).await).await.unwrap();
    let pending = order
        .prepare(&cloud, &resolve(&cloud, json!({"userData": "pending"})).await)
        .await
        .unwrap();
    for (name, cluster) in [("drover-of-another-cluster", "other"), ("tagged-by-hand", CLUSTER)] {
        let tags = Tags::from([(tags::CLUSTER.into(), cluster.into())]);
        aws.add_launch_template(
            name,
            &drover_sandbox::Launch { tags, ..Default::default() },
            Timestamp::UNIX_EPOCH,
        );
    }
    assert_eq!(cloud.sweep_launch_templates([], Timestamp::now()).await, Ok(0));
    assert_eq!(
        cloud
            .sweep_launch_templates([&pending], Timestamp::now() + Duration::from_secs(3600))
            .await,
        Ok(1)
    );
    let left: Vec<String> = aws.launch_templates().into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        left,
        [pending.templates[0].name.as_str(), "drover-of-another-cluster", "tagged-by-hand"]
    );
}

#[tokio::test]
async fn a_users_template_is_launched_by_number_and_none_is_made() {
    let (aws, cloud) = start().await;
    aws.add_launch_template(
        "mine",
        &drover_sandbox::Launch { user_data: "join me".into(), ..Default::default() },
        Timestamp::now(),
    );
    let class =
        resolve(&cloud, json!({"launchTemplate": "mine", "role": null, "amiSelectorTerms": null}))
            .await;
    let fleet = order(1, &[("m6g.large", 'a'), ("m5.large", 'a')]).launch(&cloud, &class).await;
    assert_eq!((fleet.instances[0].instance_type.as_str(), fleet.failures.len()), ("m5.large", 0));
    assert_eq!(
        (aws.instances()[0].user_data.as_str(), aws.launch_templates().len()),
        ("join me", 1)
    );
    assert_eq!(
        aws.calls("CreateFleet")[0].params["LaunchTemplateConfigs"][0]["LaunchTemplateSpecification"]
            ["Version"],
        "1"
    );
}

#[tokio::test]
async fn a_reserved_launch_fills_its_reservation_and_no_more() {
    let (aws, cloud) = start().await;
    let id = aws.add_reservation(
        "m5.large",
        "us-east-1b",
        2,
        Tags::from([("team".into(), "web".into())]),
    );
    aws.add_reservation("m5.large", "us-east-1a", 9, Tags::new());
    let class =
        resolve(&cloud, json!({"capacityReservationSelectorTerms": [{"tags": {"team": "w*"}}]}))
            .await;
    let fleet = Order {
        capacity_type: CapacityType::Reserved,
        ..order(3, &[("m5.large", 'a'), ("m5.large", 'b')])
    }
    .launch(&cloud, &class)
    .await;
    assert_eq!(
        aws.instances().into_iter().map(|it| it.reservation_id).collect::<Vec<_>>(),
        [Some(id.clone()), Some(id.clone())]
    );
    assert_eq!(outages(&fleet), ["reserved m5.large in us-east-1b"]);
    assert_eq!(cloud.instances().await.unwrap()[0].capacity_reservation_id, Some(id));
    assert_eq!(
        cloud.resolve_class(&class, Timestamp::now()).await.capacity_reservations[0]
            .available_instance_count,
        0
    );
}

#[tokio::test]
async fn efa_goes_only_on_types_that_have_it_and_costs_pods_only_when_it_has_no_address() {
    let (aws, cloud) = start().await;
    let interface =
        |device, kind| json!({"networkCardIndex": 0, "deviceIndex": device, "interfaceType": kind});
    let fields = json!({"networkInterfaces": [interface(0, "interface"), interface(1, "efa-only")], "placementGroupSelector": {"name": "cluster"}});
    let fleet = order(1, &[("m5.large", 'a'), ("c5n.9xlarge", 'a')])
        .launch(&cloud, &resolve(&cloud, fields).await)
        .await;
    // 8 interfaces of 30 addresses would give 234.
    assert!(aws.instance(&fleet.instances[0].id).unwrap().user_data.contains("\"maxPods\":205"));
    assert!(aws.launch_templates()[0].1["Placement"]["GroupId"].is_string());
    let for_pods = Order {
        labels: [(EFA_INTERFACES.into(), "2".into())].into(),
        ..order(1, &[("p4d.24xlarge", 'a')])
    };
    for_pods.prepare(&cloud, &resolve(&cloud, json!({})).await).await.unwrap();
    let second = &aws.launch_templates()[1].1["NetworkInterface"][1];
    assert_eq!(
        [&second["InterfaceType"], &second["NetworkCardIndex"], &second["DeviceIndex"]],
        ["efa", "1", "1"]
    );
}

#[tokio::test]
async fn a_profile_goes_once_no_class_has_wanted_it_for_half_an_hour_and_no_instance_has_it() {
    let (aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    let profile = class.status.as_ref().unwrap().instance_profile.clone().unwrap();
    let is_there_after = async |minutes: u64, wanted: &[&str]| {
        let now = Timestamp::now() + Duration::from_secs(60 * minutes);
        cloud.sweep_profiles(wanted, now).await.unwrap();
        aws.instance_profiles().contains(&profile)
    };
    assert!(is_there_after(0, &[]).await && is_there_after(60, &[&profile]).await);
    assert!(is_there_after(61, &[]).await && is_there_after(90, &[]).await);
    let request = order(1, &[("m5.large", 'a')]).prepare(&cloud, &class).await.unwrap();
    cloud.create_fleet(&request).await.unwrap();
    assert!(is_there_after(120, &[]).await);
    aws.terminate(&aws.instances()[0].id).unwrap();
    assert!(!is_there_after(121, &[]).await);
    assert_eq!(aws.instance_profiles(), ["node"]);
}
