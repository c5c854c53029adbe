//! What the benchmarks share.

pub mod judge;
pub mod scenario;
pub mod usage;
