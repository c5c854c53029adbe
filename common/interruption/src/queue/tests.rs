use std::sync::{Arc, Mutex};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use axum::{Router, http::HeaderMap, routing::post};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;

/// Decides by the instance's name.
#[derive(Default)]
struct ByName(Mutex<Vec<Outcome>>);

impl Recipient for ByName {
    async fn take(&self, notice: Notice) -> Disposition {
        match notice.instance_id.as_str() {
            "i-ours" => Disposition::Recorded,
            "i-foreign" => Disposition::Foreign,
            "i-stuck" => std::future::pending().await,
            _ => Disposition::Retry,
        }
    }

    fn count(&self, outcome: Outcome) {
        self.0.lock().unwrap().push(outcome);
    }
}

fn spot(instance: &str) -> String {
    let detail_type = "EC2 Spot Instance Interruption Warning";
    json!({"source": "aws.ec2", "detail-type": detail_type, "detail": {"instance-id": instance}})
        .to_string()
}

/// Serves one message per receive, in order, and reports each call that settles one.
async fn serve(mut messages: Vec<Value>) -> (Queue, mpsc::UnboundedReceiver<String>) {
    messages.reverse();
    let messages = Arc::new(Mutex::new(messages));
    let (settled, calls) = mpsc::unbounded_channel();
    let sqs = async move |headers: HeaderMap, body: String| {
        let action = headers["x-amz-target"].to_str().unwrap().replace("AmazonSQS.", "");
        if action != "ReceiveMessage" {
            let request: Value = serde_json::from_str(&body).unwrap();
            settled
                .send(format!("{action} {}", request["ReceiptHandle"].as_str().unwrap()))
                .unwrap();
            return "{}".to_owned();
        }
        let next = messages.lock().unwrap().pop();
        match next {
            Some(message) => json!({"Messages": [message]}).to_string(),
            None => std::future::pending().await,
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(sqs))).into_future());
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "a", "b", None, None, "test",
        )))
        .region(Region::new("eu-west-1"))
        .endpoint_url(&url);
    (Queue::new(&config.build(), format!("{url}/1/events")), calls)
}

#[tokio::test]
async fn no_unreadable_foreign_or_stuck_message_holds_up_a_spot_warning() {
    let message = |name: &str, body: &str, age_seconds: i64| {
        let sent = (Timestamp::now().as_millisecond() - age_seconds * 1000).to_string();
        json!({"ReceiptHandle": name, "Body": body, "Attributes": {"SentTimestamp": sent}})
    };
    let (queue, mut calls) = serve(vec![
        message("stuck", &spot("i-stuck"), 0),
        message("test", r#"{"Event": "autoscaling:TEST_NOTIFICATION"}"#, 0),
        message("garbage", "<xml/>", 0),
        message("joining", &spot("i-foreign"), -3600),
        message("foreign", &spot("i-foreign"), 3600),
        message("unrelayed", &spot("i-other"), 3600),
        message("ours", &spot("i-ours"), 0),
    ])
    .await;
    let recipient = ByName::default();
    let mut seen = Vec::new();
    tokio::select! {
        () = queue.read(&recipient) => panic!("the reader stopped"),
        () = async { while seen.len() < 6 { seen.extend(calls.recv().await) } } => {}
    }
    seen.sort();
    assert_eq!(
        seen,
        [
            "ChangeMessageVisibility joining",
            "ChangeMessageVisibility unrelayed",
            "DeleteMessage foreign",
            "DeleteMessage garbage",
            "DeleteMessage ours",
            "DeleteMessage test",
        ]
    );
    let mut counted: Vec<_> =
        recipient.0.lock().unwrap().iter().map(|outcome| outcome.as_str()).collect();
    counted.sort();
    assert_eq!(counted, ["foreign", "irrelevant", "left", "left", "recorded", "unreadable"]);
}

#[tokio::test]
async fn a_message_stays_while_any_of_its_notices_is_not_handed_over() {
    let body = json!({"source": "aws.health", "detail-type": "AWS Health Event", "detail": {
        "service": "EC2", "eventTypeCategory": "scheduledChange",
        "affectedEntities": [{"entityValue": "i-other"}, {"entityValue": "i-ours"}],
    }});
    let outcome = hand_over(&body.to_string(), Duration::MAX, &ByName::default()).await;
    assert_eq!(outcome, Outcome::Left);
}
