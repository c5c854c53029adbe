//! drover's own launch templates: made when first needed, deleted when long unused.
//!
//! A template is named after its content and never changed, so making one twice is harmless and
//! losing one costs a single retry.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{RequestLaunchTemplateData, ResourceType};
use drover_api::fleet::FleetRequest;
use drover_api::labels::tags;
use jiff::{SignedDuration, Timestamp};

use crate::api::{filter, tag, tag_specification, timestamp};
use crate::{Cloud, Error, digest};

pub(crate) const PREFIX: &str = "drover-";
/// Far longer than it takes from making a template to storing the request that names it.
pub(crate) const KEPT_UNUSED: SignedDuration = SignedDuration::from_mins(30);
const TEMPLATES_PER_PAGE: i32 = 200;

impl Cloud {
    /// The name of a template whose version 1 has this content.
    pub(crate) async fn template(
        &self,
        class: &str,
        data: RequestLaunchTemplateData,
    ) -> Result<String, Error> {
        // Debug covers every field that is ever set, except that it hides user data.
        let content = [
            self.cluster_name(),
            class,
            &format!("{data:?}"),
            data.user_data().unwrap_or_default(),
        ];
        let name = format!("{PREFIX}{}", digest(&content));
        if !self.memory().templates.contains_key(&name) {
            let api = self.api();
            // Never eks:eks-cluster-name: Karpenter deletes every template that has it.
            let tags = tag_specification(
                ResourceType::LaunchTemplate,
                [(tags::CLUSTER, self.cluster_name()), (tags::NODE_CLASS, class)],
            );
            let request = api
                .ec2
                .create_launch_template()
                .launch_template_name(&name)
                .launch_template_data(data)
                .tag_specifications(tags);
            match api.call("ec2:CreateLaunchTemplate", request.send()).await {
                Err(error)
                    if error.code() != Some("InvalidLaunchTemplateName.AlreadyExistsException") =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        self.memory().templates.insert(name.clone(), Timestamp::now());
        Ok(name)
    }

    /// Deletes the templates that drover made for this cluster and has not used for half an hour,
    /// except those named in `in_use`, the requests that may yet be replayed. Returns how many.
    pub async fn sweep_launch_templates<'a>(
        &self,
        in_use: impl IntoIterator<Item = &'a FleetRequest>,
        now: Timestamp,
    ) -> Result<usize, Error> {
        let in_use: BTreeSet<String> = in_use
            .into_iter()
            .flat_map(|request| &request.templates)
            .map(|it| it.name.clone())
            .collect();
        let recent = |at: Timestamp| at.duration_until(now) < KEPT_UNUSED;
        self.memory().templates.retain(|_, used| recent(*used));
        let api = self.api();
        let ours = filter(&format!("tag:{}", tags::CLUSTER), [self.cluster_name()]);
        let request =
            api.ec2.describe_launch_templates().filters(ours).max_results(TEMPLATES_PER_PAGE);
        let send = |token| request.clone().set_next_token(token).send();
        let (mut deleted, mut first_error) = (0, None);
        for template in api
            .list("ec2:DescribeLaunchTemplates", send, |page| {
                (page.launch_templates, page.next_token)
            })
            .await?
        {
            let name = template.launch_template_name().unwrap_or_default();
            let ours = name.starts_with(PREFIX)
                && tag(template.tags(), tags::CLUSTER) == Some(self.cluster_name());
            let wanted = in_use.contains(name) || self.memory().templates.contains_key(name);
            if !ours || wanted || timestamp(template.create_time()).is_none_or(recent) {
                continue;
            }
            match api
                .call(
                    "ec2:DeleteLaunchTemplate",
                    api.ec2.delete_launch_template().launch_template_name(name).send(),
                )
                .await
            {
                Ok(_) => deleted += 1,
                Err(error) if error.code().is_some_and(|code| code.contains("NotFound")) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(deleted), Err)
    }
}
