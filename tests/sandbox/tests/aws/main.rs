//! The AWS stand-in on the wire, with requests signed by the SDK's own signer.

// Helpers outside `#[test]` functions may fail a test as bluntly as those do.
#![allow(clippy::unwrap_used)]

mod against_moto;
mod behaviour;

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use drover_sandbox::{Aws, REGION, http_client};
use quick_xml::events::Event;
use serde_json::Value;

struct Client {
    url: String,
    credentials: Credentials,
}

/// A reply as the path and text of each leaf, in order. Entries of a list share a path.
#[derive(Debug)]
struct Reply(Vec<(String, String)>);

impl Client {
    fn new(url: &str, key: &str, secret: &str, token: Option<&str>) -> Self {
        let credentials = Credentials::new(key, secret, token.map(String::from), None, "test");
        Self { url: format!("{url}/"), credentials }
    }

    fn of(aws: &Aws) -> Self {
        Self::new(aws.url(), &aws.access_key(), &aws.secret_key(), None)
    }

    async fn ec2(&self, action: &str, form: &str) -> Reply {
        self.query("ec2", action, form).await
    }

    async fn query(&self, service: &str, action: &str, form: &str) -> Reply {
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        let body = format!("Action={action}&Version=2016-11-15&{form}");
        Reply::from_xml(&self.send(service, &headers, body).await)
    }

    async fn sqs(&self, action: &str, body: Value) -> Reply {
        self.json("sqs", &format!("AmazonSQS.{action}"), body).await
    }

    async fn json(&self, service: &str, target: &str, body: Value) -> Reply {
        let headers = [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", target)];
        let text = self.send(service, &headers, body.to_string()).await;
        let mut reply = Reply(Vec::new());
        reply.add_json("", &serde_json::from_str(&text).unwrap_or_default());
        reply
    }

    async fn send(&self, service: &str, headers: &[(&str, &str)], body: String) -> String {
        let identity = self.credentials.clone().into();
        let params = SigningParams::builder().identity(&identity).region(REGION).name(service);
        let params = params
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .unwrap()
            .into();
        let request = SignableRequest::new(
            "POST",
            &self.url,
            headers.iter().copied(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let (signature, _) = sign(request.unwrap(), &params).unwrap().into_parts();
        let mut request = http_client().unwrap().post(&self.url);
        for (name, value) in headers.iter().copied().chain(signature.headers()) {
            request = request.header(name, value);
        }
        request.body(body).send().await.unwrap().text().await.unwrap()
    }
}

impl Reply {
    fn from_xml(text: &str) -> Self {
        let (mut reader, mut path, mut leaves) =
            (quick_xml::Reader::from_str(text), Vec::new(), Vec::new());
        loop {
            match reader.read_event().unwrap() {
                Event::Start(tag) => path.push(tag.local_name().as_ref().to_owned()),
                Event::End(_) => drop(path.pop()),
                Event::Text(text) if !text.trim().is_empty() => {
                    leaves.push((format!("/{}", path.join("/")), text.to_string()))
                }
                Event::Eof => return Self(leaves),
                _ => {}
            }
        }
    }

    fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, value)| self.add_json(&format!("{path}/{key}"), value)),
            Value::Array(items) => items.iter().for_each(|item| self.add_json(path, item)),
            Value::String(text) => self.0.push((path.to_owned(), text.clone())),
            other => self.0.push((path.to_owned(), other.to_string())),
        }
    }

    /// The text of each leaf whose path ends in `/end`.
    fn all(&self, end: &str) -> Vec<&str> {
        let end = format!("/{end}");
        self.0
            .iter()
            .filter(|(path, _)| path.ends_with(&end))
            .map(|(_, text)| text.as_str())
            .collect()
    }

    fn first(&self, end: &str) -> &str {
        let found = self.all(end);
        assert!(!found.is_empty(), "there is no {end} in {self:?}");
        found[0]
    }
}

/// An instant fleet from the template "nodes", with one override for each type in order of priority.
fn fleet(token: &str, count: u32, subnet: &str, types: &[&str]) -> String {
    let mut form = format!(
        "Type=instant&ClientToken={token}&OnDemandOptions.AllocationStrategy=prioritized\
         &TargetCapacitySpecification.TotalTargetCapacity={count}\
         &TargetCapacitySpecification.DefaultTargetCapacityType=on-demand\
         &TagSpecification.1.ResourceType=instance&TagSpecification.1.Tag.1.Key=team&TagSpecification.1.Tag.1.Value=a\
         &LaunchTemplateConfigs.1.LaunchTemplateSpecification.LaunchTemplateName=nodes\
         &LaunchTemplateConfigs.1.LaunchTemplateSpecification.Version=1"
    );
    for (number, name) in (1..).zip(types) {
        let entry = format!("&LaunchTemplateConfigs.1.Overrides.{number}");
        form += &format!(
            "{entry}.InstanceType={name}{entry}.SubnetId={subnet}{entry}.Priority={number}"
        );
    }
    form
}

/// Makes the template "nodes", and returns the reply.
async fn create_template(client: &Client) -> Reply {
    let images =
        client.ec2("DescribeImages", "Filter.1.Name=architecture&Filter.1.Value.1=x86_64").await;
    let form = format!(
        "LaunchTemplateName=nodes&LaunchTemplateData.ImageId={}&LaunchTemplateData.UserData=eA%3D%3D\
         &LaunchTemplateData.IamInstanceProfile.Name=node\
         &TagSpecification.1.ResourceType=launch-template&TagSpecification.1.Tag.1.Key=team&TagSpecification.1.Tag.1.Value=a",
        images.first("imageId")
    );
    client.ec2("CreateLaunchTemplate", &form).await
}
