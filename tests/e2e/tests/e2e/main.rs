//! The real binaries in the sandbox, one module for each topic. Build them first: `make test` does.

mod add_ons;
mod bad_input;
mod cleanup;
mod commands;
mod commitments;
mod cordon;
mod crashes;
mod devices;
mod disruption;
mod explain;
mod failover;
mod gangs;
mod import;
mod interruptions;
mod launch_faults;
mod limits;
mod plan;
mod provisioning;
mod repair;
mod scheduler;
mod set_aside;
mod spot;
mod stand_ins;
mod steering;
mod way_out;
