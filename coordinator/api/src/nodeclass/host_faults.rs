//! Mistakes in `node` and `agent`, and the settings that a family has no way to apply.
//!
//! Names that end up in unit files, `sysctl.d` and paths are held to alphabets that need no quoting there.

use std::collections::BTreeSet;

use super::faults::Faults;
use super::{Agent, AmiFamily, Containerd, EC2NodeClassSpec, File, Hook};

/// Units that user data itself sets up or depends on.
const RESERVED_UNITS: [&str; 3] = ["containerd.service", "drover-agent.service", "kubelet.service"];

const RESERVED_FILES: [&str; 3] =
    ["/etc/drover/agent.toml", "/etc/drover/containerd.toml", "/etc/drover/node.env"];

pub(super) fn check(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    unsupported(spec, faults);
    if let Some(settings) = &spec.agent {
        agent(settings, spec.family(), faults);
    }
    let Some(node) = &spec.node else { return };
    files(&node.files, faults);
    hooks(&node.hooks, faults);
    for (key, value) in &node.sysctls {
        let field = format!("node.sysctls.{key}");
        let named = is_word(key, "._-/") && key.starts_with(|c: char| c.is_ascii_alphabetic());
        faults.when(!named, &field, "this is not a kernel parameter such as net.core.somaxconn");
        let one_line = !value.is_empty() && !value.contains(|c: char| c.is_control() && c != '\t');
        faults.when(!one_line, &field, "give a value on one line");
    }
    if let Some(settings) = &node.containerd {
        containerd(settings, faults);
    }
}

fn unsupported(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    let family = spec.family();
    if family.uses_cloud_init() {
        return;
    }
    let node = spec.node.clone().unwrap_or_default();
    let containerd = node.containerd.unwrap_or_default();
    let windows = family.is_windows();
    let wants_agent = spec.agent.as_ref().is_some_and(|it| it.enabled != Some(false));
    for (set, field) in [
        (!node.files.is_empty(), "node.files"),
        (!node.hooks.is_empty(), "node.hooks"),
        (containerd.config_override.is_some(), "node.containerd.configOverride"),
        (wants_agent && spec.agent_from_image().is_none(), "agent"),
        (windows && !node.sysctls.is_empty(), "node.sysctls"),
        (windows && !containerd.registry_mirrors.is_empty(), "node.containerd.registryMirrors"),
        (windows && spec.instance_store_policy.is_some(), "instanceStorePolicy"),
        (windows && spec.efa_interfaces(None) > 0, "networkInterfaces"),
    ] {
        faults.when(
            set,
            field,
            format!("{family} nodes cannot take this setting; remove it, or use AL2023"),
        );
    }
}

fn files(files: &[File], faults: &mut Faults) {
    let mut paths = BTreeSet::new();
    for (i, file) in files.iter().enumerate() {
        let field = format!("node.files[{i}].path");
        let plain = |rest: &str| rest.split('/').all(|part| !["", ".", ".."].contains(&part));
        let absolute = file.path.strip_prefix('/').is_some_and(plain);
        let printable = file.path.chars().all(|c| c == ' ' || c.is_ascii_graphic());
        faults.when(
            !absolute || !printable,
            &field,
            "give the absolute path of a file, in printable ASCII and without . or .. parts",
        );
        faults.when(
            RESERVED_FILES.contains(&file.path.as_str()),
            &field,
            "drover writes this file itself; use agent.settings or node.containerd",
        );
        faults.when(!paths.insert(&file.path), &field, "an earlier file has the same path");
        let octal = |mode: &String| {
            (3..=4).contains(&mode.len()) && mode.bytes().all(|it| (b'0'..=b'7').contains(&it))
        };
        faults.when(
            !file.mode.as_ref().is_none_or(octal),
            format!("node.files[{i}].mode"),
            "give octal digits in quotes, such as \"0644\"",
        );
    }
}

fn hooks(hooks: &[Hook], faults: &mut Faults) {
    let is_unit = |name: &str| {
        is_word(name, ":._-@") && !name.starts_with(['-', '.', '@']) && name.len() < 240
    };
    let mut units = BTreeSet::new();
    for (i, hook) in hooks.iter().enumerate() {
        let at = |field: &str| format!("node.hooks[{i}].{field}");
        faults.when(
            !is_unit(&hook.name),
            at("name"),
            "a unit's name has only letters, digits and :._-@",
        );
        let taken = RESERVED_UNITS.contains(&hook.unit().as_str()) || !units.insert(hook.unit());
        faults.when(
            taken,
            at("name"),
            "another hook or one of the node's own services has this name; choose another",
        );
        faults.when(
            hook.manifest.trim().is_empty(),
            at("manifest"),
            "give at least an ExecStart= line",
        );
        for (field, others) in [("requires", &hook.requires), ("before", &hook.before)] {
            let named = others.iter().all(|unit| is_unit(unit) && unit.contains('.'));
            faults.when(!named, at(field), "give whole unit names, such as kubelet.service");
            let raw = hook.use_raw_manifest == Some(true) && !others.is_empty();
            faults.when(
                raw,
                at(field),
                "with useRawManifest, write this in the manifest's [Unit] section",
            );
        }
    }
}

fn containerd(settings: &Containerd, faults: &mut Faults) {
    for (registry, mirrors) in &settings.registry_mirrors {
        let field = format!("node.containerd.registryMirrors.{registry}");
        let host = registry == "*" || (is_word(registry, ".:-") && !registry.starts_with('.'));
        faults.when(!host, &field, "the key is a registry's host, such as docker.io, or *");
        let urls = !mirrors.is_empty() && mirrors.iter().all(|url| is_url(url));
        faults.when(!urls, &field, "list URLs that start with https:// or http://");
    }
}

fn agent(settings: &Agent, family: AmiFamily, faults: &mut Faults) {
    let configured = settings.packages.is_some() || !settings.settings.is_empty();
    faults.when(
        settings.enabled == Some(false) && configured,
        "agent.enabled",
        "it is false, so packages and settings would have no effect; remove them",
    );
    let Some(packages) = &settings.packages else {
        return;
    };
    let foreign = match family {
        AmiFamily::AL2023 | AmiFamily::AL2 => Some(".deb"),
        AmiFamily::Ubuntu => Some(".rpm"),
        _ => None,
    };
    for (architecture, package) in [("amd64", &packages.amd64), ("arm64", &packages.arm64)] {
        let Some(package) = package else { continue };
        let at = |field: &str| format!("agent.packages.{architecture}.{field}");
        faults.when(
            !is_url(&package.url),
            at("url"),
            "give a URL that starts with https:// or http://",
        );
        let unusable = foreign.is_some_and(|extension| package.has_extension(extension));
        faults.when(unusable, at("url"), format!("{family} cannot install this kind of package"));
        let digest =
            package.sha256.len() == 64 && package.sha256.bytes().all(|it| it.is_ascii_hexdigit());
        faults.when(!digest, at("sha256"), "give the 64 hexadecimal digits that sha256sum prints");
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_url(text: &str) -> bool {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    rest.is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_graphic()))
}
