//! The agent's tasks. They share the [`Agent`](crate::context::Agent), and wait for nothing else of
//! each other.

mod enrol;
pub(crate) mod http;
mod lifecycle;
mod link;
mod queue;
pub(crate) mod responder;
mod shutdown;
mod status;
mod watch;
