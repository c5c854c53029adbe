//! The instance profile of a class, which drover makes when the class names a role.
//!
//! There is one for each role and cluster.

use std::time::Duration;

use aws_sdk_iam::types::{InstanceProfile, Tag};
use drover_api::labels::tags;
use drover_api::nodeclass::EC2NodeClassSpec;
use tokio::time::Instant;

use super::own_template::OwnTemplate;
use super::{Lookup, wrong};
use crate::{Cloud, Error, digest};

/// Long enough that a wave of enrolments makes one call to IAM, whose rate limit is low.
const ROLES_KEPT: Duration = Duration::from_secs(300);

impl Cloud {
    pub(super) async fn profile(
        &self,
        spec: &EC2NodeClassSpec,
        template: &Lookup<Option<OwnTemplate>>,
    ) -> Lookup<Option<String>> {
        if let Some(template) = template.clone()? {
            return Ok(template.profile);
        }
        let default = self.settings().default_instance_profile.as_ref();
        match (&spec.role, spec.instance_profile.as_ref().or(default)) {
            (Some(role), _) => {
                self.profile_for_role(role.rsplit('/').next().unwrap_or(role)).await.map(Some)
            }
            (None, Some(name)) => self.check_profile(name).await.map(|()| Some(name.clone())),
            (None, None) => wrong(
                "NoInstanceProfile",
                "nodes need an IAM identity; set role or instanceProfile, or give the coordinator a default instance profile",
            ),
        }
    }

    async fn check_profile(&self, name: &str) -> Lookup<()> {
        match self.get_profile(name).await {
            Ok(None) => wrong(
                "InstanceProfileNotFound",
                format!(
                    "IAM has no instance profile {name:?}; create it, or set role and drover will"
                ),
            ),
            Ok(Some(profile)) if profile.path.starts_with("/karpenter/") => wrong(
                "InstanceProfileOfKarpenter",
                format!(
                    "Karpenter deletes instance profile {name:?} once its own nodes are gone; set role instead"
                ),
            ),
            Ok(Some(profile)) if profile.roles.is_empty() => wrong(
                "InstanceProfileEmpty",
                format!("instance profile {name:?} has no role; add the nodes' role to it"),
            ),
            Ok(Some(_)) => Ok(()),
            // Naming a profile is how a cluster with no route to IAM launches. EC2 checks it anyway.
            Err(error) => {
                tracing::debug!(profile = name, %error, "using the instance profile unchecked");
                Ok(())
            }
        }
    }

    async fn profile_for_role(&self, role: &str) -> Lookup<String> {
        let api = self.api();
        // IAM is global, and clusters in two regions may share a name.
        let name = format!("drover-{}", digest(&[&api.region, self.cluster_name(), role]));
        self.memory().unwanted_profiles.remove(&name);
        match self.get_profile(&name).await? {
            Some(profile)
                if profile.roles.iter().any(|it| it.role_name.eq_ignore_ascii_case(role)) =>
            {
                return Ok(name);
            }
            Some(profile) if !profile.roles.is_empty() => {
                return wrong(
                    "InstanceProfileChanged",
                    format!(
                        "instance profile {name} has been given a role other than {role:?}; remove that role from it"
                    ),
                );
            }
            Some(_) => {}
            None => self.create_profile(&name).await?,
        }
        let request =
            api.iam.add_role_to_instance_profile().instance_profile_name(&name).role_name(role);
        match api.call("iam:AddRoleToInstanceProfile", request.send()).await {
            // What is missing can also be the profile that was made a moment ago.
            Err(error)
                if error.code() == Some("NoSuchEntity") && !error.to_string().contains(&name) =>
            {
                wrong(
                    "RoleNotFound",
                    format!("IAM has no role {role:?}; create it, or correct the name"),
                )
            }
            // The limit is one role, so another class with this role has just added it.
            Err(error) if error.code() != Some("LimitExceeded") => Err(error.into()),
            _ => Ok(name),
        }
    }

    async fn create_profile(&self, name: &str) -> Result<(), Error> {
        let api = self.api();
        let tag = Tag::builder().key(tags::CLUSTER).value(self.cluster_name()).build().ok();
        let request = api
            .iam
            .create_instance_profile()
            .instance_profile_name(name)
            .path(self.profile_path())
            .set_tags(tag.map(|tag| vec![tag]));
        match api.call("iam:CreateInstanceProfile", request.send()).await {
            Err(error) if error.code() != Some("EntityAlreadyExists") => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn profile_path(&self) -> String {
        format!("/drover/{}/{}/", self.region(), self.cluster_name())
    }

    pub(crate) async fn get_profile(&self, name: &str) -> Result<Option<InstanceProfile>, Error> {
        let api = self.api();
        match api
            .call(
                "iam:GetInstanceProfile",
                api.iam.get_instance_profile().instance_profile_name(name).send(),
            )
            .await
        {
            Ok(reply) => Ok(reply.instance_profile),
            Err(error) if error.code() == Some("NoSuchEntity") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The names of the roles in a profile.
    pub(crate) async fn roles_of(&self, profile: &str) -> Result<Vec<String>, Error> {
        // Held across the call, so that enrolments which arrive together share one answer.
        let mut known = self.0.roles.lock().await;
        known.retain(|_, (_, read)| read.elapsed() < ROLES_KEPT);
        if let Some((roles, _)) = known.get(profile) {
            return Ok(roles.clone());
        }
        let found = self.get_profile(profile).await?;
        let roles: Vec<String> =
            found.into_iter().flat_map(|it| it.roles).map(|role| role.role_name).collect();
        if !roles.is_empty() {
            known.insert(profile.to_owned(), (roles.clone(), Instant::now()));
        }
        Ok(roles)
    }
}
