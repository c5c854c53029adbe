//! A copy of the objects of a cluster, read with the user's credentials and no right to write.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drover_api::{DisruptionPause, EC2NodeClass, NodeClaim, NodePool, NodeRollout};
use drover_explain::Decision;
use drover_planner::Snapshot;
use drover_planner::cluster::Interner;
use drover_planner::snapshot::OptionalKind;
use drover_planner::snapshot::Unreadable;
use futures::stream::{LocalBoxStream, SelectAll};
use futures::{StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::{
    apps::v1 as apps, core::v1 as core, policy::v1 as policy, storage::v1 as storage,
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::connect::{REQUEST_TIMEOUT, root_cause};
use crate::coordinator::LEASE;
use crate::terminal::remark;

/// What has been read. The snapshot lacks what only a coordinator knows, such as prices.
#[derive(Default)]
pub(crate) struct Observed {
    pub snapshot: Snapshot,
    pub decisions: Vec<Decision>,
    /// When a coordinator last renewed its Lease.
    pub last_heartbeat: Option<Timestamp>,
}

/// One object, reduced to what it adds to the whole.
type Item = Box<dyn Fn(&mut Observed)>;
/// By namespace and name.
type Items = BTreeMap<(Option<String>, String), Item>;
type Change = watcher::Result<Event<((Option<String>, String), Item)>>;

#[derive(Default)]
struct Kind {
    plural: String,
    /// Whether to do without it when the user may not list it.
    optional: bool,
    items: Option<Items>,
    /// A listing under way, which takes the place of `items` once it is whole.
    listing: Items,
    /// Set if a cluster may not serve it.
    api_version: Option<String>,
    /// The cluster has no such kind.
    absent: bool,
}

pub(crate) struct Mirror {
    client: Client,
    follow: bool,
    kinds: Vec<Kind>,
    changes: SelectAll<LocalBoxStream<'static, (usize, Change)>>,
}

impl Mirror {
    /// With `follow` it goes on watching after the first listing.
    pub(crate) fn new(client: &Client, follow: bool) -> Self {
        Self { client: client.clone(), follow, kinds: Vec::new(), changes: SelectAll::new() }
    }

    /// Pools and their claims.
    pub(crate) fn with_pools(mut self) -> Self {
        self.own::<NodePool>(|it| &mut it.pools);
        self.own::<NodeClaim>(|it| &mut it.claims);
        self
    }

    /// drover's own objects, Nodes and pods.
    pub(crate) fn with_fleet(mut self) -> Self {
        self = self.with_pools();
        self.own::<NodeRollout>(|it| &mut it.rollouts);
        // A role that was made before there were pauses must still be able to see the rest.
        self.add("", true, |pause: DisruptionPause| item(pause, |it| &mut it.pauses));
        self.add_optional(&OptionalKind::COMMITMENT);
        self.view::<core::Node, _>(|it| &mut it.cluster.nodes);
        let interner = RefCell::new(Interner::default());
        let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
        self.add(unfinished, false, move |pod: core::Pod| {
            item(interner.borrow_mut().pod(&pod), |it| &mut it.cluster.pods)
        });
        self
    }

    /// All else that bears on a plan.
    pub(crate) fn with_planning(mut self) -> Self {
        self.add("", false, |class: EC2NodeClass| {
            let class = drover_ec2::resolve(class);
            Box::new(move |all| all.snapshot.classes.push(Arc::clone(&class)))
        });
        self.view::<apps::DaemonSet, _>(|it| &mut it.cluster.daemon_sets);
        self.view::<policy::PodDisruptionBudget, _>(|it| &mut it.cluster.pod_budgets);
        self.view::<core::Namespace, _>(|it| &mut it.cluster.namespaces);
        self.view::<core::PersistentVolumeClaim, _>(|it| &mut it.cluster.volume_claims);
        self.view::<core::PersistentVolume, _>(|it| &mut it.cluster.volumes);
        self.view::<storage::StorageClass, _>(|it| &mut it.cluster.storage_classes);
        self.view::<storage::CSINode, _>(|it| &mut it.cluster.csi_nodes);
        let others = OptionalKind::ALL.iter().filter(|it| it.kind != OptionalKind::COMMITMENT.kind);
        others.for_each(|it| self.add_optional(it));
        self
    }

    /// The Events about drover's objects that a field selector picks.
    pub(crate) fn with_decisions(mut self, fields: &str) -> Self {
        let fields = format!("involvedObject.apiVersion=drover.dev/v1,{fields}");
        self.add(&fields, true, |event: core::Event| {
            let decision = decision(event);
            Box::new(move |all| all.decisions.push(decision.clone()))
        });
        self
    }

    pub(crate) fn with_heartbeat(mut self) -> Self {
        self.add(&format!("metadata.name={LEASE}"), true, |lease: Lease| {
            let renewed = lease.spec.and_then(|it| it.renew_time).map(|it| it.0);
            Box::new(move |all| all.last_heartbeat = all.last_heartbeat.max(renewed))
        });
        self
    }

    fn own<K: Listable>(&mut self, list: fn(&mut Snapshot) -> &mut Vec<Arc<K>>) {
        self.add("", false, move |mut object: K| {
            object.meta_mut().managed_fields = None;
            item(object, list)
        });
    }

    fn view<K: Listable, V>(&mut self, list: fn(&mut Snapshot) -> &mut Vec<Arc<V>>)
    where
        V: for<'a> From<&'a K> + 'static,
    {
        self.add("", false, move |object: K| item(V::from(&object), list));
    }

    fn add<K: Listable>(
        &mut self,
        fields: &str,
        optional: bool,
        reduce: impl Fn(K) -> Item + 'static,
    ) {
        let reduce = move |object: DeserializeGuard<K>| {
            let key = (object.namespace(), object.name_any());
            let item = object.0.map_or_else(
                |invalid| {
                    let it = Unreadable::new(&K::kind(&()), &invalid.metadata, &invalid.error);
                    remark(&it);
                    Box::new(move |all: &mut Observed| all.snapshot.unreadable.push(it.clone()))
                        as Item
                },
                &reduce,
            );
            (key, item)
        };
        let kind = Kind {
            plural: K::plural(&()).into_owned(),
            optional,
            api_version: Some(K::api_version(&()).into_owned())
                .filter(|it| *it == NodePool::api_version(&())),
            ..Kind::default()
        };
        self.watch(Api::all(self.client.clone()), fields, kind, reduce);
    }

    fn add_optional(&mut self, it: &'static OptionalKind) {
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(it.group, it.version, it.kind),
            it.plural,
        );
        let reduce = |object: DynamicObject| {
            let view = (it.read)(json!(object)).inspect_err(|error| {
                remark(format_args!("cannot read {} {}: {error}", it.kind, object.name_any()))
            });
            let item: Item =
                Box::new(move |all| view.iter().for_each(|it| all.snapshot.add(it.clone())));
            ((object.namespace(), object.name_any()), item)
        };
        let kind = Kind {
            plural: it.plural.to_owned(),
            optional: true,
            api_version: Some(resource.api_version.clone()),
            ..Kind::default()
        };
        self.watch(Api::all_with(self.client.clone(), &resource), "", kind, reduce);
    }

    fn watch<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static>(
        &mut self,
        api: Api<K>,
        fields: &str,
        kind: Kind,
        reduce: impl Fn(K) -> ((Option<String>, String), Item) + 'static,
    ) {
        let convert = move |event| match event {
            Event::Init => Event::Init,
            Event::InitDone => Event::InitDone,
            Event::InitApply(object) => Event::InitApply(reduce(object)),
            Event::Apply(object) => Event::Apply(reduce(object)),
            Event::Delete(object) => Event::Delete(reduce(object)),
        };
        let config = watcher::Config::default().fields(fields);
        let (index, follow) = (self.kinds.len(), self.follow);
        let changes = watcher(api, config).default_backoff();
        // Left alone after its listing, a watcher never asks for the right to watch.
        let changes = futures::stream::unfold(Some(Box::pin(changes)), move |changes| async move {
            let mut changes = changes?;
            let change = changes.next().await?;
            let done = !follow && matches!(change, Ok(Event::InitDone));
            Some((change, (!done).then_some(changes)))
        });
        let changes = changes.map(move |change| (index, change.map(&convert)));
        self.changes.push(changes.boxed_local());
        self.kinds.push(kind);
    }

    /// Waits until every kind has been listed.
    pub(crate) async fn read(&mut self) -> Result<Observed> {
        if self.kinds.iter().all(|it| it.items.is_none()) {
            self.look_for_kinds().await;
        }
        while let Some(kind) = self.kinds.iter().find(|it| it.items.is_none()) {
            let silent = format!("the API server does not answer a request for {}", kind.plural);
            let change = tokio::time::timeout(REQUEST_TIMEOUT, self.next_change()).await;
            change.ok().context(silent)??;
        }
        let mut observed = Observed::default();
        let items = self.kinds.iter().flat_map(|it| &it.items).flatten();
        items.for_each(|(_, item)| item(&mut observed));
        Ok(observed)
    }

    /// A user with narrow rights is refused even a kind that does not exist, but anyone may ask
    /// which do. If this fails in another way, the listings say why.
    async fn look_for_kinds(&mut self) {
        let client = &self.client;
        let looks = self.kinds.iter_mut().map(|kind| async move {
            let Some(version) = kind.api_version.as_ref().filter(|it| it.contains('/')) else {
                return;
            };
            kind.absent = match tokio::time::timeout(
                REQUEST_TIMEOUT,
                client.list_api_group_resources(version),
            )
            .await
            {
                Ok(Ok(served)) => served.resources.iter().all(|it| it.name != kind.plural),
                Ok(Err(kube::Error::Api(status))) => status.code == 404,
                _ => false,
            };
            kind.items = kind.absent.then(Items::new);
        });
        future::join_all(looks).await;
    }

    /// Takes in one change. After an error it can be called again, and retries with back-off.
    pub(crate) async fn next_change(&mut self) -> Result<()> {
        let Some((index, change)) = self.changes.next().await else {
            return future::pending().await;
        };
        self.kinds.get_mut(index).map_or(Ok(()), |kind| kind.take(change))
    }

    /// To be called after [`Self::read`].
    pub(crate) fn require_drover(&self) -> Result<()> {
        let pools = NodePool::plural(&());
        if self.kinds.iter().any(|it| it.absent && it.plural == pools) {
            bail!(
                "drover is not installed in this cluster; `drover plan --live` shows what it would do there"
            );
        }
        Ok(())
    }
}

impl Kind {
    fn take(&mut self, change: Change) -> Result<()> {
        match change {
            Err(_) if self.absent => {}
            Ok(Event::Init) => self.listing.clear(),
            Ok(Event::InitApply((key, item))) => drop(self.listing.insert(key, item)),
            Ok(Event::InitDone) => self.items = Some(std::mem::take(&mut self.listing)),
            Ok(Event::Apply((key, item))) => {
                drop(self.items.get_or_insert_default().insert(key, item))
            }
            Ok(Event::Delete((key, _))) => drop(self.items.get_or_insert_default().remove(&key)),
            // It has fallen behind, and lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(watcher::Error::InitialListFailed(error)) => self.do_without(error)?,
            Err(_) if self.optional => {}
            Err(error) => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                bail!("cannot watch {}: {cause}", self.plural);
            }
        }
        Ok(())
    }

    fn do_without(&mut self, error: kube::Error) -> Result<()> {
        let plural = &self.plural;
        match &error {
            kube::Error::Api(status) if status.code == 404 => self.absent = true,
            _ if self.optional && self.items.is_some() => {}
            _ if self.optional => {
                remark(format_args!("Going on without {plural}: {}", root_cause(error)))
            }
            kube::Error::Api(status) if status.code == 403 => {
                bail!("{}; ask for the right to list {plural} in all namespaces", status.message)
            }
            _ => bail!("cannot list {plural}: {}", root_cause(error)),
        }
        self.items.get_or_insert_default();
        Ok(())
    }
}

trait Listable: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Listable
    for K
{
}

fn item<V: 'static>(value: V, list: fn(&mut Snapshot) -> &mut Vec<Arc<V>>) -> Item {
    let value = Arc::new(value);
    Box::new(move |all| list(&mut all.snapshot).push(Arc::clone(&value)))
}

fn decision(event: core::Event) -> Decision {
    let created = event.metadata.creation_timestamp.map(|it| it.0);
    Decision {
        at: event.event_time.map(|it| it.0).or(created).unwrap_or_default(),
        warning: event.type_.as_deref() == Some("Warning"),
        reason: event.reason.unwrap_or_default(),
        kind: event.involved_object.kind.unwrap_or_default(),
        name: event.involved_object.name.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    }
}
