//! The images of a class, and the instance types that each suits.
//!
//! Images with the same requirements compete for one place, which the best that is old enough takes.

use std::cmp::Reverse;

use aws_sdk_ec2::types::{ArchitectureValues, Filter, Image};
use drover_api::condition::stored_time;
use drover_api::labels::ARCH;
use drover_api::nodeclass::{Ami, AmiAlias, AmiSelectorTerm, EC2NodeClassSpec};
use drover_api::{Operator, Requirement};
use jiff::Timestamp;

use super::aliases::{other_releases, parameters};
use super::own_template::OwnTemplate;
use super::{Lookup, shown, term_filters, wrong};
use crate::api::{PAGE, filter};
use crate::{Cloud, Error};

/// The images to use, and the newer ones that are not old enough.
pub(super) type Images = (Vec<Ami>, Vec<Ami>);

impl Cloud {
    /// `in_use` is the earlier finding.
    pub(super) async fn images(
        &self,
        spec: &EC2NodeClassSpec,
        template: &Lookup<Option<OwnTemplate>>,
        in_use: &[Ami],
        now: Timestamp,
    ) -> Lookup<Images> {
        let mut found = match spec.alias() {
            Some(alias) => self.images_of_alias(&alias, spec, now).await?,
            None => self.images_of_terms(spec, template, now).await?,
        };
        found.iter_mut().for_each(|it| it.family = Some(spec.family()));
        // An image of another family would not understand the user data.
        let mut in_use: Vec<Ami> = in_use
            .iter()
            .filter(|it| spec.ami_minimum_age.is_some() && it.family == Some(spec.family()))
            .cloned()
            .collect();
        if in_use.iter().any(|old| found.iter().all(|it| it.id != old.id)) {
            let available = self
                .describe_images(vec![filter("image-id", in_use.iter().map(|it| &it.id))], None)
                .await?;
            in_use.retain(|old| available.iter().any(|it| it.image_id() == Some(&old.id)));
        }
        match choose(&found, &in_use, |it| is_old_enough(it, spec, now)) {
            (chosen, waiting) if chosen.is_empty() => {
                let ids: Vec<&str> = waiting.iter().map(|it| it.id.as_str()).collect();
                wrong(
                    "ImagesTooNew",
                    format!(
                        "the selected images ({}) are younger than amiMinimumAge; wait, lower it, or select an older image",
                        ids.join(", ")
                    ),
                )
            }
            images => Ok(images),
        }
    }

    async fn images_of_terms(
        &self,
        spec: &EC2NodeClassSpec,
        template: &Lookup<Option<OwnTemplate>>,
        now: Timestamp,
    ) -> Lookup<Vec<Ami>> {
        let mut terms = spec.ami_selector_terms.clone();
        if terms.is_empty() {
            let Some(id) = template.clone()?.and_then(|it| it.image_id) else {
                return wrong(
                    "NoImages",
                    "the launch template names no image; set one there, or add amiSelectorTerms",
                );
            };
            terms.push(AmiSelectorTerm { id: Some(id), ..Default::default() });
        }
        let mut amis = Vec::new();
        for term in &terms {
            amis.extend(
                self.images_of_term(term).await?.iter().filter_map(|image| read(image, now)),
            );
        }
        if amis.is_empty() {
            let (region, terms) = (&self.api().region, shown(&terms));
            return wrong(
                "NoImages",
                format!(
                    "no available x86-64 or arm64 image in {region} matches {terms}; check the id, name, owner or parameter, and that the image is shared with this account"
                ),
            );
        }
        amis.sort_by(|a, b| a.requirements.cmp(&b.requirements));
        Ok(amis)
    }

    async fn images_of_term(&self, term: &AmiSelectorTerm) -> Result<Vec<Image>, Error> {
        let id = match &term.ssm_parameter {
            Some(name) => match self.parameter(name).await? {
                None => return Ok(Vec::new()),
                id => id,
            },
            None => term.id.clone(),
        };
        // Anyone can publish an image under any name.
        let trusted = || term.name.as_ref().map(|_| vec!["self".to_owned(), "amazon".to_owned()]);
        let owners = term.owner.clone().map(|owner| vec![owner]).or_else(trusted);
        self.describe_images(
            term_filters(&term.tags, &[("image-id", &id), ("name", &term.name)]),
            owners,
        )
        .await
    }

    async fn images_of_alias(
        &self,
        alias: &AmiAlias,
        spec: &EC2NodeClassSpec,
        now: Timestamp,
    ) -> Lookup<Vec<Ami>> {
        let version = self.memory().facts.version.clone();
        let parameters = parameters(alias, &version);
        let mut published = Vec::new();
        for (name, variants) in &parameters {
            // Not every release has every variant.
            published.extend(self.parameter(name).await?.map(|id| (id, *variants)));
        }
        let images = match published.is_empty() {
            true => Vec::new(),
            false => {
                self.describe_images(
                    vec![filter("image-id", published.iter().map(|(id, _)| id))],
                    None,
                )
                .await?
            }
        };
        let mut amis = Vec::new();
        for (id, variants) in &published {
            let Some(image) = images.iter().find(|image| image.image_id.as_ref() == Some(id))
            else {
                continue;
            };
            let mut releases = Vec::from_iter(read(image, now));
            if alias.version.is_none() && !releases.iter().all(|it| is_old_enough(it, spec, now)) {
                releases.extend(
                    self.earlier_releases(image).await?.iter().filter_map(|image| read(image, now)),
                );
            }
            for variant in *variants {
                amis.extend(releases.iter().map(|it| Ami {
                    requirements: [it.requirements.clone(), variant.requirements()].concat(),
                    ..it.clone()
                }));
            }
        }
        if amis.is_empty() {
            let (name, release) = (alias.name, alias.version.as_deref().unwrap_or("latest"));
            let example = parameters.first().map_or("", |(name, _)| name);
            return wrong(
                "NoImages",
                format!(
                    "AWS has no image {name}@{release} for Kubernetes {version} (looked in SSM, as at {example}); choose a family and release that exist for this version"
                ),
            );
        }
        Ok(amis)
    }

