//! Keeps the store up to date with the API server.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use drover_api::{EC2NodeClass, NodePool, NodeRollout};
use drover_planner::cluster;
use drover_planner::outage::Scope;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1 as apps, core::v1 as core, policy::v1 as policy, storage::v1 as storage,
};
use kube::core::{DeserializeGuard, ObjectMeta};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::warn;

use super::{LeanPod, State, Table};
use crate::Coordinator;
use crate::events::Note;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A watch that recovers says nothing, so it is trusted again once a retry has passed quietly. This
/// outlasts an attempt to connect.
const DISTRUST_FOR: drover_api::Duration = drover_api::Duration::from_secs(7);
/// A watch is renewed this often, which bounds how long one can be dead without a word.
const WATCH_SECONDS: u32 = 60;

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Watched
    for K
{
}

pub async fn watch_cluster(coordinator: &Coordinator) {
    let all = || watcher::Config::default().timeout(WATCH_SECONDS);
    // Finished pods take no room, and a cluster can hold very many.
    let unfinished = all().fields("status.phase!=Succeeded,status.phase!=Failed");
    let c = coordinator;
    // Unlike a join, this polls only the watch that has something to say.
    let watches = FuturesUnordered::from_iter([
        follow(
            c,
            all(),
            |state| &mut state.pools,
            |state, pool| readable(c, pool).map(|pool| take_pool(state, pool)),
        ),
        follow(
            c,
            all(),
            |state| &mut state.classes,
            |state, class| readable(c, class).map(|class| take_class(state, class)),
        ),
        follow(
            c,
            all(),
            |state| &mut state.claims,
            |state, claim| readable(c, claim).map(|claim| state.take_claim(claim)),
        ),
        follow_pods(c, unfinished),
        follow(
            c,
            all(),
            |state| &mut state.rollouts,
            |_, rollout| readable::<NodeRollout>(c, rollout).cloned(),
        ),
        follow(c, all(), |state| &mut state.pod_budgets, view::<policy::PodDisruptionBudget, _>),
        follow(c, all(), |state| &mut state.nodes, view::<core::Node, _>),
        follow(c, all(), |state| &mut state.daemon_sets, view::<apps::DaemonSet, _>),
        follow(c, all(), |state| &mut state.namespaces, view::<core::Namespace, _>),
        follow(c, all(), |state| &mut state.volume_claims, view::<core::PersistentVolumeClaim, _>),
        follow(c, all(), |state| &mut state.volumes, view::<core::PersistentVolume, _>),
        follow(c, all(), |state| &mut state.storage_classes, view::<storage::StorageClass, _>),
        follow(c, all(), |state| &mut state.csi_nodes, view::<storage::CSINode, _>),
    ]);
    watches.count().await;
}

fn follow<'c, K: Watched, V: PartialEq + 'static>(
    coordinator: &'c Coordinator,
    config: watcher::Config,
    table: fn(&mut State) -> &mut Table<V>,
    convert: impl Fn(&mut State, &K) -> Option<V> + Send + 'c,
) -> BoxFuture<'c, ()> {
    let changed = &coordinator.store.changed;
    follow_with(coordinator, config, table, convert, |_, _| {}, changed).boxed()
}

fn follow_pods(coordinator: &Coordinator, config: watcher::Config) -> BoxFuture<'_, ()> {
    let take = |state: &mut State, pod: &LeanPod| Some(take_pod(state, &pod.0, coordinator.now()));
    let lose = |state: &mut State, pod: &LeanPod| lose_pod(state, pod.meta(), coordinator.now());
    let changed = &coordinator.store.nudged;
    follow_with(coordinator, config, |state| &mut state.pods, take, lose, changed).boxed()
}

