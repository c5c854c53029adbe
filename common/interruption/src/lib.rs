//! EC2's interruption events, the queue that carries them, and the way to AWS.

mod event;
pub mod queue;
pub mod sdk;

pub use event::{MAX_BODY, UnreadableEvent, parse_event, parse_time};

/// How long before it takes an instance back EC2 warns of it.
pub const WARNING_PERIOD: jiff::SignedDuration = jiff::SignedDuration::from_mins(2);
