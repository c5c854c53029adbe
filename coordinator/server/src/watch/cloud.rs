//! Keeps the cache up to date with AWS, which can only be polled.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use drover_api::EC2NodeClass;
use drover_api::nodeclaim::{NoticeKind, Phase};
use drover_cloud::outage::{Outage, Scope};
use drover_planner::snapshot::{
    Instance, InstanceListing, InstanceState, InstanceStatus, WarmInstance,
};
use futures::future::join_all;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::commitments::follow_rates;
use crate::cache::{State, with_resolved};
use crate::context::Coordinator;
use crate::reply::{Reply, classify};

/// How often the cache is checked for something that wants looking up early.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const CATALOG_EVERY: Duration = Duration::from_secs(60 * 60);
const MAINTAIN_EVERY: Duration = Duration::from_secs(5 * 60);
const SHIFTS_EVERY: Duration = Duration::from_secs(15);
const CLASS_EVERY: Duration = Duration::from_secs(60);
const INSTANCES_EVERY: Duration = Duration::from_secs(30);
/// For those that are about to change, which are asked about by id.
const INSTANCES_SOON: Duration = Duration::from_secs(2);
/// Only instances that a decision waits for are asked about.
const STATUSES_EVERY: Duration = Duration::from_secs(15);

pub async fn watch_cloud(coordinator: &Coordinator) {
    let Coordinator { cloud, cache, .. } = coordinator;
    tokio::join!(
        repeat("read the instance types and their prices", CATALOG_EVERY, || async {
            let catalog = Arc::new(cloud.catalog().await?);
            cache.update(|state| state.catalog = Some(catalog));
            Ok(())
        }),
        repeat("renew the cluster's settings or clean up after launches", MAINTAIN_EVERY, || {
            maintain(coordinator)
        }),
        repeat("read the status checks of instances", STATUSES_EVERY, || read_statuses(
            coordinator
        )),
        repeat("read the cluster's zonal shifts", SHIFTS_EVERY, || read_shifts(coordinator)),
        follow_rates(coordinator),
        super::console::follow_consoles(coordinator),
        follow_instances(coordinator),
        follow_classes(coordinator),
    );
}

async fn repeat<F: Future<Output = Result<()>>>(what: &str, every: Duration, run: impl Fn() -> F) {
    loop {
        let outcome = run().await.inspect_err(|error| warn!("cannot {what}: {error:#}"));
        sleep(if outcome.is_ok() { every } else { RETRY_AFTER }).await;
    }
}

async fn maintain(coordinator: &Coordinator) -> Result<()> {
    let listed = || {
        let state = coordinator.cache.read();
        let is_current =
            state.claims.is_current() && state.classes.is_current() && state.pools.is_current();
        is_current.then(|| {
            // A pool can go back to these.
            let earlier = state
                .pools
                .iter()
                .flat_map(|it| &it.status)
                .flat_map(|it| it.last_good.iter().chain(&it.previous_good));
            let classes: Vec<_> =
                state.classes.iter().map(|it| it.1.kind.copy()).chain(earlier.cloned()).collect();
            (state.claims.to_vec(), classes)
        })
    };
    let (claims, classes) = loop {
        match listed() {
            Some(listed) => break listed,
            None => sleep(POLL_INTERVAL).await,
        }
    };
    let in_use: Vec<_> = claims.iter().filter_map(|claim| claim.state().fleet.as_ref()).collect();
    Ok(coordinator.cloud.maintain(&in_use, &classes, coordinator.now()).await?)
}

async fn read_shifts(coordinator: &Coordinator) -> Result<()> {
    let shifted = coordinator.cloud.shifted_zones().await?;
    let classes = coordinator.cache.read().classes.to_vec();
    let zones: BTreeMap<_, _> = classes.iter().flat_map(|it| &it.1.zones).flatten().collect();
    let shifts = zones.into_iter().filter_map(|(name, id)| {
        Some(Outage {
            scope: Scope::ZonalShift(name.clone()),
            until: *shifted.get(id)?,
            cause: "traffic is shifted away from it".to_owned(),
        })
    });
    let shifts: Vec<_> = shifts.collect();
    if coordinator.cache.read().zonal_shifts != shifts {
        coordinator.cache.update(|state| state.zonal_shifts = shifts);
    }
    Ok(())
}

async fn read_statuses(coordinator: &Coordinator) -> Result<()> {
    let asked_at = coordinator.now();
    let ids = coordinator.cache.read().instances_in_doubt(asked_at);
    if ids.is_empty() {
        coordinator.cache.read().statuses.clear();
        return Ok(());
    }
    let statuses = coordinator.cloud.statuses(&ids).await?.into_iter().map(|it| {
        let events = it.scheduled.iter().filter_map(|event| event.not_before).collect();
        (it.id, InstanceStatus { asked_at, is_impaired: it.is_impaired, events })
    });
    coordinator.cache.update(|state| state.statuses = statuses.collect());
    Ok(())
}