async fn follow_with<K: Watched, V: PartialEq>(
    coordinator: &Coordinator,
    config: watcher::Config,
    table: fn(&mut State) -> &mut Table<V>,
    convert: impl Fn(&mut State, &K) -> Option<V>,
    before_deletion: impl Fn(&mut State, &K),
    changed: &Notify,
) {
    let store = &coordinator.store;
    let mut events = pin!(watcher(Api::<K>::all(coordinator.kube.clone()), config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => table(&mut store.read()).begin_listing(),
            Ok(Event::InitDone) => store.update(|state| table(state).end_listing()),
            Ok(Event::Delete(object)) => {
                let state = &mut store.read();
                before_deletion(state, &object);
                table(state).observe_deletion(object.meta());
                changed.notify_one();
            }
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let state = &mut store.read();
                if convert(state, &object)
                    .is_some_and(|view| table(state).observe(object.meta(), view))
                {
                    changed.notify_one();
                }
            }
            // A watch that has fallen too far behind is routine, and is followed by a new listing.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                warn!(
                    "cannot watch {}, so nothing is decided until that works: {error}",
                    K::plural(&())
                );
                let until = DISTRUST_FOR.after(coordinator.now());
                store.update(|state| (state.blind_until, state.observer.since) = (until, until));
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

fn view<K, V: for<'a> From<&'a K>>(_: &mut State, object: &K) -> Option<V> {
    Some(object.into())
}

/// One object that cannot be read must not hide the others of its kind.
fn readable<'a, K: Resource<DynamicType = ()>>(
    coordinator: &Coordinator,
    object: &'a DeserializeGuard<K>,
) -> Option<&'a K> {
    if let Err(invalid) = &object.0 {
        let message = format!(
            "drover cannot read this version of the object: {}; correct that field",
            invalid.error
        );
        coordinator.events.tell(object.object_ref(&()), Note::warning("Unreadable", message));
    }
    object.0.as_ref().ok()
}

fn take_pool(state: &mut State, pool: &NodePool) -> NodePool {
    if state.pools.get(&pool.metadata).is_some_and(|old| old.spec != pool.spec) {
        state.backoff.forgive(|scope| *scope == Scope::Pool(pool.name_any()));
    }
    pool.clone()
}

fn take_class(state: &mut State, class: &EC2NodeClass) -> EC2NodeClass {
    if state.classes.get(&class.metadata).is_some_and(|old| old.spec != class.spec) {
        let name = class.name_any();
        let uses_it = |pool: &str| {
            state
                .pools
                .named(pool)
                .is_some_and(|it| it.spec.template.spec.node_class_ref.name == name)
        };
        state.backoff.forgive(|scope| match scope {
            Scope::Pool(pool) => uses_it(pool),
            Scope::Class(class) | Scope::InstanceType { class, .. } => *class == name,
            _ => false,
        });
    }
    class.clone()
}

fn take_pod(state: &mut State, object: &core::Pod, now: Timestamp) -> cluster::Pod {
    let pod = state.interner.pod(object);
    let old =
        state.pods.get(&object.metadata).map(|old| (old.node.is_some(), old.deleting.is_some()));
    let has_moved =
        old != Some((pod.node.is_some(), pod.deleting.is_some())) && state.pods.is_current();
    if let Some(node) = pod.node.clone().filter(|_| has_moved && pod.is_workload()) {
        note_pod_change(state, node, now);
    }
    let is_news = state
        .pods
        .get(&object.metadata)
        .map_or(pod.node.is_none(), |old| old.unschedulable != pod.unschedulable);
    // While the scheduler is still placing a burst, it is too early to say what will be left over.
    if is_news && pod.is_workload() {
        state.last_arrival = now;
    }
    pod
}

/// A pod that finishes drops out of the watch without ever being marked for deletion.
fn lose_pod(state: &mut State, gone: &ObjectMeta, now: Timestamp) {
    let pod = state.pods.get(gone).filter(|pod| pod.is_workload() && pod.deleting.is_none());
    if let Some(node) = pod.and_then(|pod| pod.node.clone()) {
        note_pod_change(state, node, now);
    }
}

fn note_pod_change(state: &mut State, node: String, now: Timestamp) {
    if state.last_pod_change.insert(node, now).is_none() {
        state.last_pod_change.retain(|node, _| state.nodes.named(node).is_some());
    }
}
