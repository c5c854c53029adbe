//! Stories of claims, on a fake clock.

mod agent_upgrade;
mod leaving;
mod notices;
mod repair;
mod starting;
mod way_out;
pub(crate) mod world;

const NOTHING: [&str; 0] = [];
