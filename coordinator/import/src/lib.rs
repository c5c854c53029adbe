//! Reads users' files, and turns what they say about nodes into drover's pools and classes.
//!
//! `drover plan`, `validate` and `import` all read through [`load`], which touches no file,
//! network or clock. Data goes one way: text, tree, conversion, check.
//!
//! Nothing is dropped in silence. Each conversion takes the settings that it understands out of the
//! tree, and whatever is left is listed with a reason.

mod check;
mod document;
mod eksctl;
mod karpenter;
mod kops;
mod manifest;
mod ocean;
mod placeholder;
mod remark;
mod sources;
mod terraform;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use drover_api::commitment::Commitment;
use drover_api::nodepool::NodePoolSpec;
use drover_api::overlay::NodeOverlay;
use drover_api::{EC2NodeClass, NodePool};

use crate::check::Checked;
pub use crate::document::Document;
use crate::manifest::{Kind, Manifest};
use crate::remark::Report;
pub use crate::remark::{Remark, suggestion};
use crate::sources::Sources;

/// The largest file that is read. It holds `kubectl get -o yaml` of some 10,000 pods.
pub const MAX_FILE_BYTES: usize = 64 << 20;

/// One file.
pub struct Input {
    /// Its path. The extension tells Terraform from YAML, and the folder makes a Terraform module.
    pub name: String,
    pub text: String,
    /// Whether it was only found in a folder, where files of other kinds are no mistake.
    pub in_folder: bool,
}

/// What the planner knows and reading needs, and how much to check.
pub struct Knowledge {
    /// The field and the message of each mistake in a pool.
    pub pool_faults: fn(&NodePoolSpec) -> Vec<(String, String)>,
    /// Instance families, against which wildcards are expanded.
    pub families: fn() -> BTreeSet<String>,
    /// Whether the objects are meant for a cluster. The CRDs' patterns and CEL rules, which take
    /// some milliseconds to compile, then apply too.
    pub admission: bool,
}

/// Everything that the files hold. With any fault, the objects are incomplete.
#[derive(Default)]
#[non_exhaustive]
pub struct Loaded {
    /// Values that are placeholders stay as text where text is allowed, and are otherwise unset.
    pub pools: Vec<NodePool>,
    pub classes: Vec<EC2NodeClass>,
    pub overlays: Vec<NodeOverlay>,
    pub commitments: Vec<Commitment>,
    /// Objects of other kinds, with lists flattened.
    pub others: Vec<Document>,
    /// Each setting that changed meaning or was not carried over.
    pub notes: Vec<Remark>,
    /// What is probably a mistake, but has a clear meaning.
    pub warnings: Vec<Remark>,
    pub faults: Vec<Remark>,
    /// What drover can read but the API server would refuse, in objects written for drover.
    pub refusals: Vec<Remark>,
    manifests: Vec<Manifest>,
}

/// Reads, converts and checks the files together.
pub fn load(inputs: &[Input], knowledge: &Knowledge) -> Loaded {
    let mut report = Report::default();
    let sources = Sources::read(inputs, &mut report);
    let mut manifests = sources.drover;
    manifests.extend(karpenter::convert(sources.karpenter, &mut report));
    manifests.extend(kops::convert(sources.kops, &mut report));
    manifests.extend(sources.eksctl.into_iter().flat_map(|it| eksctl::convert(it, &mut report)));
    manifests.extend(ocean::convert(sources.ocean, knowledge, &mut report));
    let mut loaded = Loaded {
        others: sources.others,
        manifests: last_of_each(manifests, &mut report),
        ..Loaded::default()
    };
    for manifest in &mut loaded.manifests {
        match check::check(manifest, knowledge, &mut report) {
            Some(Checked::Pool(pool)) => loaded.pools.push(*pool),
            Some(Checked::Class(class)) => loaded.classes.push(*class),
            Some(Checked::Overlay(it)) => loaded.overlays.push(*it),
            Some(Checked::Commitment(it)) => loaded.commitments.push(*it),
            None => {}
        }
    }
    if knowledge.admission {
        note_missing_classes(&loaded.manifests, &mut report);
    }
    loaded.notes.extend(report.notes);
    loaded.warnings.extend(report.warnings);
    loaded.faults.extend(report.faults);
    loaded.refusals.extend(report.refusals);
    loaded
}

impl Loaded {
    /// The pools and classes as YAML documents, with their placeholders.
    pub fn to_yaml(&self) -> Result<String, Remark> {
        let documents: Result<Vec<_>, _> =
            self.manifests.iter().map(|it| yaml::write(&it.body)).collect();
        Ok(documents?.join("---\n"))
    }

    /// The kind and name of each object that [`to_yaml`](Self::to_yaml) writes.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.manifests.iter().map(|it| (it.kind.as_str(), it.name()))
    }

    /// What must be filled in before the pools and classes are applied.
    pub fn placeholders(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        self.manifests.iter().for_each(|it| check::placeholders(&it.body, "", &mut found));
        found
    }
}

/// Of two objects with one name the later stays, as with `kubectl apply`.
fn last_of_each(manifests: Vec<Manifest>, report: &mut Report) -> Vec<Manifest> {
    let mut kept: Vec<Manifest> = Vec::new();
    let mut positions = BTreeMap::new();
    for manifest in manifests {
        let position =
            *positions.entry((manifest.kind, manifest.name().to_owned())).or_insert(kept.len());
        match kept.get_mut(position) {
            Some(earlier) => {
                let (kind, at) = (manifest.kind.as_str(), &earlier.body.at);
                report.warn(
                    &manifest.body.at,
                    format_args!(
                        "this {kind} {} replaces the one at {}:{}",
                        manifest.name(),
                        at.file,
                        at.line
                    ),
                );
                *earlier = manifest;
            }
            None => kept.push(manifest),
        }
    }
    kept
}

fn note_missing_classes(manifests: &[Manifest], report: &mut Report) {
    let classes: BTreeSet<_> =
        manifests.iter().filter(|it| it.kind == Kind::Class).map(Manifest::name).collect();
    for name in
        manifests.iter().filter_map(Manifest::class_name).filter(|it| !classes.contains(it.text()))
    {
        report.note(&name.at, format_args!("EC2NodeClass {} is not in these files; the pool launches nothing until drover has it", name.text()));
    }
}