async fn follow_instances(coordinator: &Coordinator) {
    let mut listed_all: Option<Instant> = None;
    loop {
        let (asked_at, asked) = (coordinator.now(), Instant::now());
        let is_due = listed_all.is_none_or(|at| at.elapsed() >= INSTANCES_EVERY);
        let ids = (!is_due).then(|| changing_instances(&coordinator.cache.read()));
        if ids.as_ref().is_some_and(Vec::is_empty) {
            sleep(POLL_INTERVAL).await;
            continue;
        }
        let found = match coordinator.cloud.list(ids.as_deref()).await {
            Ok(found) => found,
            Err(error) => {
                warn!("cannot list the cluster's instances: {error}");
                sleep(RETRY_AFTER).await;
                continue;
            }
        };
        coordinator.cache.update(|state| {
            if is_due {
                (listed_all, state.instances) =
                    (Some(asked), Some(InstanceListing { asked_at, ..Default::default() }.into()));
            }
            let listing = Arc::make_mut(state.instances.get_or_insert_default());
            found.iter().for_each(|it| drop(listing.warm.remove(&it.id)));
            listing.warm.extend(found.iter().filter_map(listed_as_warm));
            listing.instances.extend(found.into_iter().filter_map(listed));
        });
        sleep(INSTANCES_SOON).await;
    }
}

/// Those that a claim waits for the end of, or that are on their way into or out of a warm pool.
fn changing_instances(state: &State) -> Vec<String> {
    let ending = state.claims.iter().map(|it| it.state()).filter(|it| {
        it.phase == Phase::Terminating
            || it.notices.iter().any(|it| it.kind == NoticeKind::StateChange)
    });
    let warming = state.instances.iter().flat_map(|it| &it.warm).filter(|it| !it.1.stopped);
    ending.filter_map(|it| it.instance_id.clone()).chain(warming.map(|it| it.0.clone())).collect()
}

fn listed_as_warm(it: &drover_cloud::provider::Instance) -> Option<(String, WarmInstance)> {
    use drover_cloud::provider::InstanceState::{ShuttingDown, Stopped, Terminated};
    let warm = WarmInstance {
        fingerprint: it.warm.clone().filter(|_| !matches!(it.state, ShuttingDown | Terminated))?,
        pool: it.pool.clone()?,
        instance_type: it.instance_type.clone(),
        zone: it.zone.clone(),
        location: it.subnet_id.clone(),
        image_id: it.image_id.clone(),
        stopped: it.state == Stopped,
    };
    Some((it.id.clone(), warm))
}

fn listed(instance: drover_cloud::provider::Instance) -> Option<(String, Instance)> {
    use drover_cloud::provider::InstanceState as Ec2;
    let state = match instance.state {
        Ec2::Pending | Ec2::Running => InstanceState::Up,
        Ec2::Stopping | Ec2::Stopped => InstanceState::Stopped,
        Ec2::ShuttingDown => InstanceState::ShuttingDown,
        Ec2::Terminated => InstanceState::Terminated,
    };
    let drover_cloud::provider::Instance {
        id, token, launch_time: launched_at, state_reason, ..
    } = instance;
    Some((id, Instance { state, launch_token: token?, launched_at, state_reason }))
}

async fn follow_classes(coordinator: &Coordinator) {
    // By uid: the generation that was last looked up, and when.
    let mut looked_up: HashMap<Option<String>, (Option<i64>, Instant)> = HashMap::new();
    loop {
        sleep(POLL_INTERVAL).await;
        let classes = coordinator.cache.read().classes.to_vec();
        let mut classes: Vec<_> = classes.iter().map(|it| (&it.0, it.1.is_ready())).collect();
        looked_up.retain(|uid, _| classes.iter().any(|(class, _)| class.uid() == *uid));
        classes.retain(|(class, is_ready)| {
            let fresh_for = if *is_ready { CLASS_EVERY } else { RETRY_AFTER };
            let last = looked_up.get(&class.uid());
            last.is_none_or(|(generation, at)| {
                *generation != class.metadata.generation || at.elapsed() >= fresh_for
            })
        });
        let classes: Vec<_> = classes.into_iter().map(|it| it.0).collect();
        looked_up.extend(
            classes.iter().map(|class| (class.uid(), (class.metadata.generation, Instant::now()))),
        );
        for (class, outcome) in classes
            .iter()
            .zip(join_all(classes.iter().map(|class| resolve(coordinator, class))).await)
        {
            if let Err(error) = outcome {
                warn!("cannot update the status of EC2NodeClass {}: {error:#}", class.name_any());
            }
        }
    }
}

async fn resolve(coordinator: &Coordinator, class: &EC2NodeClass) -> Result<()> {
    let status =
        coordinator.cloud.resolve(&drover_ec2::resolve(class.clone()), coordinator.now()).await;
    let status = serde_json::from_value(status)?;
    if status == class.status {
        return Ok(());
    }
    let classes = Api::<EC2NodeClass>::all(coordinator.kube.clone());
    let (name, params, class) =
        (class.name_any(), PostParams::default(), EC2NodeClass { status, ..class.clone() });
    let reply =
        tokio::time::timeout(RETRY_AFTER, classes.replace_status(&name, &params, &class)).await?;
    if let Reply::Done(class) = classify(reply)? {
        coordinator
            .cache
            .update(|state| state.classes.wrote(&class.metadata, with_resolved(&class)));
    }
    Ok(())
}
