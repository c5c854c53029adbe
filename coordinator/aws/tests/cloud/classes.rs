use drover_api::nodeclass::{AmiFamily, EC2NodeClassStatus};
use drover_sandbox::{ALWAYS, Tags};
use jiff::SignedDuration;

use super::*;

#[tokio::test]
async fn a_class_resolves_and_then_stays_the_same_even_while_aws_is_down() {
    let (aws, cloud) = start().await;
    let class = resolve(&cloud, json!({})).await;
    let status = class.status.clone().unwrap();
    assert_eq!(readiness(&class), "Ready: ");
    assert_eq!(
        status.subnets.iter().map(|it| it.zone.as_str()).collect::<Vec<_>>(),
        drover_sandbox::ZONES
    );
    assert_eq!(
        status.security_groups.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(),
        ["nodes"]
    );
    let later = Timestamp::now() + std::time::Duration::from_secs(60);
    assert_eq!(cloud.resolve_class(&class, later).await, status);
    aws.fail_calls("DescribeSubnets", "InternalError", ALWAYS);
    aws.fail_calls("DescribeImages", "RequestLimitExceeded", ALWAYS);
    assert_eq!(cloud.resolve_class(&class, later).await, status);
    assert_eq!(
        (aws.calls("CreateInstanceProfile").len(), aws.calls("AddRoleToInstanceProfile").len()),
        (1, 1)
    );
}

#[tokio::test]
async fn a_term_needs_all_its_fields_and_a_selector_any_of_its_terms() {
    let (_aws, cloud) = start().await;
    for (terms, subnets) in [
        (json!([{"name": "private-*"}]), 3),
        (json!([{"tags": {"Name": ""}}]), 4),
        (json!([{"tags": {"Name": "*", "drover.dev/discovery": "*"}}]), 3),
        (json!([{"name": "public", "tags": {"drover.dev/discovery": ""}}]), 0),
        (json!([{"name": "public"}, {"name": "*-1a"}, {"name": "private-us-east-?a"}]), 2),
    ] {
        let class = resolve(&cloud, json!({"subnetSelectorTerms": terms})).await;
        assert_eq!(class.status.unwrap().subnets.len(), subnets, "{terms}");
    }
}

#[tokio::test]
async fn what_is_missing_is_named_with_its_fix() {
    let (aws, cloud) = start().await;
    for (fields, expected) in [
        (
            json!({"subnetSelectorTerms": [{"id": "subnet-0"}]}),
            r#"NoSubnets: no subnet in us-east-1 matches subnetSelectorTerms [{"id":"subnet-0"}]; tag"#,
        ),
        (
            json!({"securityGroupSelectorTerms": [{"name": "typo"}]}),
            "NoSecurityGroups: no security group in vpc-",
        ),
        (
            json!({"amiSelectorTerms": [{"alias": "al2023@v19990101"}]}),
            "NoImages: AWS has no image al2023@v19990101 for Kubernetes",
        ),
        (
            json!({"amiSelectorTerms": [{"ssmParameter": "/typo"}], "amiFamily": "AL2023"}),
            "NoImages: no available",
        ),
        (json!({"role": null}), "NoInstanceProfile: nodes need an IAM identity; set role"),
        (json!({"role": "typo"}), "RoleNotFound: IAM has no role \"typo\""),
        (json!({"role": null, "instanceProfile": "typo"}), "InstanceProfileNotFound"),
        (json!({"role": null, "launchTemplate": "typo"}), "LaunchTemplateNotFound"),
        (json!({"placementGroupSelector": {"name": "typo"}}), "PlacementGroupNotFound"),
        (
            json!({"subnetSelectorTerms": [{}]}),
            "InvalidSpec: spec.subnetSelectorTerms[0]: the term is empty",
        ),
        (json!({"userData": "#".repeat(16_000)}), "InvalidUserData: user data comes to"),
    ] {
        let found = readiness(&resolve(&cloud, fields).await);
        assert!(found.starts_with(expected), "{found}");
    }
    aws.fail_calls("DescribeSubnets", "UnauthorizedOperation", 1);
    assert!(
        readiness(&resolve(&cloud, json!({})).await)
            .ends_with("allow ec2:DescribeSubnets in the coordinator's IAM policy")
    );
}

#[tokio::test]
async fn a_class_with_no_identity_takes_the_coordinators_default() {
    let (aws, _) = start().await;
    let cloud =
        connect(&aws, Settings { default_instance_profile: Some("node".into()), ..settings() })
            .await
            .unwrap();
    assert_eq!(
        resolve(&cloud, json!({"role": null})).await.status.unwrap().instance_profile.as_deref(),
        Some("node")
    );
}

#[tokio::test]
async fn images_are_found_by_name_tag_id_and_parameter() {
    let (aws, cloud) = start().await;
    let id = aws.add_image("golden-7", "arm64", Tags::from([("stage".into(), "tested".into())]));
    aws.put_parameter("/images/golden", &id);
    for term in [
        json!({"name": "golden-*"}),
        json!({"tags": {"stage": "tested"}}),
        json!({"id": id}),
        json!({"ssmParameter": "/images/golden"}),
    ] {
        let amis = resolve(&cloud, json!({"amiSelectorTerms": [term], "amiFamily": "AL2023"}))
            .await
            .status
            .unwrap()
            .amis;
        assert_eq!(
            amis.iter()
                .map(|it| (&it.id, it.requirements[0].values[0].as_str()))
                .collect::<Vec<_>>(),
            [(&id, "arm64")],
            "{term}"
        );
    }
    assert_eq!(aws.calls("DescribeImages")[0].params["Owner"], json!(["self", "amazon"]));
}

