//! The folder that stands for one instance's file system: its devices and the files of its user data.

use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use drover_machine::{GpuFault, Machine, NeuronLayout};
use drover_planner::catalog::InstanceType;

use super::user_data::Boot;

pub(super) const AGENT_CONFIG: &str = "/etc/drover/agent.toml";

/// What is wrong with an instance's NVIDIA GPUs from the moment that it first boots.
#[derive(Clone, Copy, Debug)]
pub enum GpuDefect {
    /// It has one fewer than its type should.
    Missing,
    /// The first has this fault.
    Faulty(GpuFault),
}

/// Makes the machine of a first boot. `settings` is TOML that is merged over the agent's config.
pub(super) fn create(
    root: &Path,
    boot: &Boot,
    kubeconfig: &str,
    settings: &str,
) -> Result<Machine> {
    let machine = Machine::new(root)?;
    machine.write("var/lib/kubelet/kubeconfig", kubeconfig)?;
    for (path, content) in &boot.files {
        let inside = path.trim_start_matches('/');
        let plain = Path::new(inside).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(plain, "the path {path} leads out of the instance's folder");
        if path == AGENT_CONFIG && !settings.is_empty() {
            let mut config = toml::from_slice(content).context("the agent's config is not TOML")?;
            merge(&mut config, settings.parse().context("Settings::agent_config is not TOML")?);
            machine.write(inside, config.to_string())?;
        } else {
            machine.write(inside, content)?;
        }
    }
    Ok(machine)
}

fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        if let (Some(toml::Value::Table(inner)), Some(table)) =
            (base.get_mut(&key), value.as_table())
        {
            merge(inner, table.clone());
        } else {
            base.insert(key, value);
        }
    }
}

/// Fits the type's accelerators. `defect` is asked only about a machine with NVIDIA GPUs.
pub(super) fn add_devices(
    machine: &Machine,
    kind: &InstanceType,
    defect: impl FnOnce() -> Option<GpuDefect>,
) -> Result<()> {
    if let Some(neuron) = &kind.neuron {
        machine.add_neuron_devices(neuron.count, NeuronLayout::Current)?;
    }
    match kind.gpu.as_ref().map(|gpu| (gpu.manufacturer.as_str(), gpu.count)) {
        Some(("amd", count)) => machine.add_amd_gpus(count)?,
        Some(("nvidia", count)) => {
            let defect = defect();
            machine.add_nvidia_gpus(
                count.saturating_sub(matches!(defect, Some(GpuDefect::Missing)).into()),
            )?;
            if let Some(GpuDefect::Faulty(fault)) = defect {
                machine.fail_gpu(0, fault)?;
            }
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_data_cannot_write_outside_its_instance() {
        let folder = tempfile::tempdir().unwrap();
        let boot =
            Boot { files: [("/etc/../../escaped".into(), Vec::new())].into(), ..Boot::default() };
        assert!(create(&folder.path().join("root"), &boot, "", "").is_err());
        assert!(!folder.path().join("escaped").exists());
    }
}
