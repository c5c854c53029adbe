//! What is learned by comparing one round with the next. It is kept in memory, and reaches the
//! planner through the next snapshot.

mod backoff;
mod history;
mod load;
mod recurrence;
mod refusals;

pub use backoff::Backoff;
pub(crate) use history::History;
pub(crate) use refusals::compare_with_scheduler;
