//! A snapshot that is fit to pass around: it plans as the original does, and holds no secret.
//!
//! The views of pods never had an environment. What is left out here is the free text of node
//! classes, wherever a copy of one is kept, and the annotations of drover's objects, where kubectl
//! keeps one more copy. So is console output, where user data's scripts write.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::nodeclass::{
    Agent, AgentPackages, Containerd, EC2NodeClassSpec, NodeSettings, condition,
};
use drover_api::{ConditionStatus, Conditions, EC2NodeClass};
use drover_planner::Snapshot;
use drover_planner::class::NodeClass;
use drover_planner::snapshot::{BUILD_LABEL, ObservedSizes};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SnapshotFile {
    /// The version of the format. It is raised only when an older reader would plan wrongly.
    drover_snapshot: u32,
    /// The time to replay it at.
    pub taken_at: Timestamp,
    #[serde(serialize_with = "with_classes")]
    pub snapshot: Snapshot,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UnreadableSnapshot {
    #[error("the snapshot is of version {0}, and this drover reads up to {VERSION}; upgrade it")]
    Newer(u32),
    #[error("the snapshot is damaged: {0}; take it again with `drover snapshot`")]
    Damaged(serde_json::Error),
}

const VERSION: u32 = 1;
const MARK: &[u8] = b"\"droverSnapshot\"";

impl SnapshotFile {
    pub fn new(snapshot: &Snapshot, taken_at: Timestamp) -> Self {
        Self { drover_snapshot: VERSION, taken_at, snapshot: without_secrets(snapshot.clone()) }
    }

    /// Tells a snapshot from a manifest. The mark is its first key, also after a tool has sorted them.
    pub fn starts(bytes: &[u8]) -> bool {
        let inside = bytes.trim_ascii_start().strip_prefix(b"{");
        inside.is_some_and(|it| it.trim_ascii_start().starts_with(MARK))
    }

    pub fn read(text: &str) -> Result<Self, UnreadableSnapshot> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            drover_snapshot: u32,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct File<Part> {
            drover_snapshot: u32,
            taken_at: Timestamp,
            snapshot: Part,
        }
        #[derive(Deserialize)]
        struct Classes {
            #[serde(default)]
            classes: Vec<EC2NodeClass>,
        }
        if let Ok(Header { drover_snapshot }) = serde_json::from_str(text)
            && drover_snapshot > VERSION
        {
            return Err(UnreadableSnapshot::Newer(drover_snapshot));
        }
        let File::<Snapshot> { drover_snapshot, taken_at, mut snapshot } =
            serde_json::from_str(text).map_err(UnreadableSnapshot::Damaged)?;
        let Classes { classes } =
            serde_json::from_str::<File<_>>(text).map_err(UnreadableSnapshot::Damaged)?.snapshot;
        snapshot.classes = classes.into_iter().map(drover_ec2::resolve).collect();
        Ok(Self { drover_snapshot, taken_at, snapshot })
    }
}

fn with_classes<S: Serializer>(snapshot: &Snapshot, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Whole<'a> {
        classes: Vec<&'a EC2NodeClass>,
        #[serde(flatten)]
        snapshot: &'a Snapshot,
    }
    let classes = snapshot.classes.iter().filter_map(|it| drover_ec2::resource(it)).collect();
    Whole { classes, snapshot }.serialize(serializer)
}

fn without_secrets(mut snapshot: Snapshot) -> Snapshot {
    let mut blanks = Blanks::default();
    let quotes = quoting_messages(&snapshot);
    for mut class in snapshot.classes.iter_mut().filter_map(drover_ec2::edit) {
        strip(&mut class.metadata);
        blanks.class(&mut class);
        class.status.iter_mut().for_each(|it| unquote(&mut it.conditions, &quotes));
    }
    for pool in snapshot.pools.iter_mut().map(Arc::make_mut) {
        strip(&mut pool.metadata);
        let Some(status) = &mut pool.status else { continue };
        unquote(&mut status.conditions, &quotes);
        for proven in status.last_good.iter_mut().chain(&mut status.previous_good) {
            let mut class = EC2NodeClass::new(&proven.name, proven.spec.clone());
            class.status = Some(proven.status.clone());
            blanks.class(&mut class);
            proven.spec = class.spec;
            blanks.restate(&mut proven.revision);
        }
    }
    for claim in snapshot.claims.iter_mut().map(Arc::make_mut) {
        strip(&mut claim.metadata);
        claim
            .status
            .iter_mut()
            .flat_map(|it| &mut it.console_output)
            .for_each(|it| blanks.blank(it));
        claim.spec.labels.get_mut(BUILD_LABEL).into_iter().for_each(|it| blanks.restate(it));
        if let Some(origin) = &mut claim.spec.built_from {
            blanks.restate(&mut origin.settings);
            blanks.restate(&mut origin.class_revision);
        }
    }
    for node in snapshot.cluster.nodes.iter_mut().map(Arc::make_mut) {
        node.labels.get_mut(BUILD_LABEL).into_iter().for_each(|it| blanks.restate(it));
    }
    snapshot.observed_sizes = blanks.sizes(&snapshot.observed_sizes).unwrap_or_default();
    for rollout in snapshot.rollouts.iter_mut().map(Arc::make_mut) {
        strip(&mut rollout.metadata);
        rollout.status.iter_mut().for_each(|it| blanks.restate(&mut it.class_revision));
    }
    snapshot.pauses.iter_mut().for_each(|it| strip(&mut Arc::make_mut(it).metadata));
    // The decoder's complaint may quote a value.
    snapshot
        .unreadable
        .iter_mut()
        .for_each(|it| "left out of the snapshot".clone_into(&mut it.error));
    snapshot
}

