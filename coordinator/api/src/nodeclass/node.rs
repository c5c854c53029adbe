//! What user data puts on the host: files, sysctls, hooks, containerd settings and the agent.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Settings of the host, applied on the first boot before the kubelet starts. Bottlerocket takes
/// `sysctls` and `containerd.registryMirrors` only, and Windows takes none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeSettings {
    /// Files to write. Anyone who can read user data can read them, so keep secrets out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// Kernel parameters, such as `net.core.somaxconn: "4096"`. They outlast a reboot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<String, String>,
    /// systemd services to run on every boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    /// Settings of the container runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containerd: Option<Containerd>,
}

impl NodeSettings {
    /// Whether it asks for nothing, as when every list in it is written and left empty.
    pub(super) fn is_empty(&self) -> bool {
        let containerd = self.containerd.clone().filter(|it| *it != Containerd::default());
        Self { containerd, ..self.clone() } == Self::default()
    }
}

/// A file on the host, owned by root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct File {
    /// The absolute path. Missing folders are made.
    pub path: String,
    /// The text of the file.
    pub content: String,
    /// Permissions in octal, as a string. The default is `"0644"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

/// A systemd service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hook {
    /// The unit's name. `.service` is added if it is missing.
    pub name: String,
    /// Units that must have started first. The hook does not run if one fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// Units, such as `kubelet.service`, that wait for the hook.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<String>,
    /// The lines of the `[Service]` section, such as `Type=oneshot` and `ExecStart=`.
    pub manifest: String,
    /// Makes `manifest` the whole unit file. It excludes `requires` and `before`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_raw_manifest: Option<bool>,
}

impl Hook {
    /// The name of the unit file.
    pub fn unit(&self) -> String {
        format!("{}.service", self.name.strip_suffix(".service").unwrap_or(&self.name))
    }
}

/// Settings of containerd.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Containerd {
    /// For each registry host, or `*` for all, the URLs of mirrors to try first, in order.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub registry_mirrors: BTreeMap<String, Vec<String>>,
    /// A whole `config.toml`, used in place of the image's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_override: Option<String>,
}

/// drover-agent on the nodes. Linux nodes run it unless it is turned off. With
/// family `Custom` or a `launchTemplate` they run it only when this block is present.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Agent {
    /// False leaves the agent out, and the coordinator drains these nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// What to install. With a package for one architecture only, no node of the other is launched.
    /// With none, the agent comes from drover's container image, unless the machine image has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packages: Option<AgentPackages>,
    /// Keys for the agent's config file. The cluster's name and the coordinator's CA are always drover's.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub settings: serde_json::Map<String, serde_json::Value>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The agent's package for each architecture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentPackages {
    /// For x86-64 nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amd64: Option<AgentPackage>,
    /// For Graviton nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arm64: Option<AgentPackage>,
}

/// A download that is installed only if its digest matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentPackage {
    /// An `https://` or `http://` URL of a `.rpm`, a `.deb` or the bare executable.
    pub url: String,
    /// The file's SHA-256, in hexadecimal.
    pub sha256: String,
}

impl AgentPackage {
    /// Whether the URL's path, without its query, ends in `extension`.
    pub fn has_extension(&self, extension: &str) -> bool {
        self.url.split(['?', '#']).next().is_some_and(|path| path.ends_with(extension))
    }
}
