//! A drover object on its way out, and the pieces that every conversion builds one from.

use drover_api::labels::{CAPACITY_TYPE, INSTANCE_PREFIX};
use serde_json::json;

use crate::placeholder;
use crate::remark::Report;
use crate::tree::{Node, Origin};

pub(crate) const GROUP: &str = "drover.dev";
pub(crate) const API_VERSION: &str = "drover.dev/v1";
pub(crate) const CLUSTER_NAME: &str = "${CLUSTER_NAME}";

pub(crate) const REQUIREMENTS: &str = "template.spec.requirements";
pub(crate) const LABELS: &str = "template.metadata.labels";
pub(crate) const EXPIRE_AFTER: &str = "template.spec.expireAfter";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Pool,
    Class,
    Overlay,
    Commitment,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pool => "NodePool",
            Self::Class => "EC2NodeClass",
            Self::Overlay => "NodeOverlay",
            Self::Commitment => "Commitment",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub kind: Kind,
    pub body: Node,
    /// False if it was written for drover.
    pub converted: bool,
}

impl Manifest {
    pub fn new(kind: Kind, at: &Origin, metadata: Option<Node>, spec: Option<Node>) -> Self {
        let header =
            [("apiVersion", Some(at.node(API_VERSION))), ("kind", Some(at.node(kind.as_str())))];
        let body = at.object(header.into_iter().chain([("metadata", metadata), ("spec", spec)]));
        Self { kind, body, converted: true }
    }

    pub fn name(&self) -> &str {
        self.body.str_at("metadata.name")
    }

    pub fn class_name(&self) -> Option<&Node> {
        self.body.get("spec.template.spec.nodeClassRef.name")
    }
}

/// An object's metadata without what a server or a controller wrote there.
pub(crate) fn metadata(object: &mut Node, report: &mut Report) -> Option<Node> {
    const WRITTEN: [&str; 9] = [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generation",
        "managedFields",
        "resourceVersion",
        "selfLink",
        "uid",
    ];
    const BOOKKEEPING: [&str; 4] = [
        "karpenter.sh/",
        "karpenter.k8s.aws/",
        "compatibility.karpenter.",
        "kubectl.kubernetes.io/last-applied",
    ];
    object.take("status");
    let mut metadata = object.take("metadata")?;
    metadata.take_any(&WRITTEN);
    if let Some(owners) = metadata.take("ownerReferences") {
        report.dropped(&owners.at, "the owner would delete the new object with itself");
    }
    if let Some(namespace) = metadata.take("namespace") {
        report.dropped(&namespace.at, "this kind has no namespace");
    }
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Node::entries_mut) {
        annotations.retain(|(key, _)| !BOOKKEEPING.iter().any(|start| key.starts_with(start)));
        if annotations.is_empty() {
            metadata.take("annotations");
        }
    }
    Some(metadata)
}

/// The specs of a pool and of its own class, for tools that describe both in one place.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub pool: Node,
    pub class: Node,
}

impl Group {
    pub fn new(at: &Origin) -> Self {
        let mut pool = at.map();
        pool.put("template.spec.nodeClassRef", at.map());
        // Groups of instances do not expire, while drover's nodes do unless told otherwise.
        pool.set(EXPIRE_AFTER, "Never");
        Self { pool, class: at.map() }
    }

    pub fn require(
        &mut self,
        at: &Origin,
        key: &str,
        operator: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) {
        self.pool.push(REQUIREMENTS, requirement(at, key, operator, values));
    }

    /// A requirement on a trait of the instance type, such as `cpu`.
    pub fn require_trait(
        &mut self,
        at: &Origin,
        name: &str,
        operator: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) {
        self.require(at, &format!("{INSTANCE_PREFIX}{name}"), operator, values);
    }

