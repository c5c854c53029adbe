//! The keys that encrypt the nodes' volumes. EC2 accepts a launch whose key cannot be used, and
//! terminates the instance seconds later.

use std::collections::BTreeSet;

use aws_sdk_kms::types::KeyState;
use drover_cloud::doctor::Finding;

use super::{Findings, Installation};
use crate::error::is_denial;
use crate::{Cloud, Error};

impl Cloud {
    pub(super) async fn check_keys(&self, it: &Installation) -> Findings {
        let api = self.api();
        let always = api
            .call("ec2:GetEbsEncryptionByDefault", api.ec2.get_ebs_encryption_by_default().send())
            .await?;
        let default = api
            .call("ec2:GetEbsDefaultKmsKeyId", api.ec2.get_ebs_default_kms_key_id().send())
            .await?
            .kms_key_id;
        let is_always = always.ebs_encryption_by_default == Some(true);
        let mut keys = BTreeSet::new();
        for class in it.ready_classes() {
            let disks: Vec<_> =
                class.object.spec.block_devices().into_iter().filter_map(|it| it.ebs).collect();
            let takes_default = disks
                .iter()
                .any(|it| it.kms_key_id.is_none() && (is_always || it.encrypted == Some(true)));
            keys.extend(
                default.clone().filter(|_| takes_default || (is_always && disks.is_empty())),
            );
            keys.extend(disks.into_iter().filter_map(|it| it.kms_key_id));
        }
        let mut findings = Vec::new();
        for key in keys {
            findings.push(self.check_key(&key).await?);
        }
        Ok(findings)
    }

    /// The coordinator may use a key only through EC2, so that cannot be tried. But its policy lets
    /// it describe just the keys that it may use.
    async fn check_key(&self, key: &str) -> Result<Finding, Error> {
        if key.ends_with("alias/aws/ebs") {
            return Ok(Finding::passed("AWS's own key needs no permission"));
        }
        let api = self.api();
        Ok(match api.call("kms:DescribeKey", api.kms.describe_key().key_id(key).send()).await {
            Err(error) if error.code().is_some_and(is_denial) => Finding::failed(
                format!(
                    "the coordinator may not describe the key {key}; if it may not use it either, instances end seconds after their launch"
                ),
                "add the key's ARN to the stack's KmsKeyArns or the module's kms_key_arns, and let the key's own policy admit the coordinator's role",
            ),
            Err(error) if error.code() == Some("NotFoundException") => Finding::failed(
                format!("{} has no key {key}", api.region),
                "correct kmsKeyID, or the account's default key for EBS",
            ),
            reply => match reply?.key_metadata.and_then(|it| Some((it.key_state?, it.key_id))) {
                Some((state, id)) if state != KeyState::Enabled => Finding::failed(
                    format!("the key {key} is {state}"),
                    format!("use another key, or: aws kms enable-key --key-id {id}"),
                ),
                _ => Finding::passed(format!(
                    "the key {key} is enabled, and the coordinator has access to it"
                )),
            },
        })
    }
}
