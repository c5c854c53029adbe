//! Holds a change to a pool's template at the canary, as [`RevisionHistory`] does a change to its
//! class.

use std::sync::Arc;

use drover_api::nodepool::{NodePoolStatus, NodeTemplate};
use drover_api::{NodeClaim, NodePool, NodeRollout};

use super::drift::{Drift, template_digests};
use super::history::{RevisionHistory, has_failed};

/// The pool with another template's labels, annotations, taints and requirements.
pub(crate) fn with_template(pool: &NodePool, other: &NodeTemplate) -> Arc<NodePool> {
    let mut pool = pool.clone();
    let template = &mut pool.spec.template;
    template.metadata.clone_from(&other.metadata);
    template.spec.taints.clone_from(&other.spec.taints);
    template.spec.startup_taints.clone_from(&other.spec.startup_taints);
    template.spec.requirements.clone_from(&other.spec.requirements);
    Arc::new(pool)
}

fn revision(template: &NodeTemplate) -> String {
    template_digests(template).join(",")
}

impl<'a> RevisionHistory<'a> {
    pub(crate) fn good_template(&self) -> Option<&'a NodeTemplate> {
        self.pool.status.as_ref()?.last_good_template.as_ref()
    }

    /// The revision of the template as written, if that is other than the last good one.
    pub fn changed_template(&self) -> Option<String> {
        let written = revision(&self.pool.spec.template);
        (revision(self.good_template()?) != written).then_some(written)
    }

    /// A failure is of a template and a class together, so a change to either earns another try.
    pub fn is_template_rejected(&self) -> bool {
        let Some(changed) = self.changed_template() else { return false };
        let is_about_it = |it: &&&NodeRollout| {
            let status = it.state();
            self.is_retry(it)
                || (status.changes_template == changed
                    && Some(&*status.class_revision) == self.revision())
        };
        let mut forward = self.rollouts.iter().rev().filter(|it| !it.spec.rollback);
        forward.find(is_about_it).is_some_and(|last| has_failed(last))
    }

    fn has_nodes_of_another_template(&self) -> bool {
        let pool = &self.pool.spec.template;
        let [written, _] = template_digests(pool);
        let differs = |claim: &NodeClaim| {
            claim.spec.built_from.as_ref().is_some_and(|it| it.template != written)
        };
        self.outdated
            .iter()
            .any(|(claim, drift)| matches!(drift, Drift::Requirement(_)) || differs(claim))
    }

    /// The pool that nodes are launched from, apart from the replacements in a batch. `None` if
    /// that is the pool as written. Requirements are held back only once they have failed, as a
    /// node that they rule out is one that its author does not want bought.
    pub fn pool_for_demand(&self) -> Option<Arc<NodePool>> {
        let (changed, good) = (self.changed_template()?, self.good_template()?);
        let tested = self.rollouts.iter().rev().map(|it| it.state());
        let mut tested = tested.filter(|it| it.changes_template == changed);
        let verdict = tested.find(|it| it.canary_passed || it.failure.is_some());
        match verdict.map(|it| it.failure.is_none()) {
            _ if self.is_template_rejected() => Some(with_template(self.pool, good)),
            _ if self.is_on_trial() => None,
            Some(true) => None,
            Some(false) => Some(with_template(self.pool, good)),
            None if self.has_nodes_of_another_template() => {
                let mut held = good.clone();
                held.spec.requirements.clone_from(&self.pool.spec.template.spec.requirements);
                Some(with_template(self.pool, &held)).filter(|it| it.spec != self.pool.spec)
            }
            None => None,
        }
    }

    /// A template is good once the pool has nodes, and they all match it.
    pub(crate) fn record_template(&self, status: &mut NodePoolStatus) {
        let is_news = self.good_template().is_none() || self.changed_template().is_some();
        let is_settled = self.target.is_some()
            && !self.is_rolling()
            && !self.is_template_rejected()
            && !self.has_nodes_of_another_template();
        if is_news && is_settled {
            let has_nodes = self.claims.iter().any(|it| it.is_initialized() && !it.is_leaving());
            status.last_good_template = has_nodes.then(|| self.pool.spec.template.clone());
        }
    }
}
