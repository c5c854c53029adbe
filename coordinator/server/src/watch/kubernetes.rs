//! Keeps the cache up to date with the API server.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use Need::{Secondary, Vital};
use drover_api::{DisruptionPause, EC2NodeClass, NodeClaim, NodePool, NodeRollout};
use drover_cloud::class::NodeClass;
use drover_planner::outage::Scope;
use drover_planner::snapshot::{OptionalKind, Unreadable};
use futures::future::{BoxFuture, join};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1 as policy;
use k8s_openapi::api::storage::v1 as storage;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::warn;

use super::optional::follow_optional;
use super::pods::{bridge_relists, lose_pod, take_pod};
use crate::cache::{Index, LeanPod, State, Store, with_resolved};
use crate::context::Coordinator;
use crate::events::EventInfo;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A watch that recovers says nothing, so it is trusted again once a retry has passed quietly. This
/// outlasts an attempt to connect.
const RESYNC_GRACE: drover_api::Duration = drover_api::Duration::from_secs(7);
/// A watch is renewed this often, which bounds how long one can be dead without a word.
const WATCH_SECONDS: u32 = 60;

/// Whether decisions stop while a watch fails.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Vital,
    /// An old view can only misplace a pod, which is less harm than not replacing a spot node.
    Secondary,
}

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Watched
    for K
{
}

pub async fn watch_cluster(coordinator: &Coordinator) {
    // Finished pods take no room, and a cluster can hold very many.
    let unfinished = all().fields("status.phase!=Succeeded,status.phase!=Failed");
    let c = coordinator;
    // Unlike a join, this polls only the watch that has something to say.
    let mut watches = FuturesUnordered::from_iter([
        follow_own(c, |state| &mut state.pools, take_pool),
        follow_own(c, |state| &mut state.classes, take_class),
        follow_own(c, |state| &mut state.claims, State::take_claim),
        follow_pods(c, unfinished),
        follow_own(c, |state| &mut state.rollouts, |_, it: &NodeRollout| it.clone()),
        follow_own(c, |state| &mut state.pauses, |_, it: &DisruptionPause| it.clone()),
        follow::<policy::PodDisruptionBudget, _>(c, Vital, |state| &mut state.pod_budgets),
        follow::<core::Node, _>(c, Vital, |state| &mut state.nodes),
        follow::<apps::DaemonSet, _>(c, Vital, |state| &mut state.daemon_sets),
        follow::<core::Namespace, _>(c, Secondary, |state| &mut state.namespaces),
        follow::<core::PersistentVolumeClaim, _>(c, Secondary, |state| &mut state.volume_claims),
        follow::<core::PersistentVolume, _>(c, Secondary, |state| &mut state.volumes),
        follow::<storage::StorageClass, _>(c, Secondary, |state| &mut state.storage_classes),
        follow::<storage::CSINode, _>(c, Secondary, |state| &mut state.csi_nodes),
        follow::<storage::VolumeAttachment, _>(c, Secondary, |state| &mut state.volume_attachments),
    ]);
    watches.extend(OptionalKind::ALL.iter().map(|it| follow_optional(c, it, all()).boxed()));
    watches.count().await;
}

fn all() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

fn follow<K: Watched, V: PartialEq + for<'a> From<&'a K> + 'static>(
    coordinator: &Coordinator,
    need: Need,
    store: fn(&mut State) -> &mut Store<V>,
) -> BoxFuture<'_, ()> {
    let (view, changed) = (|_: &mut State, it: &K| Some(it.into()), &coordinator.cache.changed);
    follow_with(coordinator, (all(), need), store, view, |_, _| {}, changed).boxed()
}

