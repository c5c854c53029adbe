//! The same requests go to the stand-in and to moto. Every element of the stand-in's reply must be
//! in moto's, under the same path, unless it is listed here as one that moto leaves out.

use std::collections::BTreeSet;

use drover_sandbox::{Moto, Tags};
use serde_json::json;

use super::*;

/// The ends of paths that are in AWS's API model but not in moto's replies to these requests.
const MOTO_LACKS: &[&str] = &[
    "DeleteLaunchTemplateResponse/launchTemplate/createTime",
    "DeleteLaunchTemplateResponse/launchTemplate/latestVersionNumber",
    "DeleteLaunchTemplateResponse/launchTemplate/tagSet/item/key",
    "DeleteLaunchTemplateResponse/launchTemplate/tagSet/item/value",
    "instancesSet/item/groupSet/item/groupId",
    "instancesSet/item/iamInstanceProfile/arn",
];

/// The paths in the replies to one pass through what drover calls.
async fn shapes(client: &Client, queue_url: &str) -> BTreeSet<String> {
    let mut replies = vec![create_template(client).await, client.ec2("DescribeSubnets", "").await];
    let subnet = replies[1].first("subnetId").to_owned();
    replies.push(client.ec2("CreateFleet", &fleet("token", 1, &subnet, &["m5.large"])).await);
    let instance = format!("InstanceId.1={}", replies[2].first("instanceIds/item"));
    let kinds = "InstanceType.1=m5d.large&InstanceType.2=p5.48xlarge&InstanceType.3=inf2.xlarge";
    let one_kind = "Filter.1.Name=instance-type&Filter.1.Value.1=m5.large";
    for (action, form) in [
        ("DescribeImages", "Owner.1=amazon"),
        ("DescribeSecurityGroups", ""),
        ("DescribeInstanceTypes", kinds),
        ("DescribeInstanceTypeOfferings", &format!("LocationType=availability-zone&{one_kind}")),
        ("DescribeSpotPriceHistory", &format!("InstanceType.1=m5.large&{one_kind}")),
        ("DescribeLaunchTemplates", ""),
        ("DescribeLaunchTemplateVersions", "LaunchTemplateName=nodes"),
        ("DescribeInstances", &instance),
        ("DescribeInstanceStatus", &format!("IncludeAllInstances=true&{instance}")),
        ("TerminateInstances", &instance),
        ("DeleteLaunchTemplate", "LaunchTemplateName=nodes"),
    ] {
        let reply = client.ec2(action, form).await;
        assert!(
            reply.0.iter().all(|(path, _)| path.starts_with(&format!("/{action}Response/"))),
            "{action} at {}: {reply:?}",
            client.url
        );
        replies.push(reply);
    }
    replies.push(client.ec2("TerminateInstances", "InstanceId.1=i-00000000000000000").await);
    replies.push(client.query("iam", "GetInstanceProfile", "InstanceProfileName=node").await);
    replies.push(client.query("iam", "GetInstanceProfile", "InstanceProfileName=absent").await);
    replies.push(client.query("sts", "GetCallerIdentity", "").await);
    replies.push(client.json("ssm", "AmazonSSM.GetParameter", json!({"Name": "/image"})).await);
    replies.push(
        client
            .sqs("ReceiveMessage", json!({"QueueUrl": queue_url, "AttributeNames": ["All"]}))
            .await,
    );
    assert!(replies.iter().all(|reply| !reply.0.is_empty()), "{replies:?}");
    replies.into_iter().flat_map(|reply| reply.0).map(|(path, _)| path).collect()
}

/// Gives moto what the stand-in starts with, and returns the URL of its queue.
async fn furnish(moto: &Client) -> String {
    let tag = "Tag.1.Key=Name&Tag.1.Value=a";
    let (subnets, groups) =
        (moto.ec2("DescribeSubnets", "").await, moto.ec2("DescribeSecurityGroups", "").await);
    for id in [subnets.first("subnetId"), groups.first("groupId")] {
        moto.ec2("CreateTags", &format!("ResourceId.1={id}&{tag}")).await;
    }
    let rule = format!(
        "GroupId={0}&IpPermissions.1.IpProtocol=-1&IpPermissions.1.Groups.1.GroupId={0}",
        groups.first("groupId")
    );
    moto.ec2("AuthorizeSecurityGroupIngress", &rule).await;

    moto.query("iam", "CreateRole", "RoleName=node&AssumeRolePolicyDocument=%7B%7D").await;
    moto.query("iam", "CreateInstanceProfile", "InstanceProfileName=node").await;
    moto.query("iam", "AddRoleToInstanceProfile", "InstanceProfileName=node&RoleName=node").await;
    moto.json(
        "ssm",
        "AmazonSSM.PutParameter",
        json!({"Name": "/image", "Value": "a", "Type": "String"}),
    )
    .await;
    let url =
        moto.sqs("CreateQueue", json!({"QueueName": "drover"})).await.first("QueueUrl").to_owned();
    moto.sqs("SendMessage", json!({"QueueUrl": url, "MessageBody": "hello"})).await;
    url
}

#[tokio::test]
async fn every_element_of_a_reply_is_where_moto_puts_it() -> anyhow::Result<()> {
    let aws = Aws::start().await?;
    aws.put_parameter("/image", &aws.add_image("own", "x86_64", Tags::new()));
    aws.send_message("hello");
    let ours = shapes(&Client::of(&aws), &aws.queue_url()).await;

    let moto = Moto::start().await?;
    let client = Client::new(moto.url(), "dummy", "dummy", None);
    let theirs = shapes(&client, &furnish(&client).await).await;

    let only_ours: Vec<_> = ours.difference(&theirs).collect();
    let unexplained: Vec<_> =
        only_ours.iter().filter(|path| !MOTO_LACKS.iter().any(|end| path.ends_with(end))).collect();
    assert!(unexplained.is_empty(), "{unexplained:#?}");
    let needless: Vec<_> = MOTO_LACKS
        .iter()
        .filter(|end| !only_ours.iter().any(|path| path.ends_with(*end)))
        .collect();
    assert!(needless.is_empty(), "moto has these after all: {needless:?}");
    println!("{} of {} paths are in moto's replies", ours.len() - only_ours.len(), ours.len());
    Ok(())
}
