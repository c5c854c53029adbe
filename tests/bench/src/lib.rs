//! What the benchmarks share.

pub mod judge;
pub mod scenario;