/// One object that cannot be read must neither hide the others of its kind nor pass for absent.
fn follow_own<K: Watched, V: PartialEq + 'static>(
    coordinator: &Coordinator,
    store: fn(&mut State) -> &mut Store<V>,
    take: fn(&mut State, &K) -> V,
) -> BoxFuture<'_, ()> {
    let key = |object: &DeserializeGuard<K>| (K::kind(&()).into_owned(), object.name_any());
    let convert = move |state: &mut State, object: &DeserializeGuard<K>| match &object.0 {
        Ok(readable) => {
            state.unreadable.remove(&key(object));
            Some(take(state, readable))
        }
        Err(invalid) => {
            let unreadable = Unreadable::new(&K::kind(&()), &invalid.metadata, &invalid.error);
            let info = EventInfo::warning("Unreadable", unreadable.to_string());
            coordinator.events.publish(object.object_ref(&()), info);
            // To act on an old version of a claim could undo what a newer one says.
            if unreadable.kind == NodeClaim::kind(&()) {
                state.claims.forget(&unreadable.name);
            }
            state.unreadable.insert(key(object), unreadable);
            None
        }
    };
    let forget = move |state: &mut State, it: &_| drop(state.unreadable.remove(&key(it)));
    follow_with(coordinator, (all(), Vital), store, convert, forget, &coordinator.cache.changed)
        .boxed()
}

fn follow_pods(coordinator: &Coordinator, config: watcher::Config) -> BoxFuture<'_, ()> {
    let take = |state: &mut State, pod: &LeanPod| Some(take_pod(state, &pod.0, coordinator.now()));
    let lose = |state: &mut State, pod: &LeanPod| lose_pod(state, pod.meta(), coordinator.now());
    let changed = &coordinator.cache.debounced;
    let follow = follow_with(
        coordinator,
        (config.clone(), Vital),
        |state| &mut state.pods,
        take,
        lose,
        changed,
    );
    join(follow, bridge_relists(coordinator, config)).map(drop).boxed()
}

async fn follow_with<K: Watched, V: PartialEq, I: Index<V>>(
    coordinator: &Coordinator,
    (config, need): (watcher::Config, Need),
    store: fn(&mut State) -> &mut Store<V, I>,
    convert: impl Fn(&mut State, &K) -> Option<V>,
    before_deletion: impl Fn(&mut State, &K),
    changed: &Notify,
) {
    let cache = &coordinator.cache;
    let mut events = pin!(watcher(Api::<K>::all(coordinator.kube.clone()), config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                let state = &mut cache.read();
                state.unreadable.retain(|(kind, _), _| *kind != K::kind(&()));
                store(state).begin_listing();
                if state.pods.is_listed() && K::kind(&()) == LeanPod::kind(&()) {
                    // They may have been bound or deleted since, and must not cause a launch.
                    let pending: Vec<_> = state.pods.index.pending.keys().cloned().collect();
                    pending.iter().for_each(|it| state.pods.remove(it));
                    cache.relisting_pods.notify_one();
                }
            }
            Ok(Event::InitDone) => cache.update(|state| store(state).end_listing()),
            Ok(Event::Delete(object)) => {
                let state = &mut cache.read();
                before_deletion(state, &object);
                store(state).observe_deletion(object.meta());
                changed.notify_one();
            }
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let state = &mut cache.read();
                if convert(state, &object)
                    .is_some_and(|view| store(state).observe(object.meta(), view))
                {
                    changed.notify_one();
                }
            }
            // A watch that has fallen too far behind is routine, and is followed by a new listing.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                let (kind, now) = (K::plural(&()), coordinator.now());
                if need == Vital {
                    warn!("cannot watch {kind}, so nothing is decided until that works: {error}");
                    cache.update(|state| {
                        state.stale_until = RESYNC_GRACE.after(now);
                        state.observer.note_gap(now, state.stale_until);
                    });
                } else {
                    warn!(
                        "cannot watch {kind}, so the last that was seen of them is used: {error}"
                    );
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

fn take_pool(state: &mut State, pool: &NodePool) -> NodePool {
    if state.pools.get(&pool.metadata).is_some_and(|old| old.spec != pool.spec) {
        state.backoff.reset(|scope| *scope == Scope::Pool(pool.name_any()));
    }
    pool.clone()
}

fn take_class(state: &mut State, class: &EC2NodeClass) -> (EC2NodeClass, Arc<NodeClass>) {
    if state.classes.get(&class.metadata).is_some_and(|old| old.0.spec != class.spec) {
        let name = class.name_any();
        let uses_it = |pool: &str| {
            state
                .pools
                .named(pool)
                .is_some_and(|it| it.spec.template.spec.node_class_ref.name == name)
        };
        state.backoff.reset(|scope| match scope {
            Scope::Pool(pool) => uses_it(pool),
            Scope::Class(class) | Scope::InstanceType { class, .. } => *class == name,
            _ => false,
        });
    }
    with_resolved(class)
}
