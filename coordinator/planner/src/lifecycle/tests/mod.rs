//! Stories of claims, on a fake clock.

mod leaving;
mod notices;
mod starting;
mod way_out;
pub(crate) mod world;

const NOTHING: [&str; 0] = [];
