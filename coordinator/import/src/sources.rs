//! Reads each file in its format, and sorts the objects by the tool that they were written for.

use std::sync::Arc;

use crate::document::Document;
use crate::manifest::{self, API_VERSION, GROUP, Kind, Manifest};
use crate::remark::{Report, suggestion};
use crate::terraform::{self, Resource};
use crate::tree::{Node, Origin};
use crate::{Input, MAX_FILE_BYTES, karpenter, kops, ocean, yaml};

#[derive(Default)]
pub(crate) struct Sources {
    pub drover: Vec<Manifest>,
    pub karpenter: Vec<Node>,
    pub kops: Vec<Node>,
    pub eksctl: Vec<Node>,
    pub ocean: Vec<Resource>,
    pub others: Vec<Document>,
}

impl Sources {
    pub fn read(inputs: &[Input], report: &mut Report) -> Self {
        let mut sources = Self::default();
        let mut hcl = Vec::new();
        for input in inputs {
            let file: Arc<str> = input.name.as_str().into();
            if input.text.len() > MAX_FILE_BYTES {
                report.fault(
                    &Origin::new(&file, 0),
                    format_args!(
                        "the file is larger than {} MiB, which is the limit; split it",
                        MAX_FILE_BYTES >> 20
                    ),
                );
                continue;
            }
            // Files that were joined with cat have a byte order mark at each seam.
            let text = input
                .text
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .replace('\r', "\n")
                .replace("\n\u{feff}", "\n");
            if terraform::is_hcl(&file, &text) {
                hcl.push((file, text));
            } else if let Some(ending) =
                [".tf.json", ".tofu.json", ".tfvars.json"].into_iter().find(|it| file.ends_with(it))
            {
                match yaml::read(&file, &text, report) {
                    Ok(documents) => {
                        hcl.extend(documents.iter().map(|it| {
                            (file.clone(), terraform::to_hcl(it, ending == ".tfvars.json"))
                        }))
                    }
                    Err(fault) => drop(report.faults.insert(fault)),
                }
            } else {
                sources.add_yaml(&file, &text, input.in_folder, report);
            }
        }
        let resources = terraform::evaluate(&hcl, report);
        sources.add_resources(resources, report);
        sources
    }

    fn add_yaml(&mut self, file: &Arc<str>, text: &str, in_folder: bool, report: &mut Report) {
        let is_object = |it: &Node| {
            terraform::is_state(it) || it.get("kind").or(it.get("apiVersion")).is_some()
        };
        match yaml::read(file, text, report) {
            Ok(documents)
                if in_folder && !documents.is_empty() && !documents.iter().any(is_object) =>
            {
                report.warn(&Origin::new(file, 0), "skipped, as it holds no Kubernetes object");
            }
            Ok(documents) => documents.into_iter().for_each(|it| self.add(it, report)),
            Err(fault) => drop(report.faults.insert(fault)),
        }
    }

    fn add(&mut self, mut object: Node, report: &mut Report) {
        if terraform::is_state(&object) {
            return self.add_resources(terraform::from_state(object), report);
        }
        if object.str_at("kind").ends_with("List") && object.entry("items").is_some() {
            return object.take_items("items").into_iter().for_each(|it| self.add(it, report));
        }
        if !object.items().is_empty() {
            return object.into_items().into_iter().for_each(|it| self.add(it, report));
        }
        if let Some(missing) =
            ["apiVersion", "kind"].into_iter().find(|key| object.str_at(key).is_empty())
        {
            let slip =
                object.entries().iter().find(|(key, _)| suggestion(key, [missing]).is_some());
            return match slip {
                Some((key, value)) => report.fault(&value.at, format_args!("there is no field {key}; did you mean {missing}?")),
                None => report.fault(&object.at, format_args!("this is not a Kubernetes object: it has no {missing}; add it, or leave the file out")),
            };
        }
        let group = object.str_at("apiVersion").split('/').next().unwrap_or_default();
        let is_ours = group == GROUP
            && !matches!(object.str_at("kind"), "NodeClaim" | "NodeRollout" | "DisruptionPause");
        let (is_karpenter, is_kops) =
            (karpenter::reads(group, object.str_at("kind")), kops::reads(group));
        let is_eksctl = group == "eksctl.io";
        if !(is_ours || is_karpenter || is_kops || is_eksctl) {
            if let Some(meant) =
                suggestion(group, [GROUP, "karpenter.sh", "karpenter.k8s.aws", "kops.k8s.io"])
            {
                report.fault(
                    &object.nearest("apiVersion").at,
                    format_args!("apiVersion: there is no group {group}; did you mean {meant}?"),
                );
            }
            return self.others.push(Document(object));
        }
        if object.at.field.is_none() {
            object.name_fields("");
        }
        match () {
            () if is_karpenter => self.karpenter.push(object),
            () if is_eksctl => self.eksctl.push(object),
            () if is_kops => self.kops.push(object),
            () => self.drover.extend(own(object, report)),
        }
    }

    fn add_resources(&mut self, resources: Vec<Resource>, report: &mut Report) {
        for mut resource in resources {
            if ocean::reads(&resource.kind) {
                self.ocean.push(resource);
            } else if let Some(object) = kops::from_terraform(&mut resource) {
                self.kops.push(object);
            } else if let Some(text) = resource.body.get("yaml_body") {
                self.add_embedded(text, report);
            } else if let Some(object) = resource.body.take("manifest").filter(Node::is_map) {
                self.add(object, report);
            }
        }
    }

    /// The objects in a `kubectl_manifest`. Their lines count from the start of that text.
    fn add_embedded(&mut self, text: &Node, report: &mut Report) {
        if text.text().contains("karpenter") && text.text().contains("apiVersion") {
            let name = format!(
                "{}:{} ({})",
                text.at.file,
                text.at.line,
                text.at.field.as_deref().unwrap_or_default()
            );
            self.add_yaml(&name.into(), text.text(), false, report);
        } else if text.is_open() && !text.text().contains('\n') {
            report.dropped(&text.at, "its text is not known here; if it holds a pool or a class, import `terraform show -json`");
        }
    }
}

/// An object that is already drover's.
fn own(mut object: Node, report: &mut Report) -> Option<Manifest> {
    let kinds = [Kind::Pool, Kind::Class, Kind::Overlay, Kind::Commitment];
    let Some(kind) = kinds.into_iter().find(|it| it.as_str() == object.str_at("kind")) else {
        report.fault(
            &object.nearest("kind").at,
            "drover has no such kind; write NodePool or EC2NodeClass, or NodeOverlay or Commitment",
        );
        return None;
    };
    if object.str_at("apiVersion") != API_VERSION {
        report.fault(
            &object.nearest("apiVersion").at,
            format_args!("drover has no such version; write {API_VERSION}"),
        );
    }
    let metadata = manifest::metadata(&mut object, report);
    object.put("metadata", metadata);
    Some(Manifest { kind, body: object, converted: false })
}
