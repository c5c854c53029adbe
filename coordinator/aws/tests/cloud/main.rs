//! The real SDK calls, against the sandbox's AWS server and against moto, both on loopback.
#![allow(clippy::unwrap_used, reason = "these helpers serve only tests")]

mod classes;
mod instances;
mod launches;
mod moto;

use std::collections::BTreeMap;

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use drover_api::fleet::FleetRequest;
use drover_api::{CapacityType, EC2NodeClass};
use drover_aws::{AgentSettings, Cloud, Failure, Launch, Offering, Settings};
use drover_sandbox::{Aws, CLUSTER, REGION};
use jiff::Timestamp;
use serde_json::{Value, json};

async fn config(url: &str, access_key: String, secret_key: String) -> SdkConfig {
    let keys = SharedCredentialsProvider::new(Credentials::new(
        access_key, secret_key, None, None, "test",
    ));
    let config = drover_interruption::sdk::load_with(None, Some(REGION), Some(url)).await;
    config.into_builder().credentials_provider(keys).build()
}

fn settings() -> Settings {
    Settings { cluster_name: CLUSTER.to_owned(), ..Settings::default() }
}

async fn connect(aws: &Aws, settings: Settings) -> Result<Cloud, drover_aws::Error> {
    Cloud::connect(&config(aws.url(), aws.access_key(), aws.secret_key()).await, settings).await
}

async fn start() -> (Aws, Cloud) {
    let aws = Aws::start().await.unwrap();
    let cloud = connect(&aws, settings()).await.unwrap();
    (aws, cloud)
}

/// Resolves the usual class with these fields set, or removed where they are null.
async fn resolve(cloud: &Cloud, fields: Value) -> EC2NodeClass {
    let mut spec = json!({
        "role": "node",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": [{"tags": {"drover.dev/discovery": CLUSTER}}],
    });
    let map = spec.as_object_mut().unwrap();
    map.extend(fields.as_object().unwrap().clone());
    map.retain(|_, value| !value.is_null());
    let mut class = EC2NodeClass::new("default", serde_json::from_value(spec).unwrap());
    class.metadata.generation = Some(1);
    class.status = Some(cloud.resolve_class(&class, Timestamp::now()).await);
    class
}

/// `REASON: MESSAGE` of the Ready condition.
fn readiness(class: &EC2NodeClass) -> String {
    let ready = class.status.as_ref().unwrap().conditions.get("Ready").unwrap();
    format!("{}: {}", ready.reason, ready.message)
}

struct Order {
    /// Instance types, each with the last letter of its zone.
    offerings: &'static [(&'static str, char)],
    count: u32,
    capacity_type: CapacityType,
    labels: BTreeMap<String, String>,
}

fn order(count: u32, offerings: &'static [(&'static str, char)]) -> Order {
    Order { offerings, count, capacity_type: CapacityType::OnDemand, labels: BTreeMap::new() }
}

impl Order {
    async fn prepare(&self, cloud: &Cloud, class: &EC2NodeClass) -> Result<FleetRequest, Failure> {
        let offering = |(name, zone): &(&str, char)| Offering {
            instance_type: (*name).to_owned(),
            zone: format!("{REGION}{zone}"),
            price_per_hour: 0.0,
        };
        let launch = Launch {
            all_or_nothing: false,
            class,
            pool: "web",
            labels: &self.labels,
            taints: &[],
            capacity_type: self.capacity_type,
            offerings: &self.offerings.iter().map(offering).collect::<Vec<_>>(),
            count: self.count,
            token: &format!("{:x}", fastrand::u128(..)),
            agent: &AgentSettings::default(),
            warm: None,
        };
        cloud.prepare_launch(&launch).await
    }

    async fn launch(&self, cloud: &Cloud, class: &EC2NodeClass) -> drover_aws::LaunchResult {
        assert_eq!(readiness(class), "Ready: ");
        cloud.create_fleet(&self.prepare(cloud, class).await.unwrap()).await.unwrap()
    }
}

fn ids(fleet: &drover_aws::LaunchResult) -> Vec<String> {
    fleet.instances.iter().map(|it| it.id.clone()).collect()
}
