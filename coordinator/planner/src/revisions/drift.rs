//! Whether a node differs, in a way that matters to it, from what its pool would launch now.
//!
//! Digests leave out what is unset or empty, so adding a field to the API changes none of them. If
//! the method ever has to change, so does its version, and nodes with older digests count as
//! current.

use drover_api::nodeclaim::{Offering, Origin};
use drover_api::nodepool::NodeTemplate;
use drover_api::{EC2NodeClass, NodeClaim, NodePool, Requirement};
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalog::{Catalog, canonical_key};
use crate::cluster::Labels;
use crate::fingerprint::fingerprint;
use crate::scheduling::offering_labels;

const VERSION: &str = "1-";
/// These are compared by what they resolve to, so that widening a selector replaces nothing.
const SELECTORS: [&str; 6] = [
    "amiSelectorTerms",
    "amiMinimumAge",
    "amiFamily",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "capacityReservationSelectorTerms",
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Drift {
    #[error("it runs image {have}, and its class now has {want}")]
    Image { have: String, want: String },
    #[error("the settings of its class have changed")]
    Settings,
    #[error("its class now selects other security groups")]
    SecurityGroups,
    #[error("its class no longer selects its subnet, {0}")]
    Subnet(String),
    #[error("the labels, annotations or taints of its pool have changed")]
    Template,
    #[error("it no longer meets its pool's requirement on {0}")]
    Requirement(String),
}

impl Drift {
    /// Whether the node would be current under another revision of the class.
    pub(crate) fn is_of_class(&self) -> bool {
        matches!(self, Self::Image { .. } | Self::Settings | Self::SecurityGroups)
    }
}

/// What a claim that is launched now records of its pool and class.
pub fn origin(pool: &NodePool, class: &EC2NodeClass) -> Origin {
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
    pub class: &'a EC2NodeClass,
    pub origin: Origin,
}

impl<'a> DesiredTemplate<'a> {
    pub fn new(pool: &'a NodePool, class: &'a EC2NodeClass) -> Self {
        let [template, requirements] = template_digests(&pool.spec.template);
        let mut settings = json!(class.spec);
        if let Some(fields) = settings.as_object_mut() {
            fields.retain(|name, _| !SELECTORS.contains(&name.as_str()));
        }
        let settings = digest(&(&class.metadata.name, class.spec.family(), settings));
        let status = class.status.iter();
        let security_groups =
            sorted(status.clone().flat_map(|it| &it.security_groups).map(|it| it.id.clone()));
        let images = sorted(status.flat_map(|it| &it.amis).map(|it| &it.id));
        let origin = Origin {
            template,
            requirements,
            class_revision: digest(&(&settings, images, &security_groups)),
            settings,
            security_groups,
            selects_security_groups: !class.spec.security_group_selector_terms.is_empty(),
        };
        Self { pool, class, origin }
    }

    /// Covers every cause of drift that the class's revision does not.
    pub fn template_revision(&self) -> String {
        digest(&(&self.origin.template, &self.origin.requirements, sorted(self.subnets())))
    }

    fn subnets(&self) -> impl Iterator<Item = &String> {
        self.class.status.iter().flat_map(|status| &status.subnets).map(|subnet| &subnet.id)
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
        if differs(&have.class_revision, &want.class_revision) {
            let image = self
                .image_for(&labels())
                .zip(state.image_id.as_ref())
                .filter(|(want, have)| want != have);
            if let Some((want, have)) = image {
                return Some(Drift::Image { have: have.clone(), want: want.clone() });
            } else if have.settings != want.settings {
                return Some(Drift::Settings);
            } else if !has_security_groups(have, want) {
                return Some(Drift::SecurityGroups);
            }
        }
        if let Some(subnet) = state
            .subnet_id
            .as_ref()
            .filter(|subnet| self.subnets().all(|selected| selected != *subnet))
        {
            return Some(Drift::Subnet(subnet.clone()));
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

    fn image_for(&self, labels: &Labels) -> Option<&String> {
        let mut images = self.class.status.iter().flat_map(|status| &status.amis);
        images
            .find(|image| image.requirements.iter().all(|it| meets(labels, it)))
            .map(|image| &image.id)
    }
}

/// A node that was given its groups by default is current for as long as it has the default one.
fn has_security_groups(have: &Origin, want: &Origin) -> bool {
    if have.selects_security_groups || want.selects_security_groups {
        return have.security_groups == want.security_groups;
    }
    want.security_groups.iter().all(|group| have.security_groups.contains(group))
}

fn meets(labels: &Labels, requirement: &Requirement) -> bool {
    requirement.admits(labels.get(canonical_key(&requirement.key)).map(String::as_str))
}

fn differs(have: &str, want: &str) -> bool {
    have.starts_with(VERSION) && have != want
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

fn digest(value: &impl Serialize) -> String {
    let mut value = json!(value);
    drop_unset(&mut value);
    value.sort_all_objects();
    format!("{VERSION}{:016x}", fingerprint(&value.to_string()))
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_unset(field);
            !(field.is_null() || *field == json!([]) || *field == json!({}))
        }),
        _ => {}
    }
}
