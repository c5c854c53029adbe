//! Puts a snapshot, and the planner's decisions about it, in words and figures.
//!
//! The command line and the coordinator's web page both show what is worked out here. Like the
//! planner, it reads no clock and touches no network. The JSON of each type is a released format.

mod answer;
pub mod comparison;
pub mod cost;
mod decision;
pub mod forecast;
pub mod search;
mod snapshot_file;
pub mod status;
#[cfg(test)]
mod tests;

pub use answer::{Answer, Section, why_removed};
pub use decision::Decision;
pub use snapshot_file::{SnapshotFile, UnreadableSnapshot};
pub use status::Status;

/// A sum of prices without the noise of floating point. EC2's prices have at most six decimals.
fn dollars(sum: f64) -> f64 {
    (sum * 1e6).round() / 1e6
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first lines, and then a line that counts the rest.
pub fn at_most(most: usize, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut kept: Vec<_> = lines.by_ref().take(most).collect();
    let rest = lines.count();
    kept.extend((rest > 0).then(|| format!("and {rest} more")));
    kept
}
