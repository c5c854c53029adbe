//! Terminating, rebooting and starting.
//!
//! Each first reads the instances' tags afresh and acts only on those that drover launched for
//! this cluster. Each is safe to repeat, and answers for every id that it was given.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::Tag;
use drover_api::labels::tags;
use drover_cloud::provider::Change;

use crate::error::is_denial;
use crate::instances::USED;
use crate::limit::Meter;
use crate::{Cloud, Error, InstanceState};

/// The most ids that a call takes is 1000, but a smaller call waits less for tokens.
const IDS_PER_CALL: usize = 200;

/// What became of each instance id.
pub type Outcomes = Vec<(String, Result<(), Error>)>;

impl Cloud {
    pub async fn change(&self, change: Change, ids: &[String]) -> Outcomes {
        let listed = match self.describe_ids(ids.iter().map(String::as_str)).await {
            Ok(listed) => listed,
            Err(error) => {
                return ids.iter().map(|id| (id.clone(), Err(error.clone()))).collect();
            }
        };
        let (mut results, mut allowed) = (BTreeMap::new(), Vec::new());
        for it in listed {
            let going = matches!(
                it.instance.state,
                InstanceState::ShuttingDown | InstanceState::Terminated
            );
            let id = it.instance.id;
            if !it.managed {
                results.insert(id.clone(), Err(Error::NotOurs(id)));
            } else if change == Change::Terminate && going {
                results.insert(id, Ok(()));
            } else {
                allowed.push(id);
            }
        }
        let mut batches: Vec<&[String]> = allowed.chunks(IDS_PER_CALL).collect();
        while let Some(batch) = batches.pop() {
            let result = self.send(change, batch.to_vec()).await;
            // One protected or vanished instance fails its whole call, and must not hold up the rest.
            let refused = result
                .as_ref()
                .is_err_and(|error| error.code().is_some_and(|code| !is_denial(code)));
            if refused && batch.len() > 1 {
                batches.extend(batch.chunks(batch.len().div_ceil(2)));
            } else {
                results.extend(batch.iter().map(|id| (id.clone(), result.clone())));
            }
        }
        let result = |id: &String| {
            results.get(id).cloned().unwrap_or_else(|| Err(Error::NotVisible(id.clone())))
        };
        ids.iter().map(|id| (id.clone(), result(id))).collect()
    }

    async fn send(&self, change: Change, ids: Vec<String>) -> Result<(), Error> {
        let api = self.api();
        let action = match change {
            Change::Terminate => "ec2:TerminateInstances",
            Change::Reboot => "ec2:RebootInstances",
            Change::Start => "ec2:StartInstances",

            Change::LeaveWarmPool => "ec2:CreateTags",
        };
        let count = ids.len() as u32;
        api.admit(Meter::Instances(action), count).await?;
        let ids = Some(ids);
        let result = match change {
            Change::Terminate => api
                .call(action, api.ec2.terminate_instances().set_instance_ids(ids).send())
                .await
                .map(drop),
            Change::Reboot => api
                .call(action, api.ec2.reboot_instances().set_instance_ids(ids).send())
                .await
                .map(drop),
            Change::Start => api
                .call(action, api.ec2.start_instances().set_instance_ids(ids).send())
                .await
                .map(drop),
            Change::LeaveWarmPool => {
                let used = Tag::builder().key(tags::WARM).value(USED).build();
                api.call(action, api.ec2.create_tags().set_resources(ids).tags(used).send())
                    .await
                    .map(drop)
            }
        };
        if result.is_err() {
            api.buckets().refund(Meter::Instances(action), count, tokio::time::Instant::now());
        }
        result
    }
}
