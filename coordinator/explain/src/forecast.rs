//! Which nodes would roll, and when, if changed pools and classes were applied.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use drover_api::nodeclass::EC2NodeClassSpec;
use drover_api::nodeclass::EC2NodeClassStatus;
use drover_api::{EC2NodeClass, NodePool};
use drover_planner::Snapshot;
use drover_planner::forecast::{forecast, pool_removals};
use drover_planner::output::Blocker;
use jiff::Timestamp;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Roll {
    pub node: String,
    pub pool: String,
    pub cause: String,
    /// The fields of its pool and class that the files change, and that make nodes outdated.
    pub fields: Vec<String>,
    /// False if it depends on what a changed selector finds in AWS.
    pub certain: bool,
    /// The earliest that its pool's windows and budgets allow. `None` if it waits for a person.
    pub from: Option<Timestamp>,
    /// What else holds it now.
    pub held_by: Option<String>,
}

/// The snapshot as it would be just after `kubectl apply`.
pub fn apply(snapshot: &Snapshot, pools: Vec<NodePool>, classes: Vec<EC2NodeClass>) -> Snapshot {
    let mut changed = snapshot.clone();
    for pool in pools {
        match changed.pools.iter_mut().find(|it| it.metadata.name == pool.metadata.name) {
            Some(stored) => Arc::make_mut(stored).spec = pool.spec,
            None => changed.pools.push(Arc::new(pool)),
        }
    }
    for class in classes {
        match changed.classes.iter_mut().find(|it| Some(&it.name) == class.metadata.name.as_ref()) {
            Some(stored) => {
                // What AWS found for the stored selectors says nothing of those that a revert brings back.
                let statuses = snapshot.pools.iter().flat_map(|it| &it.status);
                let mut proven =
                    statuses.flat_map(|it| [&it.last_good, &it.previous_good]).flatten();
                let known = proven
                    .find(|it| it.name == stored.name && selects_alike(&it.spec, &class.spec));
                if let Some(mut it) = drover_ec2::edit(stored) {
                    if let Some(known) = known.filter(|_| !selects_alike(&it.spec, &class.spec)) {
                        let conditions = it.status.take().unwrap_or_default().conditions;
                        it.status = Some(EC2NodeClassStatus { conditions, ..known.status.clone() });
                    }
                    it.spec = class.spec;
                }
            }
            None => {
                // Only AWS could resolve it, and the class that it succeeds is the best guess.
                let name = class.metadata.name.as_deref().unwrap_or_default();
                let mut users = changed.pools.iter().filter(|pool| class_name(pool) == name);
                let former =
                    users.find_map(|pool| class_of(snapshot, pool.metadata.name.as_deref()?));
                changed.classes.push(drover_ec2::resolve(EC2NodeClass {
                    status: former.and_then(|it| it.status.clone()),
                    ..class
                }));
            }
        }
    }
    changed.pools.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    changed.classes.sort_by(|a, b| a.name.cmp(&b.name));
    changed
}

/// Objects that nothing has to be looked up for, as they would be just after `kubectl apply`.
pub fn apply_whole<K: Resource>(stored: &mut Vec<Arc<K>>, applied: Vec<K>) {
    stored.retain(|old| applied.iter().all(|it| it.meta().name != old.meta().name));
    stored.extend(applied.into_iter().map(Arc::new));
}

/// What becomes of a node whose pool is deleted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Removal {
    pub node: String,
    pub pool: String,
    /// Why it would stay for now.
    pub held_by: Option<String>,
}

/// Deletes every pool but these, as a GitOps tool that prunes would.
pub fn prune(snapshot: &mut Snapshot, kept: &[String]) {
    let is_gone =
        |pool: &mut Arc<NodePool>| !kept.iter().any(|it| pool.metadata.name.as_ref() == Some(it));
    for pool in snapshot.pools.extract_if(.., is_gone) {
        let own = snapshot
            .claims
            .iter_mut()
            .filter(|it| Some(&it.spec.node_pool) == pool.metadata.name.as_ref());
        for claim in own {
            Arc::make_mut(claim).status.get_or_insert_default().pool_disruption =
                pool.spec.disruption.pace();
        }
    }
}

pub fn removals(after: &Snapshot, now: Timestamp) -> Vec<Removal> {
    let nodes = node_names(after);
    let removals = pool_removals(after, now).into_iter().map(|it| Removal {
        node: nodes.get(it.claim.as_str()).map_or(it.claim.clone(), |name| (*name).clone()),
        pool: it.pool,
        held_by: it.blocker.map(|it| it.to_string()),
    });
    removals.collect()
}