fn strip(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    let is_read = |key: &str| key.starts_with("drover.dev/") || key.starts_with("karpenter.sh/");
    metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| is_read(key)));
}

/// A parser's complaint about user data may quote it.
fn quoting_messages(snapshot: &Snapshot) -> Vec<String> {
    let verdicts = snapshot.classes.iter().filter_map(|it| {
        drover_ec2::resource(it)?.status.as_ref()?.conditions.get(condition::VALIDATION_SUCCEEDED)
    });
    let faults = verdicts.filter(|it| it.status != ConditionStatus::True && !it.message.is_empty());
    faults.map(|it| it.message.clone()).collect()
}

fn unquote(conditions: &mut Conditions, quotes: &[String]) {
    for mut condition in conditions.iter().cloned().collect::<Vec<_>>() {
        for quote in quotes {
            condition.message =
                condition.message.replace(quote, "it is not valid (the snapshot leaves out why)");
        }
        conditions.set(condition);
    }
}

/// Gives equal texts the same placeholder, so that what differed still differs, and nothing else.
#[derive(Default)]
struct Blanks {
    numbers: BTreeMap<String, usize>,
    /// What each digest of a class has become.
    digests: BTreeMap<String, String>,
}

impl Blanks {
    fn blank(&mut self, text: &mut String) {
        if !text.is_empty() {
            let next = self.numbers.len() + 1;
            *text =
                format!("(left out {})", self.numbers.entry(std::mem::take(text)).or_insert(next));
        }
    }

    fn class(&mut self, class: &mut EC2NodeClass) {
        let before = drover_ec2::resolve(class.clone());
        self.spec(&mut class.spec);
        let digests = |it: &NodeClass| {
            [&it.build, &it.origin.settings, &it.origin.class_revision].map(String::clone)
        };
        self.digests
            .extend(digests(&before).into_iter().zip(digests(&drover_ec2::resolve(class.clone()))));
    }

    /// Without this, every node would seem to have drifted from its blanked class.
    fn restate(&self, digest: &mut String) {
        if let Some(new) = self.digests.get(digest) {
            digest.clone_from(new);
        }
    }

    /// They are stored by the digest of the class that built the nodes.
    fn sizes(&self, sizes: &ObservedSizes) -> serde_json::Result<ObservedSizes> {
        let by_build: BTreeMap<String, serde_json::Value> =
            serde_json::from_value(serde_json::to_value(sizes)?)?;
        let restated = by_build.into_iter().map(|(mut build, sizes)| {
            let pool = build.split_off(build.find('/').unwrap_or(build.len()));
            self.restate(&mut build);
            (build + &pool, sizes)
        });
        serde_json::from_value(serde_json::Value::Object(restated.collect()))
    }

    /// The patterns name every field, so that a new one cannot be added without a verdict here.
    fn spec(&mut self, spec: &mut EC2NodeClassSpec) {
        spec.user_data.iter_mut().chain(&mut spec.context).for_each(|it| self.blank(it));
        if let Some(NodeSettings { files, sysctls: _, hooks, containerd }) = &mut spec.node {
            files.iter_mut().for_each(|it| self.blank(&mut it.content));
            hooks.iter_mut().for_each(|it| self.blank(&mut it.manifest));
            if let Some(Containerd { registry_mirrors, config_override }) = containerd {
                registry_mirrors
                    .values_mut()
                    .flatten()
                    .chain(config_override)
                    .for_each(|it| self.blank(it));
            }
        }
        if let Some(Agent { enabled: _, packages, settings }) = &mut spec.agent {
            if let Some(AgentPackages { amd64, arm64 }) = packages {
                amd64.iter_mut().chain(arm64).for_each(|it| self.blank(&mut it.url));
            }
            for value in settings.values_mut() {
                let mut text = value.to_string();
                self.blank(&mut text);
                *value = text.into();
            }
        }
    }
}
