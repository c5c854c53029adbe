//! drover's calls to EC2, SSM, Pricing, EKS and IAM. No SDK type but the configuration crosses
//! this crate's boundary.
//!
//! A launch takes three steps: [`Cloud::prepare_launch`] gives a request, the caller stores it,
//! and [`Cloud::create_fleet`] sends it, as often as it takes to get a definite answer.
//!
//! All that a [`Cloud`] remembers is a cache. A new one carries on where a dead one stopped.

mod api;
mod catalog;
mod class;
mod cleanup;
mod cluster;
mod commitments;
mod doctor;
mod error;
mod failure;
mod fleet;
mod instances;
mod launch;
mod limit;
mod power;
mod provider;
mod subnets;
mod template_data;
mod templates;
mod zonal_shift;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_config::SdkConfig;
use drover_cloud::catalog::Catalog;
use jiff::Timestamp;
use tokio::time::Instant;

pub use catalog::read_catalog;
pub use cluster::Settings;
pub use commitments::read_commitments;
pub use doctor::Installation;
pub use drover_api::nodeclaim::Offering;
pub use drover_cloud::provider::{
    AgentSettings, Failure, Identity, Instance, InstanceState, LaunchResult, Launched, Notices,
    ScheduledEvent, Status,
};
pub use error::Error;
pub use launch::Launch;
pub use power::Outcomes;

/// AWS, as one cluster sees it. Clones share their rate limits and caches.
#[derive(Clone)]
pub struct Cloud(Arc<Shared>);

struct Shared {
    api: api::Api,
    settings: Settings,
    memory: Mutex<Memory>,
    /// The roles in each instance profile, and when they were read.
    roles: tokio::sync::Mutex<HashMap<String, (Vec<String>, Instant)>>,
}

struct Memory {
    facts: cluster::Facts,
    /// The last one read; until then the built-in one.
    catalog: Arc<Catalog>,
    subnets: subnets::Subnets,
    /// The launch templates known to exist, and when each was last used.
    templates: HashMap<String, Timestamp>,
    /// Since when no class has named each of drover's instance profiles.
    unwanted_profiles: HashMap<String, Timestamp>,
}

impl Cloud {
    /// Asks EKS for whatever `settings` leaves out.
    pub async fn connect(config: &SdkConfig, settings: Settings) -> Result<Self, Error> {
        let api = api::Api::new(config)?;
        let memory = Memory {
            facts: cluster::discover(&api, &settings).await?,
            catalog: Arc::new(drover_ec2::built_in_catalog()),
            subnets: subnets::Subnets::default(),
            templates: HashMap::new(),
            unwanted_profiles: HashMap::new(),
        };
        Ok(Self(Arc::new(Shared {
            api,
            settings,
            memory: Mutex::new(memory),
            roles: tokio::sync::Mutex::default(),
        })))
    }

    /// Asks EKS again, so that image aliases follow an upgrade of the control plane.
    pub async fn refresh_cluster(&self) -> Result<(), Error> {
        let facts = cluster::discover(self.api(), self.settings()).await?;
        self.memory().facts = facts;
        Ok(())
    }

    pub fn region(&self) -> &str {
        &self.api().region
    }

    fn api(&self) -> &api::Api {
        &self.0.api
    }

    fn settings(&self) -> &Settings {
        &self.0.settings
    }

    fn cluster_name(&self) -> &str {
        &self.settings().cluster_name
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// 96 bits of SHA-256 in hexadecimal, for names that follow from content.
fn digest(parts: &[&str]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, parts.join("\0").as_bytes());
    hex::encode(&digest.as_ref()[..12])
}
