//! The same calls against a server that drover's authors did not write. moto ignores client
//! tokens, has no Pricing, reservations or EKS images, and never fails a launch.

use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};
use base64::Engine;
use drover_aws::InstanceState;
use drover_cloud::catalog::InstanceType;
use drover_sandbox::Moto;

use super::*;

/// Makes a cluster, a role, two subnets, a security group and a parameter that names an image.
async fn furnish(config: &SdkConfig) -> anyhow::Result<()> {
    let ec2 = aws_sdk_ec2::Client::new(config);
    let tagged = |resource, key: &str| {
        TagSpecification::builder()
            .resource_type(resource)
            .tags(Tag::builder().key(key).value(CLUSTER).build())
            .build()
    };
    let vpc = ec2.create_vpc().cidr_block("10.0.0.0/16").send().await?.vpc.unwrap().vpc_id;
    for (block, zone) in [("10.0.0.0/24", "us-east-1a"), ("10.0.16.0/20", "us-east-1a")] {
        let subnet =
            ec2.create_subnet().set_vpc_id(vpc.clone()).cidr_block(block).availability_zone(zone);
        subnet
            .tag_specifications(tagged(ResourceType::Subnet, "drover.dev/discovery"))
            .send()
            .await?;
    }
    let group =
        ec2.create_security_group().set_vpc_id(vpc).group_name("nodes").description("nodes");
    group
        .tag_specifications(tagged(ResourceType::SecurityGroup, "kubernetes.io/cluster/sandbox"))
        .send()
        .await?;
    let images = ec2.describe_images().owners("amazon").send().await?.images.unwrap();
    let image =
        images.into_iter().find(|it| it.architecture == Some("x86_64".into())).unwrap().image_id;
    aws_sdk_ssm::Client::new(config)
        .put_parameter()
        .name("/image")
        .r#type("String".into())
        .set_value(image)
        .send()
        .await?;
    let role = aws_sdk_iam::Client::new(config)
        .create_role()
        .role_name("node")
        .assume_role_policy_document("{}")
        .send()
        .await?
        .role
        .unwrap();
    let network = aws_sdk_eks::types::VpcConfigRequest::builder().build();
    aws_sdk_eks::Client::new(config)
        .create_cluster()
        .name(CLUSTER)
        .version("1.34")
        .role_arn(role.arn)
        .resources_vpc_config(network)
        .send()
        .await?;
    Ok(())
}

#[tokio::test]
async fn an_instance_lives_its_whole_life_on_moto() -> anyhow::Result<()> {
    let moto = Moto::start().await?;
    let config = config(moto.url(), "test".into(), "test".into()).await;
    furnish(&config).await?;
    // moto makes up a CA that is not base64, and an endpoint that is not ours to call.
    let given = Settings {
        endpoint: Some("https://127.0.0.1".into()),
        ca_bundle: Some("Q0E=".into()),
        ..settings()
    };
    let cloud = Cloud::connect(&config, given).await?;
    let class = resolve(
        &cloud,
        json!({"amiSelectorTerms": [{"ssmParameter": "/image"}], "amiFamily": "AL2023"}),
    )
    .await;
    assert_eq!(Some(cloud.resolve_class(&class, Timestamp::now()).await), class.status);

    let fleet = order(2, &[("m5.large", 'a')]).launch(&cloud, &class).await;
    let (ids, listed) = (ids(&fleet), cloud.instances().await?);
    assert_eq!(
        listed.iter().map(|it| (&it.id, it.pool.as_deref())).collect::<Vec<_>>(),
        [(&ids[0], Some("web")), (&ids[1], Some("web"))]
    );
    assert_eq!(fleet.instances[0], listed[0].clone().into());
    let ec2 = aws_sdk_ec2::Client::new(&config);
    let subnet = ec2.describe_subnets().subnet_ids(&listed[0].subnet_id).send().await?;
    assert_eq!(subnet.subnets()[0].cidr_block(), Some("10.0.16.0/20"));
    let user_data = ec2
        .describe_instance_attribute()
        .instance_id(&ids[0])
        .attribute("userData".into())
        .send()
        .await?;
    let user_data =
        base64::prelude::BASE64_STANDARD.decode(user_data.user_data.unwrap().value.unwrap())?;
    assert!(String::from_utf8(user_data)?.contains("\"kind\":\"NodeConfig\""));

    let state = async |outcomes: drover_aws::Outcomes| {
        assert_eq!(outcomes[0].1, Ok(()));
        cloud.notices(&ids[0]).await.unwrap().state.unwrap()
    };
    ec2.stop_instances().instance_ids(&ids[0]).send().await?;
    assert!(cloud.notices(&ids[0]).await?.going);
    assert_eq!(
        state(cloud.change(drover_cloud::provider::Change::Start, &ids).await).await,
        InstanceState::Running
    );
    assert_eq!(
        state(cloud.change(drover_cloud::provider::Change::Reboot, &ids).await).await,
        InstanceState::Running
    );
    assert_eq!(
        state(cloud.change(drover_cloud::provider::Change::LeaveWarmPool, &ids).await).await,
        InstanceState::Running
    );
    assert_eq!(
        state(cloud.change(drover_cloud::provider::Change::Terminate, &ids).await).await,
        InstanceState::Terminated
    );
    assert_eq!(
        cloud
            .sweep_launch_templates([], Timestamp::now() + std::time::Duration::from_secs(3600))
            .await,
        Ok(1)
    );
    Ok(())
}

#[tokio::test]
async fn motos_instance_types_read_as_the_built_in_table_has_them() -> anyhow::Result<()> {
    let moto = Moto::start().await?;
    let catalog =
        drover_aws::read_catalog(&config(moto.url(), "test".into(), "test".into()).await).await?;
    let table = drover_ec2::built_in_catalog();
    assert!(catalog.instance_types.len() > 1000 && catalog.date == table.date);
    let hardware =
        |it: &InstanceType| InstanceType { zones: Vec::new(), spot: BTreeMap::new(), ..it.clone() };
    for name in
        ["m5.large", "m6g.xlarge", "i3.metal", "g4dn.12xlarge", "p5.48xlarge", "trn1.32xlarge"]
    {
        assert_eq!(catalog.get(name).map(hardware), table.get(name).map(hardware));
    }
    assert_eq!(catalog.get("mac1.metal"), None);
    Ok(())
}
