//! Which revision of its class and template a pool launches from, and which nodes have drifted.

mod drift;
mod history;
mod template;

pub(crate) use drift::{DesiredTemplate, template_digests};
pub use drift::{Drift, origin};
pub use history::class_to_launch;
pub(crate) use history::{RevisionHistory, has_failed, is_last_good_broken, rejects};
pub(crate) use template::with_template;
