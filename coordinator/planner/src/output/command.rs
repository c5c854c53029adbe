//! What the disruption methods ask of the lifecycle.

use drover_api::nodeclaim::Departure;

use super::waiting::WaitingOn;

/// What is to become of one claim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    Disrupt(Departure),
    /// It is due to leave, but may not yet.
    Wait(WaitingOn),
    /// Drain it, and keep it until its batch has passed.
    Bake,
    Continue,
    /// As `Continue`, but nothing that its pods do cancels it.
    Force,
    /// Cancel its departure.
    Cancel,
}
