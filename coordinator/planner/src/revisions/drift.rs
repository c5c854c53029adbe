//! Whether a node differs, in a way that matters to it, from what its pool would launch now.

use drover_api::nodeclaim::{Offering, Origin};
use drover_api::nodepool::NodeTemplate;
use drover_api::{NodeClaim, NodePool, Requirement};
use drover_cloud::digest::{differs, digest, sorted};

use crate::catalog::{Catalog, canonical_key};
use crate::class::NodeClass;
use crate::cluster::Labels;
use crate::scheduling::offering_labels;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Drift {
    /// It would be current under another revision of the class.
    #[error("{0}")]
    Class(String),
    #[error("its class no longer selects its subnet, {0}")]
    Location(String),
    #[error("the labels, annotations or taints of its pool have changed")]
    Template,
    #[error("it no longer meets its pool's requirement on {0}")]
    Requirement(String),
}

impl Drift {
    pub(crate) fn is_of_class(&self) -> bool {
        matches!(self, Self::Class(_))
    }
}

/// What a claim that is launched now records of its pool and class.
pub fn origin(pool: &NodePool, class: &NodeClass) -> Origin {
    DesiredTemplate::new(pool, class).origin
}

/// Of its labels, annotations and taints, and of its requirements.
pub(crate) fn template_digests(template: &NodeTemplate) -> [String; 2] {
    let NodeTemplate { metadata, spec } = template;
    let marks = (metadata, sorted(&spec.taints), sorted(&spec.startup_taints));
    [digest(&marks), digest(&sorted(&spec.requirements))]
}

/// What a pool launches from a class.
pub(crate) struct DesiredTemplate<'a> {
    pub pool: &'a NodePool,
    pub class: &'a NodeClass,
    pub origin: Origin,
}

impl<'a> DesiredTemplate<'a> {
    pub fn new(pool: &'a NodePool, class: &'a NodeClass) -> Self {
        let [template, requirements] = template_digests(&pool.spec.template);
        Self { pool, class, origin: Origin { template, requirements, ..class.origin.clone() } }
    }

    /// Covers every cause of drift that the class's revision does not.
    pub fn template_revision(&self) -> String {
        digest(&(&self.origin.template, &self.origin.requirements, sorted(&self.class.locations)))
    }

    /// A node never drifts from the desired template that built it, whatever it looks like: it
    /// would be replaced by its like, for ever.
    pub fn drift(&self, claim: &NodeClaim, catalog: &Catalog) -> Option<Drift> {
        let (have, want, state) = (claim.spec.built_from.as_ref()?, &self.origin, claim.state());
        let offering = Offering {
            instance_type: state.instance_type.clone()?,
            zone: state.zone.clone()?,
            ..Offering::default()
        };
        let labels = || {
            let mut labels =
                offering_labels(catalog, Some(self.class), &offering, claim.spec.capacity_type);
            labels.extend(claim.spec.labels.clone());
            labels
        };
        if differs(&have.class_revision, &want.class_revision)
            && let Some(how) = self.class.kind.drift(have, state, &labels())
        {
            return Some(Drift::Class(how));
        }
        if let Some(location) = state.location().filter(|it| !self.class.locations.contains(it)) {
            return Some(Drift::Location(location.clone()));
        }
        if differs(&have.template, &want.template) {
            return Some(Drift::Template);
        }
        // A type that the catalog lacks has no labels to judge it by.
        if !differs(&have.requirements, &want.requirements)
            || catalog.get(&offering.instance_type).is_none()
        {
            return None;
        }
        let labels = labels();
        let unmet = self.pool.spec.template.spec.requirements.iter().find(|it| !meets(&labels, it));
        unmet.map(|requirement| Drift::Requirement(requirement.key.clone()))
    }
}

fn meets(labels: &Labels, requirement: &Requirement) -> bool {
    requirement.admits(labels.get(canonical_key(&requirement.key)).map(String::as_str))
}
