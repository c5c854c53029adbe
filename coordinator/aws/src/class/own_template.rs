//! A launch template that the user keeps. drover reads it, and never changes or deletes it.

use aws_sdk_ec2::types::{LaunchTemplateInstanceMetadataTagsState, ResponseLaunchTemplateData};
use drover_api::labels::KARPENTER_NODE_POOL;
use drover_api::nodeclass::{EC2NodeClassSpec, LaunchTemplate};

use super::{Lookup, wrong};
use crate::Cloud;

/// Every version of Karpenter terminates unknown instances only if they have one of these tags.
const KARPENTER_TAGS: [&str; 2] = [KARPENTER_NODE_POOL, "karpenter.sh/provisioner-name"];

#[derive(Clone, Debug)]
pub(super) struct OwnTemplate {
    /// A number, since `$Latest` could mean something else when a launch is replayed.
    pub version: LaunchTemplate,
    pub image_id: Option<String>,
    pub profile: Option<String>,
}

impl Cloud {
    pub(super) async fn own_template(
        &self,
        spec: &EC2NodeClassSpec,
    ) -> Lookup<Option<OwnTemplate>> {
        let Some(name) = &spec.launch_template else {
            return Ok(None);
        };
        let api = self.api();
        let request = api
            .ec2
            .describe_launch_template_versions()
            .launch_template_name(name)
            .versions("$Latest")
            .resolve_alias(true);
        let latest = match api.call("ec2:DescribeLaunchTemplateVersions", request.send()).await {
            Ok(reply) => reply
                .launch_template_versions
                .into_iter()
                .flatten()
                .max_by_key(|it| it.version_number),
            Err(error) if error.code().is_some_and(|code| code.contains("NotFound")) => None,
            Err(error) => return Err(error.into()),
        };
        let Some((version, data)) =
            latest.and_then(|it| it.version_number.zip(it.launch_template_data))
        else {
            return wrong(
                "LaunchTemplateNotFound",
                format!(
                    "{} has no launch template {name:?}; create it, or correct the name",
                    api.region
                ),
            );
        };
        if let Some(hazard) = hazard(&data) {
            return wrong("LaunchTemplateUnusable", format!("launch template {name:?} {hazard}"));
        }
        let profile = data
            .iam_instance_profile
            .and_then(|it| it.name.or_else(|| Some(it.arn?.rsplit('/').next()?.to_owned())));
        Ok(Some(OwnTemplate {
            version: LaunchTemplate { name: name.clone(), version },
            image_id: data.image_id,
            profile,
        }))
    }
}

fn hazard(data: &ResponseLaunchTemplateData) -> Option<String> {
    let mut keys =
        data.tag_specifications().iter().flat_map(|it| it.tags()).filter_map(|tag| tag.key());
    if let Some(key) = keys.find(|key| KARPENTER_TAGS.contains(key)) {
        return Some(format!(
            "sets the tag {key}, for which Karpenter would terminate the nodes; remove the tag"
        ));
    }
    let exposed = data.metadata_options().and_then(|it| it.instance_metadata_tags())
        == Some(&LaunchTemplateInstanceMetadataTagsState::Enabled);
    if exposed {
        return Some("exposes tags in instance metadata, and EC2 then refuses keys with a /, as drover's have; turn that off".to_owned());
    }
    let protected = data.disable_api_termination() == Some(true);
    protected.then(|| "protects its instances from termination, so drover could never remove them; turn that off".to_owned())
}
