//! Karpenter's kinds in every version, and those of EKS Auto Mode and of Karpenter on AKS.
//!
//! drover's fields are those of Karpenter v1, so a spec is brought up to v1 and passed on whole.
//! The check then lists what drover lacks. A default that differs from drover's is written out.

mod class;
mod foreign;
mod pool;
mod requirements;

use std::collections::BTreeSet;

use crate::manifest::{self, Kind, Manifest};
use crate::remark::{Report, suggestion};
use crate::tree::Node;
use crate::yaml;

const KINDS: [&str; 7] = [
    "NodePool",
    "Provisioner",
    "EC2NodeClass",
    "AWSNodeTemplate",
    "NodeClass",
    "AKSNodeClass",
    "NodeOverlay",
];
/// Where Karpenter 1.0 kept the kubelet settings of a pool that it had converted itself.
const KUBELET_ANNOTATION: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";

pub(crate) fn reads(group: &str, kind: &str) -> bool {
    match group {
        // A claim records a running machine, which is no setting.
        "karpenter.sh" => !matches!(kind, "NodeClaim" | "Machine"),
        "karpenter.k8s.aws" | "karpenter.azure.com" => true,
        "eks.amazonaws.com" => kind == "NodeClass",
        _ => false,
    }
}

pub(crate) fn convert(objects: Vec<Node>, report: &mut Report) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for object in objects {
        manifests.extend(convert_one(object, report));
    }
    move_kubelets(&mut manifests, report);
    manifests
}

fn convert_one(mut object: Node, report: &mut Report) -> Vec<Manifest> {
    let (api_version, kind) =
        (object.take("apiVersion").unwrap_or_default(), object.take("kind").unwrap_or_default());
    let version = api_version.text().rsplit('/').next().unwrap_or_default();
    let saved_kubelet = saved_kubelet(&object, report);
    let metadata = manifest::metadata(&mut object, report).map(|it| untracked(it, report));
    let mut spec = object.take("spec").unwrap_or_else(|| object.at.map());
    let mut inline = None;
    let target = match (kind.text(), version) {
        ("NodePool", "v1" | "v1beta1") => {
            spec.put(pool::KUBELET, saved_kubelet);
            pool::update(&mut spec, version == "v1beta1", report);
            Kind::Pool
        }
        ("Provisioner", "v1alpha5") => {
            let name = metadata.as_ref().and_then(|it| it.get("name")).cloned();
            let name = name.unwrap_or_else(|| object.at.node(()));
            inline = spec.take("provider").map(|provider| {
                let metadata = name.at.object([("name", Some(name.clone()))]);
                Manifest::new(
                    Kind::Class,
                    &provider.at.clone(),
                    Some(metadata),
                    Some(class::from_template(provider, report)),
                )
            });
            spec = pool::from_provisioner(spec, inline.is_some().then_some(name), report);
            Kind::Pool
        }
        ("EC2NodeClass", "v1" | "v1beta1") => {
            class::update(&mut spec, version == "v1beta1", report);
            Kind::Class
        }
        ("AWSNodeTemplate", "v1alpha1") => {
            spec = class::from_template(spec, report);
            Kind::Class
        }
        ("NodeOverlay", _) => Kind::Overlay,
        ("NodeClass", _) => {
            spec = foreign::auto_mode_class(spec, report);
            Kind::Class
        }
        ("AKSNodeClass", _) => {
            spec = foreign::aks_class(spec, report);
            Kind::Class
        }
        _ => {
            unread(&api_version, &kind, report);
            return Vec::new();
        }
    };
    let mut manifest = Manifest::new(target, &object.at, metadata, Some(spec));
    // Whatever else is at the top level, such as a misspelt `spec`, is for the check to name.
    manifest.body.overlay(object);
    [manifest].into_iter().chain(inline).collect()
}

