//! Judges a pool or a class as a cluster would: by the CRD's schema, by its CEL rules, and by the
//! checks that the coordinator makes before it launches anything.

mod names;
mod schema;

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use drover_api::commitment::Commitment;
use drover_api::overlay::NodeOverlay;
use drover_api::{EC2NodeClass, NodePool};
use kube::CustomResourceExt;
use kube::core::cel::{CompiledSchema, Validator, compile_schema};
use serde_json::{Value as Json, json};

use self::schema::{SCRIPTS, Walk};
use crate::manifest::{Kind, Manifest};
use crate::remark::Report;
use crate::tree::{Node, join};
use crate::{Knowledge, placeholder};

/// Settings that other tools accept and then ignore, or that drover must own. A converted class
/// that is faulted for one of these loses it, with the fault as the reason.
const DISPENSABLE: [&str; 5] = [
    "spec.tags.",
    "spec.node.",
    "spec.kubelet.podsPerCore",
    "spec.kubelet.eviction",
    "spec.instanceStorePolicy",
];

/// What the class says of each setting that the user's own launch template makes void.
const BESIDE_TEMPLATE: &str = "beside launchTemplate";

struct Rules {
    schema: Json,
    cel: OnceLock<CompiledSchema>,
}

static POOL: LazyLock<Rules> = LazyLock::new(Rules::of::<NodePool>);
static CLASS: LazyLock<Rules> = LazyLock::new(Rules::of::<EC2NodeClass>);
static OVERLAY: LazyLock<Rules> = LazyLock::new(Rules::of::<NodeOverlay>);
static COMMITMENT: LazyLock<Rules> = LazyLock::new(Rules::of::<Commitment>);

impl Rules {
    fn of<T: CustomResourceExt>() -> Self {
        let mut schema = json!(T::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        let text = json!({"type": "string"});
        let texts = json!({"type": "object", "additionalProperties": text});
        let metadata = json!({"name": {"type": "string", "maxLength": 253}, "labels": texts, "annotations": texts});
        schema["properties"]["metadata"] =
            json!({"type": "object", "required": ["name"], "properties": metadata});
        schema["properties"]["apiVersion"] = text.clone();
        schema["properties"]["kind"] = text;
        schema["required"] = json!(["metadata", "spec"]);
        Self { schema, cel: OnceLock::new() }
    }

    /// The field and the message of each CEL rule that an object breaks.
    fn broken_by(&self, object: &Json) -> Vec<(String, String)> {
        let cel = self.cel.get_or_init(|| compile_schema(&self.schema));
        let errors = Validator::new().validate_compiled(cel, object, None).err();
        errors
            .into_iter()
            .flat_map(|it| it.into_vec())
            .map(|it| (it.field_path, it.message))
            .collect()
    }
}

pub(crate) enum Checked {
    Pool(Box<NodePool>),
    Class(Box<EC2NodeClass>),
    Overlay(Box<NodeOverlay>),
    Commitment(Box<Commitment>),
}

/// Tidies the manifest and reports its faults. The result lacks the values that are still placeholders.
pub(crate) fn check(
    manifest: &mut Manifest,
    knowledge: &Knowledge,
    report: &mut Report,
) -> Option<Checked> {
    let rules = match manifest.kind {
        Kind::Pool => &POOL,
        Kind::Class => &CLASS,
        Kind::Overlay => &OVERLAY,
        Kind::Commitment => &COMMITMENT,
    };
    let mut walk = Walk {
        report,
        converted: manifest.converted,
        patterns: knowledge.admission,
        open_text: Vec::new(),
        open_values: Vec::new(),
        faulty: false,
    };
    let json = walk.value(&mut manifest.body, &rules.schema, "");
    if knowledge.admission {
        names::check(&manifest.body, walk.report);
    }
    let json = json.filter(|_| !walk.faulty)?;
    let typed = match manifest.kind {
        Kind::Pool => serde_path_to_error::deserialize(&json).map(Checked::Pool),
        Kind::Class => serde_path_to_error::deserialize(&json).map(Checked::Class),
        Kind::Overlay => serde_path_to_error::deserialize(&json).map(Checked::Overlay),
        Kind::Commitment => serde_path_to_error::deserialize(&json).map(Checked::Commitment),
    };
    let typed = typed
        .map_err(|error| {
            walk.report.fault(&manifest.body.nearest(&error.path().to_string()).at, error.inner())
        })
        .ok()?;
    let mut faults = match &typed {
        Checked::Pool(pool) => pool_faults(pool, knowledge),
        Checked::Class(class) => class_faults(class, knowledge),
        Checked::Overlay(it) => it.spec.faults(),
        Checked::Commitment(it) => it.spec.faults(),
    };
    // A tag is faulted for its key, and a setting beside a launch template for being there at all.
    faults.retain(|(field, message)| {
        field.starts_with("spec.tags.") || message.contains(BESIDE_TEMPLATE) || !walk.excuses(field)
    });
    if manifest.converted && shed(&mut manifest.body, &faults, walk.report) {
        return check(manifest, knowledge, walk.report);
    }
    let mut unsaid = if knowledge.admission { rules.broken_by(&json) } else { Vec::new() };
    // The coordinator's checks repeat the rules in more detail.
    unsaid.retain(|(field, _)| {
        !walk.excuses(field) && !faults.iter().any(|(said, _)| is_within(said, field))
    });
    for (field, message) in faults.into_iter().chain(unsaid) {
        let mut at = manifest.body.nearest(&field).at.clone();
        if !manifest.converted || at.field.as_deref().is_none_or(|source| is_within(&field, source))
        {
            at.field = Some(field.into());
        }
        walk.report.fault(&at, message);
    }
    Some(typed)
}

fn class_faults(class: &EC2NodeClass, knowledge: &Knowledge) -> Vec<(String, String)> {
    let faults: Vec<_> = class.faults().into_iter().map(|it| (it.field, it.message)).collect();
    // User data is made only from a class with no other fault, and has no bearing on a plan.
    if !faults.is_empty() || !knowledge.admission {
        return faults;
    }
    let mut spec = class.spec.clone();
    // A shell script may rightly hold `$NAME`, but a part that is a placeholder alone is not yet text.
    let is_unfilled = |line: &str| placeholder::all_in(line).any(|it| it == line.trim());
    spec.user_data.take_if(|text| text.lines().any(is_unfilled));
    Vec::from_iter(drover_userdata::check(&spec).err().map(|error| match error {
        drover_userdata::Error::Class(fault) => (fault.field, fault.message),
        other => ("spec.userData".to_owned(), other.to_string()),
    }))
}

fn pool_faults(pool: &NodePool, knowledge: &Knowledge) -> Vec<(String, String)> {
    let mut faults = (knowledge.pool_faults)(&pool.spec);
    for (field, error) in pool.spec.disruption.faults() {
        let field = format!("spec.disruption.{field}");
        if faults.iter().all(|(said, _)| *said != field) {
            faults.push((field, error.to_string()));
        }
    }
    faults
}

impl Walk<'_> {
    /// Whether a fault in this field may be due to a placeholder in it, or to a value that one left out.
    fn excuses(&self, field: &str) -> bool {
        let steps = |path: &str| path.matches(['.', '[']).count();
        let holds = |path: &String| {
            is_within(path, field) && steps(field) > 0 && steps(path) <= steps(field) + 2
        };
        let beside = |path: &String| {
            let parent = path.rsplit_once(['.', '[']).map_or("", |(parent, _)| parent);
            is_within(path, field) || (steps(parent) > 0 && is_within(field, parent))
        };
        self.open_text.iter().any(holds)
            || self.open_values.iter().any(beside)
            || placeholder::is_in(field)
            || (field == "spec.amiFamily"
                && self.open_values.iter().any(|it| it.starts_with("spec.ami")))
    }
}

