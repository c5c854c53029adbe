//! The images of a class, and the instance types that each suits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use aws_sdk_ec2::types::{ArchitectureValues, Filter, Image};
use drover_api::condition::stored_time;
use drover_api::labels::{ARCH, INSTANCE_PREFIX};
use drover_api::nodeclass::{Ami, AmiAlias, AmiFamily, AmiSelectorTerm, EC2NodeClassSpec};
use drover_api::{Operator, Requirement};
use jiff::Timestamp;

use super::own_template::OwnTemplate;
use super::{Lookup, shown, term_filters, wrong};
use crate::api::{PAGE, filter};
use crate::{Cloud, Error};

/// The accelerators that an image of an alias has drivers for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

impl Cloud {
    pub(super) async fn images(
        &self,
        spec: &EC2NodeClassSpec,
        template: &Lookup<Option<OwnTemplate>>,
        now: Timestamp,
    ) -> Lookup<Vec<Ami>> {
        if let Some(alias) = spec.alias() {
            return self.images_of_alias(&alias, now).await;
        }
        let mut terms = spec.ami_selector_terms.clone();
        if terms.is_empty() {
            let Some(id) = template.clone()?.and_then(|it| it.image_id) else {
                return wrong(
                    "NoImages",
                    "the launch template names no image; set one there, or add amiSelectorTerms",
                );
            };
            terms.push(AmiSelectorTerm {
                id: Some(id),
                ..Default::default()
            });
        }
        let mut images = Vec::new();
        for term in &terms {
            images.extend(self.images_of_term(term).await?);
        }
        let chosen =
            best_of_each_architecture(images.iter().filter_map(|image| read(image, now)).collect());
        if chosen.is_empty() {
            let (region, terms) = (&self.api().region, shown(&terms));
            return wrong(
                "NoImages",
                format!(
                    "no available x86-64 or arm64 image in {region} matches {terms}; check the id, name, owner or parameter, and that the image is shared with this account"
                ),
            );
        }
        Ok(chosen)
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
        let trusted = || {
            term.name
                .as_ref()
                .map(|_| vec!["self".to_owned(), "amazon".to_owned()])
        };
        let owners = term.owner.clone().map(|owner| vec![owner]).or_else(trusted);
        self.describe_images(
            term_filters(&term.tags, &[("image-id", &id), ("name", &term.name)]),
            owners,
        )
        .await
    }

