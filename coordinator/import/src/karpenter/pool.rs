//! NodePool v1 and v1beta1, and Provisioner v1alpha5.

use drover_api::labels::{ARCH, CAPACITY_TYPE, INSTANCE_PREFIX, INSTANCE_TYPE, OS};

use super::requirements;
use crate::manifest::{EXPIRE_AFTER, LABELS, REQUIREMENTS, class_ref, requirement, with_unit};
use crate::remark::Report;
use crate::tree::Node;

pub(super) const KUBELET: &str = "template.spec.kubelet";
const CLASS_REF: &str = "template.spec.nodeClassRef";
const POLICY: &str = "disruption.consolidationPolicy";
const CONSOLIDATE_AFTER: &str = "disruption.consolidateAfter";

/// Brings a NodePool's spec up to date. Files mix the two versions' fields, so both are read in either.
pub(super) fn update(spec: &mut Node, is_beta: bool, report: &mut Report) {
    let is_auto_mode =
        spec.str_at("template.spec.nodeClassRef.group").starts_with("eks.amazonaws.com");
    if let Some(reference) = spec.get_mut(CLASS_REF) {
        reference.take_any(&["apiVersion", "group", "kind"]);
        if let Some(name) = reference.take("name") {
            let rest = std::mem::replace(reference, class_ref(name));
            reference.overlay(rest);
        }
    }
    if let Some(expiry) =
        spec.take("disruption.expireAfter").filter(|_| spec.get(EXPIRE_AFTER).is_none())
    {
        spec.put(EXPIRE_AFTER, expiry);
    }
    if spec.str_at(POLICY) == "WhenUnderutilized" {
        spec.set(POLICY, "WhenEmptyOrUnderutilized");
    }
    if is_auto_mode {
        auto_mode_defaults(spec, report);
    }
    if is_beta && spec.str_at(EXPIRE_AFTER) != "Never" {
        let at = spec.get(EXPIRE_AFTER).unwrap_or(spec).at.clone();
        spec.set_default(EXPIRE_AFTER, "720h");
        report.changed(&at, format_args!("a node that reaches expireAfter ({}) goes whatever the budgets; in v1beta1 it waited for them", spec.str_at(EXPIRE_AFTER)));
    }
    if let Some(resources) = spec.take("template.spec.resources").filter(|it| !it.is_blank()) {
        report.dropped(&resources.at, "it never had an effect on a pool");
    }
    if spec
        .get("disruption")
        .is_some_and(|it| it.entries().iter().all(|(_, value)| value.is_null()) && it.is_map())
    {
        spec.take("disruption");
    }
    tidy(spec, report);
}

fn auto_mode_defaults(spec: &mut Node, report: &mut Report) {
    for (path, default) in [(EXPIRE_AFTER, "336h"), ("template.spec.terminationGracePeriod", "24h")]
    {
        spec.set_default(path, default);
    }
    let message = "EKS Auto Mode ran the VPC CNI, kube-proxy, DNS and the EBS driver on its nodes; drover's nodes need those add-ons installed";
    report.changed(&spec.nearest(CLASS_REF).at, message);
}

/// What every version needs once it has the shape of v1.
fn tidy(spec: &mut Node, report: &mut Report) {
    requirements::translate(spec, report);
    for limit in
        ["limits.cpu", "limits.memory", "limits.nodes"].iter().filter_map(|it| spec.get(it))
    {
        if limit.text() == "0" {
            report.warn(&limit.at, "the pool will launch nothing; if this was set to stop Karpenter, restore the real limit");
        }
    }
    for path in ["template.spec.taints", "template.spec.startupTaints"] {
        for taint in spec.get_mut(path).map(Node::items_mut).unwrap_or_default() {
            if let Some(operator) = taint.take("operator") {
                report.dropped(&operator.at, "only a toleration has an operator");
            }
        }
    }
    let runtime = spec.get_mut(KUBELET).and_then(|it| it.remove("containerRuntime"));
    if let Some(runtime) = runtime.filter(|it| it.text() != "containerd") {
        report.dropped(&runtime.at, "nodes run containerd");
    }
}