/// By claim.
fn node_names(snapshot: &Snapshot) -> HashMap<&str, &String> {
    let claims = snapshot.claims.iter();
    claims.filter_map(|it| Some((it.name(), it.state().node_name.as_ref()?))).collect()
}

/// Every node that is outdated `after` the change, whether or not it was before.
pub fn rolls(before: &Snapshot, after: &Snapshot, now: Timestamp) -> Vec<Roll> {
    let reselects = |pool: &&str| {
        class_of(before, pool).zip(class_of(after, pool)).is_some_and(|(old, new)| {
            !selects_alike(&old.spec, &new.spec) && old.status == new.status
        })
    };
    let reselecting: BTreeSet<_> =
        after.pools.iter().filter_map(|it| it.metadata.name.as_deref()).filter(reselects).collect();
    let names = after.pools.iter().filter_map(|it| it.metadata.name.as_deref());
    let fields: HashMap<_, _> = names.map(|it| (it, rolling_fields(before, after, it))).collect();
    let nodes = node_names(after);
    let rolls = forecast(after, now)
        .into_iter()
        .filter(|it| it.drift.is_some() || reselecting.contains(it.pool.as_str()));
    let unsure = "its class selects images, subnets or security groups differently, and only AWS can say what it finds";
    rolls
        .map(|it| Roll {
            node: nodes.get(it.claim.as_str()).map_or(it.claim.clone(), |name| (*name).clone()),
            fields: fields.get(it.pool.as_str()).cloned().unwrap_or_default(),
            pool: it.pool,
            certain: it.drift.is_some(),
            cause: it.drift.map_or(unsure.to_owned(), |drift| drift.to_string()),
            from: it.rolls_from,
            held_by: it
                .roll_blocker
                .filter(|it| !matches!(it, Blocker::OutsideWindow { .. }))
                .map(|it| it.to_string()),
        })
        .collect()
}

fn rolling_fields(before: &Snapshot, after: &Snapshot, pool: &str) -> Vec<String> {
    let mut fields = Vec::new();
    if let Some((old, new)) = before.pool(pool).zip(after.pool(pool)) {
        let (old, new) = (json!(old.spec.template), json!(new.spec.template));
        let paths = [
            "/metadata/labels",
            "/metadata/annotations",
            "/spec/taints",
            "/spec/startupTaints",
            "/spec/requirements",
            "/spec/nodeClassRef/name",
        ];
        let changed = paths.into_iter().filter(|it| old.pointer(it) != new.pointer(it));
        fields.extend(changed.map(|it| format!("NodePool spec.template{}", it.replace('/', "."))));
    }
    let Some((old, new)) = class_of(before, pool).zip(class_of(after, pool)) else { return fields };
    let (was, is) = (json!(old.spec), json!(new.spec));
    let settings = |class: EC2NodeClass| drover_ec2::resolve(class).origin.settings.clone();
    // Each is tried alone, so that a change which rolls nothing is not named.
    let rolls = |field: &&String| {
        let mut spec = was.clone();
        match (spec.as_object_mut(), is.get(field)) {
            (Some(spec), Some(value)) => drop(spec.insert((*field).clone(), value.clone())),
            (spec, _) => drop(spec.map(|it| it.remove(*field))),
        }
        serde_json::from_value(spec).is_ok_and(|spec| {
            !selects_alike(&old.spec, &spec)
                || settings(EC2NodeClass { spec, ..old.clone() }) != settings(old.clone())
        })
    };
    let names: BTreeSet<_> =
        [&was, &is].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    fields.extend(
        names
            .into_iter()
            .filter(|it| was[it] != is[it])
            .filter(rolls)
            .map(|it| format!("EC2NodeClass spec.{it}")),
    );
    fields
}

fn class_name(pool: &NodePool) -> &str {
    &pool.spec.template.spec.node_class_ref.name
}

fn class_of<'a>(snapshot: &'a Snapshot, pool: &str) -> Option<&'a EC2NodeClass> {
    drover_ec2::resource(snapshot.class(class_name(snapshot.pool(pool)?))?)
}

fn selects_alike(a: &EC2NodeClassSpec, b: &EC2NodeClassSpec) -> bool {
    a.ami_selector_terms == b.ami_selector_terms
        && a.ami_minimum_age == b.ami_minimum_age
        && a.subnet_selector_terms == b.subnet_selector_terms
        && a.security_group_selector_terms == b.security_group_selector_terms
}
