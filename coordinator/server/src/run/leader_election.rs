//! Leadership by compare-and-swap on a Lease.
//!
//! No two hosts' clocks are compared. A follower takes over only after it has itself watched the
//! Lease stand still for its whole duration, and a leader gives up well before that.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const NAME: &str = "drover-coordinator";
const DURATION: Duration = Duration::from_secs(15);
/// Leaves requests that are already on their way 5 s to land before another leader can start.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Leadership {
    leases: Api<Lease>,
    lease: Lease,
    /// When the last successful write was sent.
    renewed: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Leadership {
    /// Waits for as long as another coordinator leads. A Lease in this identity's own name was left
    /// by an earlier run of the same container, and is taken at once. The Lease gets
    /// `annotations`, and `stand_by` is called whenever another is seen to hold it.
    pub async fn acquire(
        client: Client,
        namespace: &str,
        identity: &str,
        annotations: BTreeMap<String, String>,
        stand_by: impl Fn(),
    ) -> Self {
        let leases = Api::<Lease>::namespaced(client, namespace);
        let mut watched = None;
        loop {
            let renewed = Instant::now();
            let attempt = timeout(
                REQUEST_TIMEOUT,
                try_to_take(&leases, identity, &annotations, &mut watched),
            )
            .await;
            match attempt.context("the API server did not answer").and_then(|reply| Ok(reply?)) {
                Ok(Some(lease)) => {
                    return Self { leases, lease, renewed };
                }
                Ok(None) => stand_by(),
                Err(error) => warn!("cannot take the Lease {namespace}/{NAME}: {error:#}"),
            }
            let left =
                watched.as_ref().and_then(|(_, since)| DURATION.checked_sub(since.elapsed()));
            sleep(left.map_or(LOOK_EVERY, |left| left.min(LOOK_EVERY))).await;
        }
    }

    /// Renews until that fails for too long. The caller must then stop acting at once.
    pub async fn hold(&mut self) -> anyhow::Error {
        loop {
            sleep(RENEW_EVERY).await;
            let give_up_at = self.renewed + GIVE_UP_AFTER;
            let sent = Instant::now();
            if sent >= give_up_at {
                return anyhow::anyhow!(
                    "this process stood still for too long to be sure of the Lease {NAME}"
                );
            }
            match timeout_at(give_up_at.min(sent + REQUEST_TIMEOUT), self.renew()).await {
                Ok(Ok(true)) => self.renewed = sent,
                Ok(Ok(false)) => {
                    return anyhow::anyhow!("another coordinator has taken the Lease {NAME}");
                }
                Ok(Err(error)) => warn!("cannot renew the Lease {NAME}: {error}"),
                Err(_) => warn!("cannot renew the Lease {NAME}: the API server did not answer"),
            }
            if Instant::now() + RENEW_EVERY >= self.renewed + GIVE_UP_AFTER {
                return anyhow::anyhow!(
                    "cannot renew the Lease {NAME}, so another coordinator may soon lead; check the connection to the API server"
                );
            }
        }
    }

    /// Returns whether the Lease is still this process's.
    async fn renew(&mut self) -> kube::Result<bool> {
        self.lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let mut reply = self.leases.replace(NAME, &PostParams::default(), &self.lease).await;
        if matches!(&reply, Err(kube::Error::Api(status)) if status.is_conflict()) {
            // A renewal whose reply was lost has moved the version on, but not the term.
            let current = self.leases.get(NAME).await?;
            if term(&current) != term(&self.lease) {
                return Ok(false);
            }
            self.lease.metadata = current.metadata;
            reply = self.leases.replace(NAME, &PostParams::default(), &self.lease).await;
        }
        self.lease = reply?;
        Ok(true)
    }

    /// Lets a follower take over without waiting. To be called only after acting has stopped.
    pub async fn release(mut self) -> anyhow::Result<()> {
        let release = async {
            if !self.renew().await? {
                bail!("another coordinator holds it");
            }
            self.lease.spec.get_or_insert_default().holder_identity = None;
            Ok(self.leases.replace(NAME, &PostParams::default(), &self.lease).await?)
        };
        timeout(REQUEST_TIMEOUT, release).await?.map(drop)
    }
}

fn term(lease: &Lease) -> (Option<&str>, Option<i32>) {
    (holder(lease), lease.spec.as_ref().and_then(|spec| spec.lease_transitions))
}

/// `watched` is the version last seen, and since when.
async fn try_to_take(
    leases: &Api<Lease>,
    identity: &str,
    annotations: &BTreeMap<String, String>,
    watched: &mut Option<(Option<String>, Instant)>,
) -> kube::Result<Option<Lease>> {
    let current = leases.get_opt(NAME).await?;
    let other = current.as_ref().and_then(holder).filter(|holder| *holder != identity);
    if let (Some(other), None) = (other, &watched) {
        info!("{other} leads; standing by");
    }
    // Someone may delete the Lease while its holder still acts.
    if other.is_some() || (current.is_none() && watched.is_some()) {
        let version = &current.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
        watched.take_if(|(seen, _)| seen != version);
        let (_, since) = watched.get_or_insert_with(|| (version.clone(), Instant::now()));
        if since.elapsed() < DURATION {
            return Ok(None);
        }
    }
    let now = Some(MicroTime(Timestamp::now()));
    let spec = Some(LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: DURATION.as_secs().try_into().ok(),
        acquire_time: now.clone(),
        renew_time: now,
        lease_transitions: Some(
            current
                .as_ref()
                .and_then(|lease| term(lease).1)
                .map_or(0, |count| count.wrapping_add(1)),
        ),
        ..LeaseSpec::default()
    });
    let reply = match current {
        Some(mut lease) => {
            lease.metadata.annotations.get_or_insert_default().extend(annotations.clone());
            leases.replace(NAME, &PostParams::default(), &Lease { spec, ..lease }).await
        }
        None => {
            let metadata = ObjectMeta {
                name: Some(NAME.to_owned()),
                annotations: Some(annotations.clone()),
                ..ObjectMeta::default()
            };
            leases.create(&PostParams::default(), &Lease { metadata, spec }).await
        }
    };
    match reply {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
        reply => reply.map(Some),
    }
}
