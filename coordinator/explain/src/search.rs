//! Finds nodes by what they are and by what they run.

use drover_planner::Snapshot;
use drover_planner::state::{ClusterState, StateNode};

/// Each term is held against every pod.
const MOST_TERMS: usize = 8;
const FIELDS: [&str; 8] =
    ["node", "pool", "zone", "type", "capacity", "namespace", "workload", "pod"];

/// The names of the claims that match every word. A word may be part of any field, and
/// `FIELD:VALUE` must be the whole of that one.
pub fn find<'a>(snapshot: &'a Snapshot, query: &str) -> Result<Vec<&'a str>, String> {
    let query = query.to_lowercase();
    let terms: Vec<_> = query
        .split_whitespace()
        .map(|it| it.split_once(':').map_or((None, it), |(field, value)| (Some(field), value)))
        .collect();
    if let Some(field) = terms.iter().filter_map(|it| it.0).find(|it| !FIELDS.contains(it)) {
        return Err(format!("there is no field {field}; write one of {}", FIELDS.join(", ")));
    } else if terms.len() > MOST_TERMS {
        return Err(format!("write at most {MOST_TERMS} words"));
    }
    let cluster = ClusterState::new(snapshot);
    let found = snapshot.claims.iter().filter(|claim| {
        let node = cluster.node_of_claim(claim);
        terms.iter().all(|(field, value)| has(&node, *field, value))
    });
    Ok(found.map(|it| it.name()).collect())
}

fn has(node: &StateNode, field: Option<&str>, wanted: &str) -> bool {
    let is = |own: &str, value: &str, wanted: &str| {
        field.map_or_else(|| value.contains(wanted), |it| it == own && value == wanted)
    };
    let (spec, state) = (&node.claim.spec, node.claim.state());
    let own = [
        ("node", Some(node.claim.name())),
        ("node", state.node_name.as_deref()),
        ("node", state.instance_id.as_deref()),
        ("pool", Some(&spec.node_pool)),
        ("zone", state.zone.as_deref()),
        ("type", state.instance_type.as_deref()),
        ("capacity", Some(spec.capacity_type.as_str())),
    ];
    let (namespace, name) =
        wanted.split_once('/').map_or((None, wanted), |(namespace, name)| (Some(namespace), name));
    let mut pods =
        node.pods.iter().filter(|it| namespace.is_none_or(|wanted| it.namespace == wanted));
    own.iter().any(|(field, value)| value.is_some_and(|it| is(field, it, wanted)))
        || pods.any(|it| {
            is("namespace", &it.namespace, wanted)
                || is("workload", &it.workload, name)
                || is("pod", &it.name, name)
        })
}