/// The name of the first image in use, and of the first that waits.
fn image_names(status: &EC2NodeClassStatus) -> (&str, Option<&str>) {
    (&status.amis[0].name, status.waiting_amis.first().map(|it| it.name.as_str()))
}

#[tokio::test]
async fn an_alias_gives_the_newest_release_that_is_old_enough() {
    let (aws, cloud) = start().await;
    let (now, day) = (Timestamp::now(), SignedDuration::from_hours(24));
    aws.release_images("v20260101", now - day * 10);
    aws.release_images("v20260201", now - day);
    for alias in ["al2023@latest", "bottlerocket@latest", "ubuntu2404@latest", "windows2022@latest"]
    {
        let class =
            resolve(&cloud, json!({"amiSelectorTerms": [{"alias": alias}], "amiMinimumAge": "7d"}))
                .await;
        let status = class.status.as_ref().unwrap();
        assert!(status.amis.iter().all(|it| it.name.ends_with("20260101")), "{status:?}");
        assert!(
            status.waiting_amis.iter().all(|it| it.name.ends_with("20260201"))
                && status.waiting_amis.len() == status.amis.len()
        );
        assert_eq!(&cloud.resolve_class(&class, now + day * 5).await, status);
        assert!(
            matches!(image_names(&cloud.resolve_class(&class, now + day * 7).await), (name, None) if name.ends_with("20260201"))
        );
    }
    let mut already_on_it = resolve(&cloud, json!({})).await;
    already_on_it.spec.ami_minimum_age = "7d".parse().ok();
    assert_eq!(Some(cloud.resolve_class(&already_on_it, now).await), already_on_it.status);
}

#[tokio::test]
async fn with_no_image_old_enough_the_one_in_use_stays_if_it_is_of_the_same_family() {
    let (aws, cloud) = start().await;
    let fields = json!({"amiSelectorTerms": [{"ssmParameter": "/golden"}], "amiFamily": "AL2023", "amiMinimumAge": "7d"});
    aws.put_parameter("/golden", &aws.add_image("first", "x86_64", Tags::new()));
    let mut class = resolve(&cloud, fields).await;
    assert!(readiness(&class).starts_with("ImagesTooNew"));
    class.status = Some(
        cloud.resolve_class(&class, Timestamp::now() + SignedDuration::from_hours(7 * 24)).await,
    );
    aws.put_parameter("/golden", &aws.add_image("second", "x86_64", Tags::new()));
    assert_eq!(
        image_names(&cloud.resolve_class(&class, Timestamp::now()).await),
        ("first", Some("second"))
    );
    class.spec.ami_family = Some(AmiFamily::Bottlerocket);
    assert!(!cloud.resolve_class(&class, Timestamp::now()).await.is_ready());
}

#[tokio::test]
async fn a_cluster_that_is_not_eks_is_told_what_to_give_and_then_never_asks_eks() {
    let (aws, _) = start().await;
    let unknown = Settings { cluster_name: "kops".into(), ..Settings::default() };
    assert!(
        connect(&aws, unknown.clone())
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("give its endpoint, CA bundle")
    );
    let asked = aws.calls("DescribeCluster").len();
    let [endpoint, ca_bundle, service_cidr, version] =
        ["https://api.test", "Q0E=", "100.64.0.0/13", "1.34"].map(|it| Some(it.to_owned()));
    let cloud = connect(&aws, Settings { endpoint, ca_bundle, service_cidr, version, ..unknown })
        .await
        .unwrap();
    let class = resolve(&cloud, json!({"amiFamily": "Custom", "userData": "join me", "securityGroupSelectorTerms": [{"name": "nodes"}]})).await;
    order(1, &[("m5.large", 'a')]).launch(&cloud, &class).await;
    assert_eq!(
        (aws.instances()[0].user_data.as_str(), aws.calls("DescribeCluster").len()),
        ("join me", asked)
    );
}

#[tokio::test]
async fn the_catalog_is_read_in_pages_and_falls_back_to_built_in_prices() {
    let (aws, cloud) = start().await;
    aws.fail_calls("GetProducts", "AccessDeniedException", ALWAYS);
    aws.fail_calls("DescribeSpotPriceHistory", "UnauthorizedOperation", ALWAYS);
    let fallback = cloud.catalog().await.unwrap();
    aws.clear_faults();
    let live = cloud.catalog().await.unwrap();
    // The stand-in serves the built-in table, so reading it back must lose nothing.
    let table = drover_ec2::built_in_catalog();
    assert_eq!((&fallback.date, &live.date), (&table.date, &None));
    for catalog in [fallback, live] {
        assert_eq!(catalog.instance_types.len(), table.instance_types.len());
        for it in &table.instance_types {
            assert_eq!(catalog.get(&it.name), Some(it));
        }
    }
    assert!(aws.calls("DescribeInstanceTypes").len() > 20 && aws.calls("GetProducts").len() > 10);
}

#[tokio::test]
async fn a_root_volume_is_never_smaller_than_its_images_snapshot() {
    let (aws, cloud) = start().await;
    let class =
        resolve(&cloud, json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]})).await;
    for offering in [&[("g4dn.xlarge", 'a')], &[("m5.large", 'a')]] {
        let fleet = order(1, offering).launch(&cloud, &class).await;
        assert_eq!((fleet.instances.len(), fleet.failures), (1, Vec::new()), "{offering:?}");
    }
    let size = "/LaunchTemplateData/BlockDeviceMapping/0/Ebs/VolumeSize";
    let sizes: Vec<_> = aws
        .calls("CreateLaunchTemplate")
        .iter()
        .map(|it| it.params.pointer(size).unwrap().clone())
        .collect();
    assert_eq!(sizes, ["6", "4"]);
}
