//! The findings of `drover doctor`, which the coordinator and the command line both make.

use serde::{Deserialize, Serialize};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    /// It does not apply, or drover has no way to tell.
    Skipped,
    Warning,
    /// Nodes would not launch, join or open.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// All that one check found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub findings: Vec<Finding>,
}

impl Finding {
    pub fn passed(message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Passed, message: message.into(), fix: None }
    }

    pub fn skipped(message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Skipped, ..Self::passed(message) }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, ..Self::warning(message, fix) }
    }
}

impl Check {
    /// Classes often share what is checked, so a finding is kept once.
    pub fn new(name: &str, all: impl IntoIterator<Item = Finding>) -> Self {
        let mut findings = Vec::new();
        for finding in all {
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
        Self { name: name.to_owned(), findings }
    }
}