    /// The same publisher's earlier images of the same series.
    async fn earlier_releases(&self, latest: &Image) -> Result<Vec<Image>, Error> {
        let Some((pattern, owner)) =
            latest.name().and_then(other_releases).zip(latest.owner_id.clone())
        else {
            return Ok(Vec::new());
        };
        let mut images =
            self.describe_images(vec![filter("name", [pattern])], Some(vec![owner])).await?;
        images.retain(|it| {
            it.architecture == latest.architecture && it.creation_date < latest.creation_date
        });
        Ok(images)
    }

    async fn parameter(&self, name: &str) -> Result<Option<String>, Error> {
        let api = self.api();
        match api.call("ssm:GetParameter", api.ssm.get_parameter().name(name).send()).await {
            Ok(reply) => Ok(reply.parameter.and_then(|it| it.value).map(|id| id.trim().to_owned())),
            Err(error) if error.code() == Some("ParameterNotFound") => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn describe_images(
        &self,
        filters: Vec<Filter>,
        owners: Option<Vec<String>>,
    ) -> Result<Vec<Image>, Error> {
        let api = self.api();
        let request = api
            .ec2
            .describe_images()
            .set_filters(Some(filters))
            .filters(filter("state", ["available"]));
        let request = request.set_owners(owners).include_deprecated(true).max_results(PAGE);
        api.list(
            "ec2:DescribeImages",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.images, page.next_token),
        )
        .await
    }
}

fn read(image: &Image, now: Timestamp) -> Option<Ami> {
    let architecture = match image.architecture()? {
        ArchitectureValues::X8664 => "amd64",
        ArchitectureValues::Arm64 => "arm64",
        _ => return None,
    };
    let time = |text: Option<&str>| text?.parse::<Timestamp>().ok();
    let snapshots = image.block_device_mappings().iter();
    let snapshots =
        snapshots.filter_map(|it| Some((it.device_name()?.to_owned(), it.ebs()?.volume_size?)));
    Some(Ami {
        snapshot_gib: snapshots.collect(),
        id: image.image_id()?.to_owned(),
        name: image.name().unwrap_or_default().to_owned(),
        family: None,
        creation_time: time(image.creation_date()).map(stored_time),
        deprecated: time(image.deprecation_time()).is_some_and(|at| at <= now),
        requirements: vec![Requirement::new(ARCH, Operator::In, &[architecture])],
    })
}

fn is_old_enough(image: &Ami, spec: &EC2NodeClassSpec, now: Timestamp) -> bool {
    spec.ami_minimum_age.is_none_or(|age| {
        image.creation_time.as_ref().is_some_and(|created| age.after(created.0) <= now)
    })
}

/// An image that is in use counts as old enough, so that setting a minimum age rolls nothing back.
fn choose(found: &[Ami], in_use: &[Ami], is_old_enough: impl Fn(&Ami) -> bool) -> Images {
    let (mut chosen, mut waiting, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for place in found.iter().map(|it| &it.requirements) {
        if places.contains(&place) {
            continue;
        }
        places.push(place);
        let mut rivals: Vec<&Ami> = found.iter().filter(|it| it.requirements == *place).collect();
        // The id breaks ties, since EC2's order varies and a changed choice would replace every node.
        rivals.sort_by_key(|it| {
            (it.deprecated, Reverse(it.creation_time.as_ref().map(|time| time.0)), &it.id)
        });
        let holder = in_use.iter().find(|it| it.requirements == *place);
        let usable =
            |it: &&&Ami| is_old_enough(it) || holder.is_some_and(|holder| holder.id == it.id);
        chosen.extend(rivals.iter().find(usable).copied().or(holder).cloned());
        waiting.extend(rivals.first().filter(|best| !usable(best)).copied().cloned());
    }
    (chosen, waiting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_image_that_is_not_deprecated_wins_in_any_order() {
        let image = |id: &str, architecture: &str, year: u16, deprecated: Option<&str>| {
            let image = Image::builder()
                .image_id(id)
                .architecture(architecture.into())
                .creation_date(format!("{year}-01-01T00:00:00.000Z"));
            read(
                &image.set_deprecation_time(deprecated.map(Into::into)).build(),
                "2026-06-01T00:00:00Z".parse().unwrap(),
            )
        };
        let mut amis: Vec<Ami> = [
            image("old", "x86_64", 2023, None),
            image("new", "x86_64", 2025, Some("2027-01-01T00:00:00.000Z")),
            image("twin", "x86_64", 2025, None),
            image("withdrawn", "x86_64", 2026, Some("2026-02-01T00:00:00.000Z")),
            image("last-resort", "arm64", 2022, Some("2024-01-01T00:00:00.000Z")),
            image("mac", "arm64_mac", 2026, None),
        ]
        .into_iter()
        .flatten()
        .collect();
        for _ in 0..amis.len() {
            amis.rotate_left(1);
            let mut ids: Vec<String> =
                choose(&amis, &[], |_| true).0.into_iter().map(|it| it.id).collect();
            ids.sort();
            assert_eq!(ids, ["last-resort", "new"]);
        }
    }
}