    /// Buys this share of the pool as spot, above a base of on-demand nodes.
    pub fn buy(
        &mut self,
        spot_percentage: &Node,
        base: Option<Node>,
        fallback: bool,
        report: &mut Report,
    ) {
        let at = &spot_percentage.at;
        let base = base.filter(|it| it.as_i64() != Some(0));
        match spot_percentage.as_i64() {
            Some(0) => return self.require(at, CAPACITY_TYPE, "In", ["on-demand"]),
            Some(100) if base.is_none() && !fallback => {
                return self.require(at, CAPACITY_TYPE, "In", ["spot"]);
            }
            Some(100) => {}
            _ => report.changed(at, "drover measures the spot share in vCPUs, not in nodes"),
        }
        self.require(at, CAPACITY_TYPE, "In", ["spot", "on-demand"]);
        self.pool.put("spot.percentage", spot_percentage.clone());
        self.pool.put("spot.onDemandBase", base);
        self.pool.set("spot.fallbackToOnDemand", fallback);
    }

    /// Limits scale-down, and leaves the size of a roll's batches to `rollout` alone.
    pub fn limit_scale_down(&mut self, at: &Origin, nodes: &str) {
        let budget = json!([{"nodes": nodes, "reasons": ["Empty", "Underutilized", "Expired"]}]);
        self.pool.put("disruption.budgets", at.node(budget));
    }

    pub fn label(&mut self, key: &str, value: Node, report: &mut Report) {
        if ["karpenter.sh/", "karpenter.k8s.aws/", "drover.dev/"]
            .iter()
            .any(|it| key.starts_with(it))
        {
            report.dropped(&value.at, "drover sets the labels of this domain itself");
        } else {
            self.pool.put_entry(LABELS, key, value);
        }
    }

    /// Names both objects, and points the pool at the class.
    pub fn finish(mut self, name: &Node, report: &mut Report) -> [Manifest; 2] {
        let tidy = placeholder::object_name(name.text());
        if tidy != name.text() {
            report.changed(&name.at, format_args!("the pool is named {tidy}, to suit Kubernetes"));
        }
        self.pool.put("template.spec.nodeClassRef", class_ref(name.at.node(tidy.as_str())));
        [(Kind::Pool, self.pool), (Kind::Class, self.class)].map(|(kind, spec)| {
            let metadata = name.at.node(json!({"name": tidy}));
            Manifest::new(kind, &spec.at.clone(), Some(metadata), Some(spec))
        })
    }
}

pub(crate) fn class_ref(name: Node) -> Node {
    let at = name.at.clone();
    at.object([
        ("group", Some(at.node(GROUP))),
        ("kind", Some(at.node(Kind::Class.as_str()))),
        ("name", Some(name)),
    ])
}

pub(crate) fn requirement(
    at: &Origin,
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = impl ToString>,
) -> Node {
    let values = at.list(values.into_iter().map(|it| at.node(it.to_string())));
    let values = Some(values).filter(|it| !it.items().is_empty());
    at.object([
        ("key", Some(at.node(key))),
        ("operator", Some(at.node(operator))),
        ("values", values),
    ])
}

/// A number with a unit, such as `30Gi`. A placeholder gets the unit too.
pub(crate) fn with_unit(number: Node, unit: &str) -> Node {
    match number.as_i64().map(|it| it.to_string()).as_deref().or(number.as_str()) {
        Some(text) => number.at.node(format!("{}{unit}", text.trim())),
        None => number,
    }
}

/// The name of a role or an instance profile, which may be given by its ARN.
pub(crate) fn iam_name(node: Node) -> Node {
    match node.text().strip_prefix("arn:").and_then(|it| it.rsplit_once('/')) {
        Some((_, name)) => node.at.node(name),
        None => node,
    }
}

/// Selector terms for a list of ids.
pub(crate) fn id_terms(ids: Node) -> Node {
    let at = ids.at.clone();
    at.list(ids.into_items().into_iter().map(|id| id.at.clone().object([("id", Some(id))])))
}

/// Gives a class that names no subnets the ones that EKS tools tag for the cluster.
pub(crate) fn default_subnets(class: &mut Node, report: &mut Report) {
    let terms = json!([{"tags": {format!("kubernetes.io/cluster/{CLUSTER_NAME}"): "*"}}]);
    if class.set_default("subnetSelectorTerms", terms) {
        report.note(&class.at, "no AWS subnet is named, so the class selects those tagged for the cluster; check subnetSelectorTerms");
    }
}
