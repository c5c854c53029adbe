//! The `[health]` table of the agent's config. A value that deserialises is valid.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use jiff::SignedDuration;
use regex::Regex;
use serde::Deserialize;
use url::Url;

use crate::reason::{self, Action};

/// How this machine is probed, and what is made of the results.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub interval: Period,
    pub timeout: Period,
    pub disable: Vec<ProbeName>,
    pub actions: BTreeMap<KnownReason, Action>,
    pub nvml_library: Option<PathBuf>,
    pub disks: Vec<PathBuf>,
    pub min_disk_free_percent: Percent,
    pub min_memory_available_percent: Percent,
    pub max_memory_stall_percent: Percent,
    pub kubelet_url: HttpUrl,
    pub containerd_socket: PathBuf,
    pub kernel_log_lookback: Period,
    pub kernel_log_rules: Vec<LogRule>,
    pub plugins: Vec<Plugin>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Period(Duration::from_secs(15)),
            // Waking a GPU that has no persistence daemon takes seconds, and a machine has eight.
            timeout: Period(Duration::from_secs(60)),
            disable: Vec::new(),
            actions: BTreeMap::new(),
            nvml_library: None,
            // Not `/`, which is read-only by design on Bottlerocket.
            disks: ["/var/lib/kubelet", "/var/lib/containerd", "/var/log"]
                .map(PathBuf::from)
                .into(),
            // Well below the kubelet's eviction thresholds: it has tried, and failed, to make room.
            min_disk_free_percent: Percent(2.0),
            min_memory_available_percent: Percent(1.0),
            max_memory_stall_percent: Percent(20.0),
            kubelet_url: HttpUrl("http://127.0.0.1:10248/healthz".to_owned()),
            containerd_socket: "/run/containerd/containerd.sock".into(),
            // Covers a boot, without acting on what happened weeks before the agent was installed.
            kernel_log_lookback: Period(Duration::from_mins(10)),
            kernel_log_rules: Vec::new(),
            plugins: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeName {
    Gpu,
    Neuron,
    Efa,
    KernelLog,
    Disks,
    Memory,
    Kubelet,
    Containerd,
    Clock,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogRule {
    pub pattern: Pattern,
    pub reason: Word,
    pub action: Action,
    pub condition: Option<ConditionName>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    /// One of node-problem-detector's custom plugin monitor files.
    pub file: PathBuf,
    /// For its permanent rules.
    pub action: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let period = text.parse::<SignedDuration>().ok().and_then(|period| period.try_into().ok());
        let sensible = Duration::from_millis(10)..=Duration::from_hours(365 * 24);
        period.filter(|period| sensible.contains(period)).map(Self).ok_or_else(|| {
            format!("{text:?} is not a duration from 10ms to a year; write one like \"30s\", \"5m\" or \"24h\"")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Percent(pub f64);

impl TryFrom<serde_json::Value> for Percent {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let number = value.as_f64().or_else(|| value.as_str()?.trim_end_matches('%').parse().ok());
        let percent = number.filter(|number| (0.0..=100.0).contains(number));
        percent.map(Self).ok_or_else(|| format!("{value} is not a percentage; use 0 to 100"))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Url")]
pub struct HttpUrl(pub String);

impl TryFrom<Url> for HttpUrl {
    type Error = String;

    fn try_from(url: Url) -> Result<Self, String> {
        match url.scheme() {
            "http" => Ok(Self(url.into())),
            _ => Err(format!("{url} does not start with http://; give the kubelet's healthz port")),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct KnownReason(pub String);

impl TryFrom<String> for KnownReason {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if reason::is_known(&name) {
            return Ok(Self(name));
        }
        let known: Vec<_> = reason::ALL.iter().map(|reason| reason.name).collect();
        Err(format!(
            "{name:?} is not a reason; use an Xid such as Xid79, or one of {}",
            known.join(", ")
        ))
    }
}

/// A reason or a condition's type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Word(pub String);

impl TryFrom<String> for Word {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        // An Event's reason may be 128 bytes long.
        if (1..=128).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Self(word));
        }
        Err(format!(
            "{word:?} is not one word of up to 128 ASCII characters; write one like DiskIsSlow"
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Word")]
pub struct ConditionName(pub String);

impl TryFrom<Word> for ConditionName {
    type Error = String;

    fn try_from(Word(name): Word) -> Result<Self, String> {
        if ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].contains(&name.as_str()) {
            return Err(format!("the condition {name} is the kubelet's own; choose another name"));
        }
        Ok(Self(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_refused_with_its_cause() {
        let rule = "[[kernel_log_rules]]\naction = 'report'\n";
        for (text, cause) in [
            ("interval = '0s'".to_owned(), "not a duration"),
            ("interval = '15'".to_owned(), "like \"30s\""),
            ("intervall = '1s'".to_owned(), "unknown field"),
            ("disable = ['gpus']".to_owned(), "unknown variant"),
            ("min_disk_free_percent = 200".to_owned(), "use 0 to 100"),
            ("kubelet_url = 'localhost:10248'".to_owned(), "http://"),
            ("actions.GpuLots = 'reboot'".to_owned(), "GpuLost"),
            ("actions.Xid079 = 'reboot'".to_owned(), "not a reason"),
            (format!("{rule}reason = 'A'\npattern = '('"), "unclosed group"),
            (format!("{rule}reason = 'two words'\npattern = 'a'"), "not one word"),
            (format!("{rule}reason = 'A'\npattern = 'a'\ncondition = 'Ready'"), "kubelet's own"),
        ] {
            let error = toml::from_str::<Config>(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_percentage_may_be_quoted_and_have_its_sign() {
        for value in ["5", "5.0", "'5'", "'5%'"] {
            let config: Config =
                toml::from_str(&format!("min_disk_free_percent = {value}")).unwrap();
            assert_eq!(config.min_disk_free_percent, Percent(5.0));
        }
    }

    #[test]
    fn the_manual_lists_every_reason_and_its_examples_are_valid() {
        let manual = include_str!("../../../docs/health.md");
        for reason in reason::ALL {
            assert!(manual.contains(&format!("`{}`", reason.name)), "{} is missing", reason.name);
        }
        let examples: Vec<_> =
            manual.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty());
        for example in examples {
            toml::from_str::<BTreeMap<String, Config>>(example).unwrap();
        }
    }
}
