//! Stories of claims, on a fake clock.

mod leaving;
mod notices;
mod starting;
pub(crate) mod world;

const NOTHING: [&str; 0] = [];
