//! Turns a class's `node` into files, and the script that makes the running host heed them.

use drover_api::nodeclass::{Containerd, Hook, NodeSettings};

use crate::Error;
use crate::cloud_config::CloudConfig;

pub(crate) const UNITS: &str = "/etc/systemd/system";
/// Named to sort after the files of the images, so that these values also win after a reboot.
const SYSCTLS: &str = "/etc/sysctl.d/99-zz-drover.conf";
const CONTAINERD_CONFIG: &str = "/etc/drover/containerd.toml";

/// Adds the files, and returns the commands to run once they are written.
pub(crate) fn configure(
    settings: &NodeSettings,
    config: &mut CloudConfig,
) -> Result<Vec<String>, Error> {
    let mut commands = Vec::new();
    for file in &settings.files {
        config.add_file_with_mode(
            &file.path,
            &file.content,
            file.mode.as_deref().unwrap_or("0644"),
        );
    }
    if !settings.sysctls.is_empty() {
        let lines: String =
            settings.sysctls.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        config.add_file(SYSCTLS, &lines);
        commands.push(format!("sysctl -p {SYSCTLS}"));
    }
    if let Some(settings) = &settings.containerd {
        commands.extend(containerd(settings, config)?);
    }
    let units: Vec<String> = settings.hooks.iter().map(Hook::unit).collect();
    for (hook, unit) in settings.hooks.iter().zip(&units) {
        config.add_file(&format!("{UNITS}/{unit}"), &unit_file(hook));
    }
    if !units.is_empty() {
        let units = shlex::try_join(units.iter().map(String::as_str))?;
        // Waiting here would deadlock a hook that is ordered after cloud-init. The queued job
        // still holds back every unit that the hook is `before`.
        commands.extend([
            format!("systemctl enable {units}"),
            format!("systemctl start --no-block {units}"),
        ]);
    }
    Ok(commands)
}

fn unit_file(hook: &Hook) -> String {
    let manifest = crate::tidy(&hook.manifest);
    if hook.use_raw_manifest == Some(true) {
        return manifest;
    }
    let requires = hook.requires.iter().map(|unit| format!("Requires={unit}\nAfter={unit}\n"));
    let before = hook.before.iter().map(|unit| format!("Before={unit}\n"));
    let order: String = requires.chain(before).collect();
    // The user's lines come last, where an unfinished one cannot swallow any of these.
    format!(
        "[Unit]\nDescription=drover hook {}\n{order}\n[Install]\nWantedBy=multi-user.target\n\n[Service]\n{}\n",
        hook.name,
        manifest.trim_end()
    )
}

fn containerd(settings: &Containerd, config: &mut CloudConfig) -> Result<Option<String>, Error> {
    for (registry, mirrors) in &settings.registry_mirrors {
        let folder = if registry == "*" { "_default" } else { registry };
        // containerd tries hosts in the file's order, which a sorted table would lose.
        let host = |url: &String| {
            format!(
                "[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n",
                toml::Value::from(url.as_str())
            )
        };
        config.add_file(
            &format!("/etc/containerd/certs.d/{folder}/hosts.toml"),
            &mirrors.iter().map(host).collect::<String>(),
        );
    }
    let Some(text) = settings.config_override.as_deref().map(crate::tidy) else {
        return Ok(None);
    };
    text.parse::<toml::Table>()
        .map_err(|error| Error::in_field("node.containerd.configOverride", error))?;
    // The images rewrite /etc/containerd/config.toml when they bootstrap, so the override lives elsewhere.
    config.add_file(CONTAINERD_CONFIG, &text);
    let command = format!(
        "[Service]\nExecStart=\nExecStart=/usr/bin/env containerd --config {CONTAINERD_CONFIG}\n"
    );
    config.add_file(&format!("{UNITS}/containerd.service.d/90-drover.conf"), &command);
    Ok(Some("systemctl try-restart --no-block containerd.service".to_owned()))
}
