//! Puts a snapshot, and the planner's decisions about it, in words and figures.
//!
//! The command line and the coordinator's web page both show what is worked out here. Like the
//! planner, it reads no clock and touches no network. The JSON of each type is a released format.

mod decision;
mod fleet;
pub mod status;

pub use decision::Decision;
pub use status::Status;

/// A sum of prices without the noise of floating point. EC2's prices have at most six decimals.
fn dollars(sum: f64) -> f64 {
    (sum * 1e6).round() / 1e6
}
