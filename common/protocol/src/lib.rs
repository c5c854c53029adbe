//! What drover's agent and coordinator say to each other, and how it travels.
//!
//! The agent dials. Each exchange is one QUIC stream that carries one request and one reply, both
//! length-prefixed CBOR. Either side may be the newer one, so fields and messages are only ever
//! added, and a reader skips those it does not know.

pub mod enrolment;
mod frame;
mod id;
mod message;
mod notice;
pub mod report;
pub mod transport;

pub use frame::{ExchangeError, MAX_FRAME, answer, ask, read_request};
pub use id::{InstanceId, InvalidInstanceId};
pub use message::{
    AgentReply, AgentRequest, AgentStatus, CoordinatorReply, CoordinatorRequest, Disposition,
    DrainPhase, DrainStatus, Orders,
};
pub use notice::{LifecycleHook, Notice, NoticeKind};

/// An error and its causes on one line, for a log or a message to the peer.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        // Many libraries both print their source and return it.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
