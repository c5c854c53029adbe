//! Stories of claims, on a fake clock.

mod leaving;
mod notices;
mod repair;
mod starting;
mod way_out;
pub(crate) mod world;

const NOTHING: [&str; 0] = [];
