//! What AWS documents and moto does not do.

use std::time::Duration;

use drover_sandbox::{Launch, Offerings, Via};
use serde_json::json;

use super::*;

/// The stand-in with a template, and the id of a subnet.
async fn furnished() -> (Aws, Client, String) {
    let aws = Aws::start().await.unwrap();
    let client = Client::of(&aws);
    create_template(&client).await.first("launchTemplateId");
    let subnet = client.ec2("DescribeSubnets", "").await.first("subnetId").to_owned();
    (aws, client, subnet)
}

#[tokio::test]
async fn a_client_token_repeats_its_reply_and_refuses_other_parameters() {
    let (aws, client, subnet) = furnished().await;
    let create = async |count| {
        client.ec2("CreateFleet", &fleet("token", count, &subnet, &["m5.large"])).await
    };
    let first = create(2).await;
    assert_eq!(create(2).await.all("instanceIds/item"), first.all("instanceIds/item"));
    assert_eq!(create(3).await.first("Code"), "IdempotentParameterMismatch");
    assert_eq!(aws.instances().len(), 2);
}

#[tokio::test]
async fn a_fleet_follows_its_priorities_and_lists_errors_beside_its_instances() {
    let (aws, client, subnet) = furnished().await;
    aws.limit_capacity(Offerings { instance_type: Some("r5.*".into()), ..Offerings::default() }, 1);
    let reply = client
        .ec2("CreateFleet", &fleet("token", 3, &subnet, &["r5.large", "m6g.large", "c5.large"]))
        .await;
    assert_eq!(reply.all("errorCode"), ["InsufficientInstanceCapacity", "InvalidParameterValue"]);
    let launched: Vec<_> = aws.instances().into_iter().map(|it| it.instance_type).collect();
    assert_eq!(launched, ["r5.large", "c5.large", "c5.large"]);
}

#[tokio::test]
async fn user_data_is_limited_to_16_kib_before_base64() {
    let (_aws, client, _) = furnished().await;
    let create = async |end| {
        let form = format!(
            "LaunchTemplateName=big&LaunchTemplateData.UserData={}{end}",
            "AAAA".repeat(16_383 / 3)
        );
        client.ec2("CreateLaunchTemplate", &form).await
    };
    assert_eq!(create("AAA%3D").await.first("Code"), "InvalidUserData.Malformed");
    assert_eq!(create("AA%3D%3D").await.first("launchTemplateName"), "big");
}

#[tokio::test]
async fn an_instance_that_the_api_does_not_know_yet_fails_a_whole_termination() {
    let (aws, client, _) = furnished().await;
    let known = aws.launch(&Launch::default()).unwrap().id;
    aws.set_describe_lag(Duration::from_secs(3600));
    let late = aws.launch(&Launch::default()).unwrap().id;
    assert_eq!(client.ec2("DescribeInstances", "").await.all("instanceId"), [&known]);
    let reply = client
        .ec2("TerminateInstances", &format!("InstanceId.1={known}&InstanceId.2={late}"))
        .await;
    assert_eq!(reply.first("Code"), "InvalidInstanceID.NotFound");
    assert_eq!(aws.live_instances().len(), 2);
}

#[tokio::test]
async fn a_long_poll_wakes_for_a_message_and_only_the_newest_receipt_deletes_it() {
    let (aws, client, _) = furnished().await;
    let url = aws.queue_url();
    let receive = async || {
        client
            .sqs(
                "ReceiveMessage",
                json!({"QueueUrl": url, "WaitTimeSeconds": 20, "VisibilityTimeout": 1}),
            )
            .await
    };
    let delete = async |reply: &Reply| {
        client
            .sqs(
                "DeleteMessage",
                json!({"QueueUrl": url, "ReceiptHandle": reply.first("ReceiptHandle")}),
            )
            .await
    };
    let (first, _) = tokio::join!(receive(), async {
        client.ec2("DescribeSubnets", "").await;
        aws.send_message("hello");
    });
    let second = receive().await;
    assert_eq!([first.first("Body"), second.first("ApproximateReceiveCount")], ["hello", "2"]);
    delete(&first).await;
    assert_eq!(aws.queue_length(), 1);
    delete(&second).await;
    assert_eq!(aws.queue_length(), 0);
}

#[tokio::test]
async fn an_instances_metadata_needs_a_live_token_and_its_keys_name_it() -> anyhow::Result<()> {
    let aws = Aws::start().await?;
    let id = aws.launch(&Launch::default())?.id;
    let (imds, http) = (aws.serve_imds(&id).await?, http_client()?);
    let request = http
        .put(format!("{}/latest/api/token", imds.url()))
        .header("x-aws-ec2-metadata-token-ttl-seconds", "600");
    let token = request.send().await?.text().await?;
    let get = |path| {
        http.get(format!("{}/latest/meta-data/{path}", imds.url()))
            .header("x-aws-ec2-metadata-token", &token)
            .send()
    };

    let keys: Value = get("iam/security-credentials/node").await?.json().await?;
    let [key, secret, session] =
        ["AccessKeyId", "SecretAccessKey", "Token"].map(|field| keys[field].as_str().unwrap());
    let identity = async |secret, session| {
        Client::new(aws.url(), key, secret, session).query("sts", "GetCallerIdentity", "").await
    };
    assert!(
        identity(secret, Some(session))
            .await
            .first("Arn")
            .ends_with(&format!(":assumed-role/node/{id}"))
    );
    assert_eq!(identity("wrong", Some(session)).await.first("Code"), "SignatureDoesNotMatch");
    assert_eq!(identity(secret, None).await.first("Code"), "InvalidClientTokenId");

    assert_eq!(get("spot/instance-action").await?.status(), 404);
    aws.spot_notice(&id, Via::Imds, Duration::from_secs(3600))?;
    aws.fail_imds(&id, 503, 1)?;
    assert_eq!(get("spot/instance-action").await?.status(), 503);
    assert_eq!(get("spot/instance-action").await?.status(), 200);
    aws.expire_imds_tokens(&id)?;
    assert_eq!(get("spot/instance-action").await?.status(), 401);
    Ok(())
}