/// The spec of a pool for that of a Provisioner. `own_class` names the class made of its `provider`.
pub(super) fn from_provisioner(
    mut old: Node,
    own_class: Option<Node>,
    report: &mut Report,
) -> Node {
    let mut spec = old.at.map();
    let referred = old.take("providerRef.name");
    old.take_any(&["providerRef.apiVersion", "providerRef.kind"]);
    let class = own_class.or(referred).unwrap_or_else(|| old.at.node("default"));
    spec.put(LABELS, old.take("labels"));
    spec.put("template.metadata.annotations", old.take("annotations"));
    spec.put(CLASS_REF, class_ref(class));
    for (from, to) in [
        ("requirements", REQUIREMENTS),
        ("taints", "template.spec.taints"),
        ("startupTaints", "template.spec.startupTaints"),
        ("kubeletConfiguration", KUBELET),
        ("limits.resources", "limits"),
        ("weight", "weight"),
    ] {
        spec.put(to, old.take(from));
    }
    let expiry = old.take("ttlSecondsUntilExpired").map(|it| with_unit(it, "s"));
    spec.put(EXPIRE_AFTER, expiry.map_or_else(|| old.at.node("Never"), readable));
    scale_down(&mut old, &mut spec, report);
    tidy(&mut spec, report);
    implied_requirements(&mut spec, report);
    report.changed(&old.at, "drover replaces nodes that have drifted, and disrupts at most 10% of the pool at once; v1alpha5 did neither by default");
    report.rest(&old, &[]);
    spec
}

fn scale_down(old: &mut Node, spec: &mut Node, report: &mut Report) {
    let consolidates = report.on(old.take("consolidation.enabled")).is_some();
    match old.take("ttlSecondsAfterEmpty") {
        after if consolidates => {
            spec.set(POLICY, "WhenEmptyOrUnderutilized");
            after.inspect(|it| {
                report.dropped(&it.at, "consolidation is on, and removes empty nodes too")
            });
        }
        after => {
            spec.set(POLICY, "WhenEmpty");
            let after = after.map(|it| readable(with_unit(it, "s")));
            spec.put(CONSOLIDATE_AFTER, after.unwrap_or_else(|| old.at.node("Never")));
        }
    }
}

/// `604800s` as `7d`.
fn readable(seconds: Node) -> Node {
    match seconds.text().parse::<drover_api::Duration>() {
        Ok(duration) => seconds.at.node(duration.to_string()),
        Err(_) => seconds,
    }
}

/// What Karpenter's webhook added to a Provisioner that was silent on it.
fn implied_requirements(spec: &mut Node, report: &mut Report) {
    let listed = spec
        .get(REQUIREMENTS)
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .map(|it| it.str_at("key"));
    let labelled =
        spec.get(LABELS).map(Node::entries).unwrap_or_default().iter().map(|(key, _)| key.as_str());
    let named: Vec<_> =
        listed.chain(labelled).map(|key| key.trim_start_matches("beta.").to_owned()).collect();
    let names = |key: &str| named.iter().any(|it| it == key);
    let [family, category, generation] =
        ["family", "category", "generation"].map(|it| format!("{INSTANCE_PREFIX}{it}"));
    let mut implied = vec![
        (OS, "In", &["linux"][..]),
        (ARCH, "In", &["amd64"]),
        (CAPACITY_TYPE, "In", &["on-demand"]),
    ];
    if ![INSTANCE_TYPE, "kubernetes.io/instance-type", &family, &category, &generation]
        .into_iter()
        .any(names)
    {
        implied
            .extend([(category.as_str(), "In", &["c", "m", "r"][..]), (&generation, "Gt", &["2"])]);
    }
    implied.retain(|(key, ..)| !names(key));
    for (key, operator, values) in &implied {
        spec.push(REQUIREMENTS, requirement(&spec.at, key, operator, *values));
    }
    if !implied.is_empty() {
        let said: Vec<_> = implied
            .iter()
            .map(|(key, operator, values)| format!("{key} {operator} {}", values.join(",")))
            .collect();
        report.note(
            &spec.at,
            format_args!(
                "the requirements that v1alpha5 implied are written out: {}",
                said.join("; ")
            ),
        );
    }
}
