//! node-problem-detector's custom plugin monitor file. As there, unknown keys are passed over.

use std::{fs::File, io::Read, num::NonZeroUsize, path::Path, time::Duration};

use serde::Deserialize;

use crate::config::{ConditionName, Period, Word};

/// A hundred times the largest file that node-problem-detector ships.
const MAX_BYTES: u64 = 256 * 1024;

#[derive(Debug, Deserialize)]
pub(super) struct PluginFile {
    #[serde(rename = "plugin")]
    _kind: Kind,
    #[serde(rename = "pluginConfig", default)]
    pub settings: Settings,
    pub conditions: Option<Vec<Healthy>>,
    pub rules: Vec<Rule>,
}

/// Log monitors' files look much the same, and are not plugins.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Custom,
}

#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    pub invoke_interval: Period,
    pub timeout: Period,
    pub max_output_length: usize,
    pub concurrency: NonZeroUsize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            invoke_interval: Period(Duration::from_secs(30)),
            timeout: Period(Duration::from_secs(5)),
            max_output_length: 80,
            concurrency: NonZeroUsize::MIN.saturating_add(2),
        }
    }
}

/// How a condition reads while no rule of it fails.
#[derive(Debug, Deserialize)]
pub(super) struct Healthy {
    #[serde(rename = "type")]
    pub name: ConditionName,
    pub reason: Word,
    #[serde(default)]
    pub message: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Rule {
    #[serde(rename = "type")]
    pub kind: RuleKind,
    #[serde(default)]
    pub condition: String,
    pub reason: Word,
    pub path: String,
    pub args: Option<Vec<String>>,
    pub timeout: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RuleKind {
    Temporary,
    Permanent,
}

impl PluginFile {
    pub(super) fn load(path: &Path) -> Result<Self, String> {
        let mut text = String::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
            return Err(format!("it is larger than {} KiB", MAX_BYTES / 1024));
        }
        let file: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.to_string())?;
        let is_declared = |rule: &Rule| {
            file.conditions.iter().flatten().any(|healthy| healthy.name.0 == rule.condition)
        };
        if let Some(rule) =
            file.rules.iter().find(|rule| rule.kind == RuleKind::Permanent && !is_declared(rule))
        {
            return Err(format!(
                "the rule {} sets the condition {:?}; add that to \"conditions\"",
                rule.reason.0, rule.condition
            ));
        }
        Ok(file)
    }
}