fn is_within(path: &str, parent: &str) -> bool {
    parent.is_empty()
        || path
            .strip_prefix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Removes the dispensable settings that are at fault, and says whether there were any.
fn shed(body: &mut Node, faults: &[(String, String)], report: &mut Report) -> bool {
    let mut gone = BTreeSet::new();
    // From the end, so that the indexes of the earlier faults hold.
    for (field, message) in faults.iter().rev() {
        let ignored = message.contains(BESIDE_TEMPLATE);
        let dispensable = DISPENSABLE.iter().any(|start| field.starts_with(start))
            && !field.ends_with("GracePeriod");
        let setting = match field.find(']').filter(|_| field.starts_with("spec.node.")) {
            Some(end) => &field[..=end],
            None => field,
        };
        if (ignored || dispensable || field.ends_with("ebs.throughput"))
            && !gone.contains(setting)
            && let Some(node) = body.remove(setting)
        {
            report.dropped(&node.at, message.split("; remove").next().unwrap_or(message));
            gone.insert(setting);
        }
    }
    !gone.is_empty()
}

/// The placeholders that must be filled in before the manifest is applied.
pub(crate) fn placeholders(node: &Node, path: &str, found: &mut BTreeSet<String>) {
    let is_script = SCRIPTS.iter().any(|name| path.ends_with(name));
    // In a script, only a line that is nothing but a placeholder is surely not the shell's.
    let whole =
        |line: &&str| line.starts_with("${") && placeholder::all_in(line).next() == Some(line);
    let lines = node.text().lines().filter(|line| !is_script || whole(line));
    found.extend(lines.flat_map(placeholder::all_in).map(str::to_owned));
    node.items().iter().for_each(|item| placeholders(item, path, found));
    for (key, value) in node.entries() {
        found.extend(placeholder::all_in(key).map(str::to_owned));
        placeholders(value, &join(path, key), found);
    }
}
