//! The agent's config file, and the script that installs and starts it.

use drover_api::labels;
use drover_api::nodeclass::{AgentPackage, AgentPackages};
use serde_json::Value;

use crate::host::UNITS;
use crate::{Error, Node};

pub(crate) const CONFIG_PATH: &str = "/etc/drover/agent.toml";

/// On AL2023 the kubelet waits for this script, so a dead server must not hold it for long.
const FETCH: &str = r#"fetch() {
  curl --fail --silent --show-error --location --globoff --connect-timeout 10 --max-time 120 --retry 5 --retry-max-time 120 --output "$1" --url "$2"
  echo "$3  $1" | sha256sum --check
}
"#;

/// Other programs update packages on a first boot, and neither rpm nor dpkg waits for their lock.
const RETRY: &str = r#"retry() {
  for _ in $(seq 60); do "$@" && return; sleep 3; done
  return 1
}
"#;

/// A package brings its own unit. A bare executable gets these lines of that unit.
pub(crate) const UNIT: &str = "[Unit]
After=network.target network-online.target containerd.service kubelet.service snap.kubelet-eks.daemon.service
StartLimitIntervalSec=0
[Service]
Type=notify
ExecStart=/usr/bin/drover-agent run
EnvironmentFile=-/etc/drover/agent.env
Restart=always
RestartSec=1
WatchdogSec=30
TimeoutStopSec=45
KillMode=mixed
StateDirectory=drover
OOMScoreAdjust=-999
[Install]
WantedBy=multi-user.target
";

/// The class's settings, with the keys that tie the agent to this coordinator.
pub(crate) fn config(node: &Node<'_>) -> Result<String, Error> {
    let mut settings =
        node.class.agent.as_ref().map(|agent| agent.settings.clone()).unwrap_or_default();
    settings.insert("cluster".to_owned(), node.cluster.name.as_str().into());
    let coordinator = section(&mut settings, "coordinator")?;
    coordinator.entry("address").or_insert(node.agent.address.as_str().into());
    coordinator.insert("ca".to_owned(), node.agent.ca.as_str().into());
    if let Some(url) = &node.agent.queue_url {
        section(&mut settings, "queue")?.entry("url").or_insert(url.as_str().into());
    }
    if node.class.agent_from_image() == Some(labels::AGENT_CONTAINER) {
        // The image lacks the kubelet's credential plugin.
        section(&mut settings, "kubernetes")?.insert("in_cluster".to_owned(), true.into());
    }
    toml::to_string(&settings).map_err(|error| {
        Error::in_field(
            "agent.settings",
            format!("TOML cannot hold it ({error}); remove keys that have no value"),
        )
    })
}

/// Reads the settings as the agent will, which does not start if they have a mistake.
pub(crate) fn check(node: &Node<'_>) -> Result<(), Error> {
    let text = config(node)?;
    let wrong = |message: &dyn std::fmt::Display| Error::in_field("agent.settings", message);
    let document = toml::Deserializer::parse(&text).map_err(|error| wrong(&error.message()))?;
    let config: drover_settings::Config =
        serde_path_to_error::deserialize(document).map_err(|error| {
            Error::in_field(&format!("agent.settings.{}", error.path()), error.inner().message())
        })?;
    config.check().map_err(|error| wrong(&format_args!("{error:#}")))
}

type Map = serde_json::Map<String, Value>;

fn section<'a>(settings: &'a mut Map, name: &str) -> Result<&'a mut Map, Error> {
    let section = settings.entry(name).or_insert(Map::new().into()).as_object_mut();
    section.ok_or_else(|| {
        Error::in_field(&format!("agent.settings.{name}"), "it must be a map of keys")
    })
}

/// Stops at the first failure, so a download with the wrong digest is never installed.
pub(crate) fn script(node: &Node<'_>) -> Result<String, Error> {
    let mut script = "#!/bin/bash\nset -euo pipefail\n".to_owned();
    if let Some(AgentPackages { amd64, arm64 }) =
        node.class.agent.as_ref().and_then(|agent| agent.packages.as_ref())
    {
        script += FETCH;
        script += RETRY;
        script += "folder=$(mktemp -d)\ntrap 'rm -rf \"$folder\"' EXIT\ncd \"$folder\"\n";
        for (machine, package) in [("x86_64", amd64), ("aarch64", arm64)] {
            if let Some(package) = package {
                script +=
                    &format!("if [ \"$(uname -m)\" = {machine} ]; then\n{}fi\n", install(package)?);
            }
        }
    }
    script += "systemctl daemon-reload\n";
    if node.class.agent_from_image().is_some() {
        // Only an agent that the machine image brings is there so early.
        script += "systemctl cat drover-agent.service >/dev/null 2>&1 || exit 0\n";
    }
    Ok(script
        + "systemctl enable drover-agent.service\nsystemctl restart --no-block drover-agent.service\n")
}

fn install(package: &AgentPackage) -> Result<String, Error> {
    let (file, command) = if package.has_extension(".rpm") {
        ("agent.rpm", "  retry rpm --upgrade --replacepkgs --oldpackage agent.rpm\n".to_owned())
    } else if package.has_extension(".deb") {
        ("agent.deb", "  retry dpkg --force-confold --install agent.deb\n".to_owned())
    } else {
        let unit = format!("  cat >{UNITS}/drover-agent.service <<'EOF'\n{UNIT}EOF\n");
        ("drover-agent", format!("  install -m 0755 drover-agent /usr/bin/drover-agent\n{unit}"))
    };
    Ok(format!("  {}\n{command}", shlex::try_join(["fetch", file, &package.url, &package.sha256])?))
}
