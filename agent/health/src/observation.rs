//! What a probe hands to the ledger after one look.

use drover_protocol::report::Area;
use jiff::SignedDuration;

use crate::{
    reason::{Action, Reason},
    status::Reading,
};

/// Keeps a report with every possible finding well inside one frame.
const MAX_MESSAGE_CHARS: usize = 512;

#[derive(Debug, Default)]
pub(crate) struct Observation {
    /// The machine has no such part. That says nothing about earlier findings.
    pub absent: bool,
    /// Problems that are there now. One that is no longer listed is gone.
    pub standing: Vec<Sign>,
    /// Things that happened once. A finding made of one stands until it is mended.
    pub happened: Vec<Sign>,
    /// What could not be probed. Findings about it neither come nor go.
    pub blind: Vec<Blind>,
    /// Devices that have been reset since the last look.
    pub was_reset: Vec<String>,
    /// The conditions that this probe's signs can set.
    pub conditions: Vec<Declared>,
    pub reading: Option<Reading>,
}

impl Observation {
    pub(crate) fn absent() -> Self {
        Self { absent: true, ..Self::default() }
    }

    pub(crate) fn cannot_probe(why: impl AsRef<str>) -> Self {
        Self { blind: vec![Blind::new(None, why)], ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sign {
    pub reason: String,
    pub area: Area,
    pub action: Action,
    pub patience: SignedDuration,
    pub condition: Option<String>,
    /// The device, disk or rule that it is about; empty for the machine as a whole.
    pub subject: String,
    pub message: String,
}

impl Sign {
    pub(crate) fn new(reason: Reason, subject: &str, message: impl AsRef<str>) -> Self {
        Self {
            patience: reason.patience,
            condition: reason.condition.map(str::to_owned),
            ..Self::custom(reason.name, reason.area, reason.action, subject, message)
        }
    }

    pub(crate) fn custom(
        reason: &str,
        area: Area,
        action: Action,
        subject: &str,
        message: impl AsRef<str>,
    ) -> Self {
        Self {
            reason: reason.to_owned(),
            area,
            action,
            patience: SignedDuration::ZERO,
            condition: None,
            subject: subject.to_owned(),
            message: one_line(message.as_ref()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blind {
    /// `None` for all that the probe covers.
    pub subject: Option<String>,
    pub why: String,
}

impl Blind {
    pub(crate) fn new(subject: Option<&str>, why: impl AsRef<str>) -> Self {
        Self { subject: subject.map(str::to_owned), why: one_line(why.as_ref()) }
    }
}

/// A condition, and how it reads when all is well.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    pub name: String,
    pub reason: String,
    pub message: String,
    /// Why its state is not known.
    pub unknown: Option<String>,
}

impl Declared {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            reason: "NoProblem".to_owned(),
            message: "drover-agent finds no problem".to_owned(),
            unknown: None,
        }
    }
}

/// Text from logs and scripts ends up on terminals, so it keeps no control characters.
fn one_line(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
pub(crate) fn reasons(signs: &[Sign]) -> Vec<&str> {
    signs.iter().map(|sign| sign.reason.as_str()).collect()
}
