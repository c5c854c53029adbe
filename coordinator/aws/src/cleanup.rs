//! Deletes the instance profiles that nothing uses, and all that drover has made when it is
//! uninstalled.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::Tag;
use aws_sdk_iam::types::InstanceProfile;
use drover_api::labels::tags;
use drover_cloud::provider::{Change, InstanceState};
use jiff::Timestamp;

use crate::api::filter;
use crate::templates::KEPT_UNUSED;
use crate::{Cloud, Error};

/// EC2 takes 1,000, and advises fewer.
const IDS_PER_CALL: usize = 200;

impl Cloud {
    /// Deletes those that have not been `wanted` for half an hour, once no instance has them.
    pub async fn sweep_profiles(&self, wanted: &[&str], now: Timestamp) -> Result<(), Error> {
        let mut profiles = self.own_profiles().await?;
        profiles.retain(|it| !wanted.contains(&it.instance_profile_name()));
        self.memory()
            .unwanted_profiles
            .retain(|name, _| profiles.iter().any(|it| it.instance_profile_name == *name));
        for profile in &profiles {
            let since = *self
                .memory()
                .unwanted_profiles
                .entry(profile.instance_profile_name.clone())
                .or_insert(now);
            if now.duration_since(since) >= KEPT_UNUSED {
                self.delete_unless_attached(profile).await?;
            }
        }
        Ok(())
    }

    /// Leaves nothing that a later drover would take for its own, and says what it did. The
    /// instances of `nodes` run on without the cluster's tag. Others that this cluster launched,
    /// such as those of warm pools, are terminated.
    pub async fn uninstall(
        &self,
        nodes: &BTreeSet<String>,
        token_prefix: &str,
    ) -> Result<Vec<String>, Error> {
        let (mut kept, mut spare) = (Vec::new(), Vec::new());
        for it in self.instances().await? {
            if matches!(it.state, InstanceState::ShuttingDown | InstanceState::Terminated) {
                continue;
            } else if nodes.contains(&it.id) {
                kept.push(it.id);
            } else if it.token.is_some_and(|it| it.starts_with(token_prefix)) {
                spare.push(it.id);
            }
        }
        let mut done = Vec::new();
        for ids in kept.chunks(IDS_PER_CALL) {
            self.untag(ids, false).await?;
        }
        done.push(format!(
            "Instances left running, without the tag {}: {}",
            tags::CLUSTER,
            kept.len()
        ));
        self.change(Change::Terminate, &spare).await.into_iter().try_for_each(|it| it.1)?;
        done.push(format!("Instances terminated that were not nodes: {}", spare.len()));
        let templates = self.sweep_launch_templates([], Timestamp::MAX).await?;
        done.push(format!("Launch templates deleted: {templates}"));
        let profiles = match self.own_profiles().await {
            // With no route to IAM it could not have made any, and must still be able to leave.
            Err(error @ Error::Unanswered { .. }) => {
                done.push(format!(
                    "Instance profiles under {} were not looked for: {error}",
                    self.profile_path()
                ));
                Vec::new()
            }
            profiles => profiles?,
        };
        for profile in profiles {
            let fate = if self.delete_unless_attached(&profile).await? {
                "deleted"
            } else {
                "kept, as instances use it"
            };
            done.push(format!("Instance profile {fate}: {}", profile.instance_profile_name));
        }
        Ok(done)
    }

    /// A dry run of what [`Cloud::uninstall`] must not fail at once the claims are gone.
    pub async fn try_untagging(&self) -> Result<(), Error> {
        let running =
            self.instances().await?.into_iter().find(|it| it.state == InstanceState::Running);
        let Some(instance) = running else { return Ok(()) };
        match self.untag(&[instance.id], true).await {
            Err(error) if error.code() == Some("DryRunOperation") => Ok(()),
            outcome => outcome,
        }
    }

    async fn untag(&self, ids: &[String], dry_run: bool) -> Result<(), Error> {
        let (api, tag) = (self.api(), Tag::builder().key(tags::CLUSTER).build());
        let request =
            api.ec2.delete_tags().set_resources(Some(ids.to_vec())).tags(tag).dry_run(dry_run);
        api.call("ec2:DeleteTags", request.send()).await.map(drop)
    }

    async fn own_profiles(&self) -> Result<Vec<InstanceProfile>, Error> {
        let api = self.api();
        let request = api.iam.list_instance_profiles().path_prefix(self.profile_path());
        let send = |marker| request.clone().set_marker(marker).send();
        let mut profiles = api
            .list("iam:ListInstanceProfiles", send, |page| {
                (Some(page.instance_profiles), page.marker)
            })
            .await?;
        profiles.retain(|it| {
            it.path == self.profile_path() && it.instance_profile_name.starts_with("drover-")
        });
        Ok(profiles)
    }

    /// IAM would delete one that is in use, and its instances would lose their credentials.
    async fn delete_unless_attached(&self, profile: &InstanceProfile) -> Result<bool, Error> {
        let users = vec![
            filter("iam-instance-profile.arn", [profile.arn()]),
            filter("instance-state-name", ["pending", "running", "stopping", "stopped"]),
        ];
        if !self.describe(users).await?.is_empty() {
            return Ok(false);
        }
        let (api, name) = (self.api(), profile.instance_profile_name());
        for role in profile.roles() {
            let request = api
                .iam
                .remove_role_from_instance_profile()
                .instance_profile_name(name)
                .role_name(role.role_name());
            api.call("iam:RemoveRoleFromInstanceProfile", request.send()).await?;
        }
        api.call(
            "iam:DeleteInstanceProfile",
            api.iam.delete_instance_profile().instance_profile_name(name).send(),
        )
        .await?;
        tracing::info!("deleted the unused instance profile {name}");
        Ok(true)
    }
}