/// Without the marks by which Argo CD, Flux and Helm know their objects.
fn untracked(mut metadata: Node, report: &mut Report) -> Node {
    const MARKS: [&str; 6] = [
        "app.kubernetes.io/instance",
        "argocd.argoproj.io/instance",
        "argocd.argoproj.io/tracking-id",
        "helm.toolkit.fluxcd.io/name",
        "kustomize.toolkit.fluxcd.io/name",
        "meta.helm.sh/release-",
    ];
    for field in ["annotations", "labels"] {
        let Some(entries) = metadata.get_mut(field).and_then(Node::entries_mut) else { continue };
        for (_, mark) in
            entries.extract_if(.., |(key, _)| MARKS.iter().any(|it| key.starts_with(it)))
        {
            report.dropped(&mark.at, "what deployed the old object would take the new one for its own, and could prune it");
        }
        if entries.is_empty() {
            metadata.take(field);
        }
    }
    metadata
}

fn unread(api_version: &Node, kind: &Node, report: &mut Report) {
    match (kind.text(), suggestion(kind.text(), KINDS)) {
        ("Provisioner", _) => report.fault(&api_version.at, "drover reads a Provisioner of karpenter.sh/v1alpha5 only; correct the version"),
        ("AWSNodeTemplate", _) => report.fault(&api_version.at, "drover reads an AWSNodeTemplate of karpenter.k8s.aws/v1alpha1 only; correct the version"),
        (known, _) if KINDS.contains(&known) => report.fault(&api_version.at, "drover reads versions v1 and v1beta1 of this kind; correct the version"),
        (_, Some(meant)) => report.fault(&kind.at, format_args!("there is no such kind; did you mean {meant}?")),
        _ => report.unusable(kind, &format!("one of {}", KINDS.join(", "))),
    }
}

fn saved_kubelet(object: &Node, report: &mut Report) -> Option<Node> {
    let saved = object.get("metadata.annotations")?.entry(KUBELET_ANNOTATION)?;
    match yaml::read(&saved.at.file, saved.text(), report) {
        Ok(mut documents) => documents.pop().map(|it| saved.at.node(serde_json::json!(it))),
        Err(_) => {
            report.dropped(&saved.at, "it is not valid JSON");
            None
        }
    }
}

/// Older pools carry kubelet settings, which now belong to the class. Where the pools of one class
/// disagree, each that has some gets a copy of the class.
fn move_kubelets(manifests: &mut Vec<Manifest>, report: &mut Report) {
    let path = format!("spec.{}", pool::KUBELET);
    let pools = manifests.iter_mut().enumerate().filter(|(_, it)| it.kind == Kind::Pool);
    let uses: Vec<_> = pools
        .map(|(index, it)| {
            (
                index,
                it.class_name().map_or("", Node::text).to_owned(),
                it.body.take(&path).filter(|it| !it.is_blank()),
            )
        })
        .collect();
    let mut names: BTreeSet<_> = manifests
        .iter()
        .filter(|it| it.kind == Kind::Class)
        .map(|it| it.name().to_owned())
        .collect();
    for (index, class_name, kubelet) in &uses {
        let Some(kubelet) = kubelet else { continue };
        let Some(found) =
            manifests.iter().rposition(|it| it.kind == Kind::Class && it.name() == class_name)
        else {
            let settings = serde_json::json!(kubelet);
            report.dropped(&kubelet.at, format_args!("it belongs to the class, which is not in these files; import them together, or add to EC2NodeClass {class_name}: kubelet: {settings}"));
            continue;
        };
        let shared = uses
            .iter()
            .filter(|(_, name, _)| name == class_name)
            .all(|(.., other)| other.as_ref() == Some(kubelet));
        if shared {
            manifests[found].body.put("spec.kubelet", kubelet.clone());
            report.changed(&kubelet.at, format_args!("moved to EC2NodeClass {class_name}"));
            continue;
        }
        let mut name = format!("{class_name}-{}", manifests[*index].name());
        while !names.insert(name.clone()) {
            name.push_str("-kubelet");
        }
        let mut copy = manifests[found].clone();
        copy.body.put("spec.kubelet", kubelet.clone());
        copy.body.set("metadata.name", name.as_str());
        manifests[*index].body.set("spec.template.spec.nodeClassRef.name", name.as_str());
        manifests.push(copy);
        report.changed(&kubelet.at, format_args!("moved to the new EC2NodeClass {name}, as other pools use {class_name} with other settings"));
    }
}