    async fn images_of_alias(&self, alias: &AmiAlias, now: Timestamp) -> Lookup<Vec<Ami>> {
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
            let Some(ami) = images
                .iter()
                .find(|image| image.image_id.as_ref() == Some(id))
                .and_then(|image| read(image, now))
            else {
                continue;
            };
            amis.extend(variants.iter().map(|variant| Ami {
                requirements: [ami.requirements.clone(), variant.requirements()].concat(),
                ..ami.clone()
            }));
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

    async fn parameter(&self, name: &str) -> Result<Option<String>, Error> {
        let api = self.api();
        match api
            .call(
                "ssm:GetParameter",
                api.ssm.get_parameter().name(name).send(),
            )
            .await
        {
            Ok(reply) => Ok(reply
                .parameter
                .and_then(|it| it.value)
                .map(|id| id.trim().to_owned())),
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
        let request = request
            .set_owners(owners)
            .include_deprecated(true)
            .max_results(PAGE);
        api.list(
            "ec2:DescribeImages",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.images, page.next_token),
        )
        .await
    }
}

impl Variant {
    fn requirements(self) -> Vec<Requirement> {
        let gpu = |operator| {
            Requirement::new(
                &format!("{INSTANCE_PREFIX}gpu-manufacturer"),
                operator,
                &["nvidia"],
            )
        };
        let accelerator = |operator| {
            Requirement::new(
                &format!("{INSTANCE_PREFIX}accelerator-count"),
                operator,
                &[],
            )
        };
        match self {
            Self::Standard => vec![gpu(Operator::NotIn), accelerator(Operator::DoesNotExist)],
            Self::Nvidia => vec![gpu(Operator::In)],
            Self::Neuron => vec![accelerator(Operator::Exists)],
        }
    }
}

/// The SSM parameters under which the images of an alias are published.
fn parameters(alias: &AmiAlias, kubernetes: &str) -> Vec<(String, &'static [Variant])> {
    use Variant::{Neuron, Nvidia, Standard};
    let eks = |folder: &str, image: &str| {
        let release = alias
            .version
            .as_ref()
            .map_or("recommended".to_owned(), |version| {
                format!("{image}-{kubernetes}-{version}")
            });
        format!("/aws/service/eks/optimized-ami/{kubernetes}/{folder}/{release}/image_id")
    };
    let number = alias
        .version
        .as_deref()
        .map(|version| version.trim_start_matches('v'));
    match alias.family {
        AmiFamily::AL2023 => {
            let at = |arch, variant| {
                eks(
                    &format!("amazon-linux-2023/{arch}/{variant}"),
                    &format!("amazon-eks-node-al2023-{arch}-{variant}"),
                )
            };
            vec![
                (at("x86_64", "standard"), &[Standard]),
                (at("arm64", "standard"), &[Standard]),
                (at("x86_64", "nvidia"), &[Nvidia]),
                (at("arm64", "nvidia"), &[Nvidia]),
                (at("x86_64", "neuron"), &[Neuron]),
            ]
        }
        AmiFamily::AL2 => vec![
            (eks("amazon-linux-2", "amazon-eks-node"), &[Standard]),
            (
                eks("amazon-linux-2-arm64", "amazon-eks-arm64-node"),
                &[Standard],
            ),
            (
                eks("amazon-linux-2-gpu", "amazon-eks-gpu-node"),
                &[Nvidia, Neuron],
            ),
        ],
        AmiFamily::Bottlerocket => {
            let at = |flavour, arch| {
                format!(
                    "/aws/service/bottlerocket/aws-k8s-{kubernetes}{flavour}/{arch}/{}/image_id",
                    number.unwrap_or("latest")
                )
            };
            vec![
                (at("", "x86_64"), &[Standard, Neuron]),
                (at("", "arm64"), &[Standard]),
                (at("-nvidia", "x86_64"), &[Nvidia]),
                (at("-nvidia", "arm64"), &[Nvidia]),
            ]
        }
        AmiFamily::Ubuntu => {
            let (release, disk) = if alias.name == "ubuntu2204" {
                ("22.04", "gp2")
            } else {
                ("24.04", "gp3")
            };
            let at = |arch| {
                format!(
                    "/aws/service/canonical/ubuntu/eks/{release}/{kubernetes}/stable/{}/{arch}/hvm/ebs-{disk}/ami-id",
                    number.unwrap_or("current")
                )
            };
            vec![(at("amd64"), &[Standard]), (at("arm64"), &[Standard])]
        }
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => {
            let year = alias.name.trim_start_matches("windows");
            vec![(
                format!(
                    "/aws/service/ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}/image_id"
                ),
                &[Standard],
            )]
        }
        AmiFamily::Custom => Vec::new(),
    }
}

fn read(image: &Image, now: Timestamp) -> Option<Ami> {
    let architecture = match image.architecture()? {
        ArchitectureValues::X8664 => "amd64",
        ArchitectureValues::Arm64 => "arm64",
        _ => return None,
    };
    let time = |text: Option<&str>| text?.parse::<Timestamp>().ok();
    Some(Ami {
        id: image.image_id()?.to_owned(),
        name: image.name().unwrap_or_default().to_owned(),
        creation_time: time(image.creation_date()).map(stored_time),
        deprecated: time(image.deprecation_time()).is_some_and(|at| at <= now),
        requirements: vec![Requirement::new(ARCH, Operator::In, &[architecture])],
    })
}

/// The id breaks ties, since EC2's order varies and a changed choice would replace every node.
fn best_of_each_architecture(mut amis: Vec<Ami>) -> Vec<Ami> {
    amis.sort_by_key(|it| {
        (
            it.requirements.clone(),
            it.deprecated,
            Reverse(it.creation_time.as_ref().map(|time| time.0)),
            it.id.clone(),
        )
    });
    let mut seen = BTreeSet::new();
    amis.retain(|it| seen.insert(it.requirements.clone()));
    amis
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_alias_names_the_parameters_that_its_publisher_uses() {
        for (alias, index, expected) in [
            (
                "al2023@latest",
                4,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/x86_64/neuron/recommended/image_id",
            ),
            (
                "al2023@v20240807",
                1,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/arm64/standard/amazon-eks-node-al2023-arm64-standard-1.32-v20240807/image_id",
            ),
            (
                "al2@v20240807",
                2,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240807/image_id",
            ),
            (
                "bottlerocket@v1.40.0",
                3,
                "/aws/service/bottlerocket/aws-k8s-1.32-nvidia/arm64/1.40.0/image_id",
            ),
            (
                "ubuntu2404@latest",
                0,
                "/aws/service/canonical/ubuntu/eks/24.04/1.32/stable/current/amd64/hvm/ebs-gp3/ami-id",
            ),
            (
                "windows2022@latest",
                0,
                "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32/image_id",
            ),
        ] {
            assert_eq!(
                parameters(&AmiAlias::parse(alias).unwrap(), "1.32")[index].0,
                expected
            );
        }
    }

    #[test]
    fn the_newest_image_that_is_not_deprecated_wins_in_any_order() {
        let image = |id: &str, architecture: &str, year: u16, deprecated: Option<&str>| {
            let image = Image::builder()
                .image_id(id)
                .architecture(architecture.into())
                .creation_date(format!("{year}-01-01T00:00:00.000Z"));
            read(
                &image
                    .set_deprecation_time(deprecated.map(Into::into))
                    .build(),
                "2026-06-01T00:00:00Z".parse().unwrap(),
            )
        };
        let mut amis: Vec<Ami> = [
            image("old", "x86_64", 2023, None),
            image("new", "x86_64", 2025, Some("2027-01-01T00:00:00.000Z")),
            image("twin", "x86_64", 2025, None),
            image(
                "withdrawn",
                "x86_64",
                2026,
                Some("2026-02-01T00:00:00.000Z"),
            ),
            image(
                "last-resort",
                "arm64",
                2022,
                Some("2024-01-01T00:00:00.000Z"),
            ),
            image("mac", "arm64_mac", 2026, None),
        ]
        .into_iter()
        .flatten()
        .collect();
        for _ in 0..amis.len() {
            amis.rotate_left(1);
            let ids: Vec<String> = best_of_each_architecture(amis.clone())
                .into_iter()
                .map(|it| it.id)
                .collect();
            assert_eq!(ids, ["new", "last-resort"]);
        }
    }
}
