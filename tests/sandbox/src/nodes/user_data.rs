//! Reads what an instance's user data would have it do. Nothing in it is ever executed.
//!
//! It understands nodeadm's NodeConfig, a call of `bootstrap.sh` or `Start-EKSBootstrap.ps1`,
//! Bottlerocket's TOML, cloud-config's `write_files` and `power_state`, and the variables that
//! drover writes for a `Custom` image.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const CUSTOM_VARIABLES: &str = "/etc/drover/node.env";

type Pairs = BTreeMap<String, String>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Boot {
    pub(super) endpoint: String,
    /// In base64.
    pub(super) ca: String,
    pub(super) labels: Pairs,
    pub(super) taints: Vec<Value>,
    pub(super) max_pods: Option<u64>,
    pub(super) pods_per_core: Option<u64>,
    pub(super) kube_reserved: Pairs,
    pub(super) system_reserved: Pairs,
    pub(super) eviction_hard: Pairs,
    /// Whether the kubelet's data is on the instance store.
    pub(super) raid: bool,
    pub(super) system: System,
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// Whether the first boot ends in a power-off, as in a warm pool.
    pub(super) powers_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum System {
    #[default]
    Linux,
    Bottlerocket,
    Windows,
}

impl Boot {
    pub(super) fn read(user_data: &str) -> Result<Self> {
        let mut boot = Self::default();
        let first_line = user_data.lines().next().unwrap_or_default().to_lowercase();
        if first_line.starts_with("mime-version:") || first_line.starts_with("content-type:") {
            for part in mailparse::parse_mail(user_data.as_bytes())?.parts() {
                let kind = part.ctype.mimetype.as_str();
                boot.read_part(kind, &part.get_body()?)
                    .with_context(|| format!("bad {kind} part"))?;
            }
        } else if first_line.starts_with("<powershell>") {
            boot.system = System::Windows;
            boot.read_script(user_data);
        } else if first_line.starts_with("#!") {
            boot.read_script(user_data);
        } else if !user_data.is_empty() {
            boot.read_bottlerocket(
                &toml::from_str(user_data).context("it is not MIME, a script or TOML")?,
            );
            boot.read_agent_config(user_data)?;
        }
        Ok(boot)
    }

    fn read_part(&mut self, kind: &str, body: &str) -> Result<()> {
        match kind {
            "text/x-shellscript" => self.read_script(body),
            "text/cloud-config" => self.read_cloud_config(&serde_saphyr::from_str(body)?)?,
            "application/node.eks.aws" => {
                self.read_node_config(&serde_saphyr::from_str::<Value>(body)?["spec"])
            }
            _ => {}
        }
        Ok(())
    }

    fn read_cloud_config(&mut self, config: &Value) -> Result<()> {
        self.powers_off |= config["power_state"]["mode"] == "poweroff";
        for file in list(&config["write_files"]) {
            let (path, content) = (text(&file["path"]), text(&file["content"]));
            if path == CUSTOM_VARIABLES {
                self.read_variables(&content);
            }
            let encoded = file["encoding"] == "b64" || file["encoding"] == "base64";
            self.files.insert(
                path,
                if encoded { BASE64_STANDARD.decode(content)? } else { content.into() },
            );
        }
        Ok(())
    }

    fn read_variables(&mut self, assignments: &str) {
        for assignment in shlex::Shlex::new(assignments) {
            match assignment.split_once('=') {
                Some(("CLUSTER_ENDPOINT", value)) => self.endpoint = value.into(),
                Some(("CLUSTER_CA_BUNDLE", value)) => self.ca = value.into(),
                Some(("KUBELET_EXTRA_ARGS", flags)) => self.read_flags(flags),
                _ => {}
            }
        }
    }

    fn read_node_config(&mut self, spec: &Value) {
        let (cluster, config) = (&spec["cluster"], &spec["kubelet"]["config"]);
        // nodeadm stops without the service CIDR.
        if cluster["cidr"].is_string() {
            (self.endpoint, self.ca) =
                (text(&cluster["apiServerEndpoint"]), text(&cluster["certificateAuthority"]));
        }
        if let Some(taints) = config["registerWithTaints"].as_array() {
            self.taints = taints.clone();
        }
        self.max_pods = config["maxPods"].as_u64().or(self.max_pods);
        self.pods_per_core = config["podsPerCore"].as_u64().or(self.pods_per_core);
        self.kube_reserved.extend(pairs(&config["kubeReserved"]));
        self.system_reserved.extend(pairs(&config["systemReserved"]));
        self.eviction_hard.extend(pairs(&config["evictionHard"]));
        self.raid |= spec["instance"]["localStorage"]["strategy"] == "RAID0";
        list(&spec["kubelet"]["flags"]).for_each(|flag| self.read_flags(&text(flag)));
    }

    fn read_script(&mut self, script: &str) {
        let script = script.replace("\\\n", " ");
        let is_bootstrap = |line: &&str| {
            line.contains("/etc/eks/bootstrap.sh") || line.contains("Start-EKSBootstrap.ps1")
        };
        let words = script.lines().rfind(is_bootstrap).and_then(shlex::split).unwrap_or_default();
        for (option, value) in words.iter().zip(words.iter().skip(1)) {
            match option.as_str() {
                "--apiserver-endpoint" | "-APIServerEndpoint" => self.endpoint = value.clone(),
                "--b64-cluster-ca" | "-Base64ClusterCA" => self.ca = value.clone(),
                "--kubelet-extra-args" | "-KubeletExtraArgs" => self.read_flags(value),
                "--local-disks" => self.raid = value == "raid0",
                _ => {}
            }
        }
    }

    fn read_flags(&mut self, flags: &str) {
        for (flag, value) in flags.split_whitespace().filter_map(|flag| flag.split_once('=')) {
            let split = |sign| {
                value
                    .split(',')
                    .filter_map(move |pair| pair.split_once(sign))
                    .map(|(k, v)| (k.into(), v.into()))
            };
            match flag {
                "--node-labels" => self.labels.extend(split('=')),
                "--register-with-taints" => self.taints = value.split(',').map(taint).collect(),
                "--max-pods" => self.max_pods = value.parse().ok(),
                "--pods-per-core" => self.pods_per_core = value.parse().ok(),
                "--kube-reserved" => self.kube_reserved.extend(split('=')),
                "--system-reserved" => self.system_reserved.extend(split('=')),
                "--eviction-hard" => self.eviction_hard.extend(split('<')),
                _ => {}
            }
        }
    }

    /// No pod runs here, so the agent of the container gets a file and the kubelet's identity.
    fn read_agent_config(&mut self, user_data: &str) -> Result<()> {
        let lines: Vec<_> =
            user_data.lines().filter_map(|it| it.strip_prefix("# drover-agent: ")).collect();
        let mut config: toml::Table =
            lines.join("\n").parse().context("the agent's config is not TOML")?;
        if config.remove("kubernetes").is_some() {
            self.files.insert(super::disk::AGENT_CONFIG.to_owned(), config.to_string().into());
        }
        Ok(())
    }

    fn read_bottlerocket(&mut self, document: &Value) {
        let kubernetes = &document["settings"]["kubernetes"];
        self.system = System::Bottlerocket;
        (self.endpoint, self.ca) =
            (text(&kubernetes["api-server"]), text(&kubernetes["cluster-certificate"]));
        self.labels = pairs(&kubernetes["node-labels"]);
        for (key, effects) in kubernetes["node-taints"].as_object().into_iter().flatten() {
            self.taints
                .extend(list(effects).map(|effect| taint(&format!("{key}={}", text(effect)))));
        }
        self.max_pods = kubernetes["max-pods"].as_u64();
        self.kube_reserved = pairs(&kubernetes["kube-reserved"]);
        self.system_reserved = pairs(&kubernetes["system-reserved"]);
        self.eviction_hard = pairs(&kubernetes["eviction-hard"]);
        self.raid =
            document["settings"]["bootstrap-commands"].to_string().contains("ephemeral-storage");
    }
}

/// Reads `KEY[=VALUE]:EFFECT`.
fn taint(text: &str) -> Value {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({"key": key, "value": value, "effect": effect})
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn pairs(object: &Value) -> Pairs {
    object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_can_say_the_same_thing() {
        const FLAGS: &str =
            "--node-labels=team=a --register-with-taints=gpu=yes:NoSchedule --max-pods=20";
        let node_config = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\n\
            Content-Type: application/node.eks.aws\n\n\
            spec:\n  cluster: {apiServerEndpoint: E, certificateAuthority: C, cidr: X}\n  kubelet:\n    \
            flags: [--node-labels=team=a]\n    \
            config: {maxPods: 20, registerWithTaints: [{key: gpu, value: 'yes', effect: NoSchedule}]}\n--B--\n";
        let script = format!(
            "#!/bin/bash\n/etc/eks/bootstrap.sh N --apiserver-endpoint E \\\n --b64-cluster-ca C --kubelet-extra-args '{FLAGS}'"
        );
        let windows = format!(
            "<powershell>\n& \"Start-EKSBootstrap.ps1\" -APIServerEndpoint 'E' -Base64ClusterCA 'C' -KubeletExtraArgs '{FLAGS}'\n</powershell>"
        );
        let bottlerocket = "[settings.kubernetes]\napi-server = 'E'\ncluster-certificate = 'C'\nmax-pods = 20\n\
            node-labels = {team = 'a'}\nnode-taints = {gpu = ['yes:NoSchedule']}";
        for (user_data, system) in [
            (node_config, System::Linux),
            (&script, System::Linux),
            (&windows, System::Windows),
            (bottlerocket, System::Bottlerocket),
        ] {
            let expected = Boot {
                endpoint: "E".into(),
                ca: "C".into(),
                labels: [("team".into(), "a".into())].into(),
                taints: vec![json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"})],
                max_pods: Some(20),
                system,
                ..Boot::default()
            };
            assert_eq!(Boot::read(user_data).unwrap(), expected);
        }
    }
}
