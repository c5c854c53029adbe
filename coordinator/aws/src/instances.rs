//! Reading instances.

use std::collections::BTreeSet;

use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    self as ec2, Filter, InstanceLifecycleType, InstanceStateName, SummaryStatus,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_api::CapacityType;
use drover_api::labels::tags;
use drover_cloud::provider::{Identity, Instance, InstanceState, Notices, ScheduledEvent, Status};
use jiff::Timestamp;

use crate::api::{PAGE, filter, tag, timestamp};
use crate::{Cloud, Error};

/// EC2's limit on the values in one filter.
const IDS_PER_FILTER: usize = 200;
/// EC2's limit on the ids that DescribeInstanceStatus takes.
const IDS_PER_STATUS_CALL: usize = 100;
/// The value of [`tags::WARM`] once an instance has left its warm pool.
pub(crate) const USED: &str = "used";

/// An instance, with the facts that stay inside this crate.
pub(crate) struct Listed {
    pub instance: Instance,
    pub managed: bool,
    account: String,
    profile: Option<String>,
    pub security_groups: Vec<String>,
}

impl Cloud {
    /// The instances that drover launched for this cluster, by id. EC2 lists terminated ones for
    /// about an hour, and may leave out new ones for some minutes.
    pub async fn instances(&self) -> Result<Vec<Instance>, Error> {
        let ours = vec![
            filter(&format!("tag:{}", tags::CLUSTER), [self.cluster_name()]),
            filter("tag-key", [tags::LAUNCH]),
        ];
        let listed = self.describe(ours).await?.into_iter().filter(|it| it.managed);
        let mut instances: Vec<_> = listed.map(|it| it.instance).collect();
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        instances.dedup_by(|a, b| a.id == b.id);
        Ok(instances)
    }

    /// Looks up any instance of the account, drover's or not.
    pub async fn identify(&self, id: &str) -> Result<Option<Identity>, Error> {
        let Some(Listed { instance, managed, account, profile, .. }) =
            self.describe_ids([id]).await?.pop()
        else {
            return Ok(None);
        };
        let roles = match profile {
            Some(profile) => self.roles_of(&profile).await?,
            None => Vec::new(),
        };
        Ok(Some(Identity { instance, account, roles, managed }))
    }

    /// Asks EC2 about an instance, to confirm an event that came by another route.
    pub async fn notices(&self, id: &str) -> Result<Notices, Error> {
        let Some(Listed { instance, .. }) = self.describe_ids([id]).await?.pop() else {
            return Ok(Notices::default());
        };
        let going = match instance.state {
            InstanceState::Pending | InstanceState::Running => false,
            InstanceState::Stopping | InstanceState::Stopped => instance.warm.is_none(),
            InstanceState::ShuttingDown | InstanceState::Terminated => true,
        };
        let mut notices = Notices { state: Some(instance.state), going, ..Notices::default() };
        if matches!(instance.state, InstanceState::ShuttingDown | InstanceState::Terminated) {
            return Ok(notices);
        }
        let api = self.api();
        if instance.capacity_type == CapacityType::Spot {
            let request =
                api.ec2.describe_spot_instance_requests().filters(filter("instance-id", [id]));
            let reply = api.call("ec2:DescribeSpotInstanceRequests", request.send()).await?;
            let mut codes =
                reply.spot_instance_requests().iter().filter_map(|it| it.status()?.code());
            notices.spot_interruption = codes.any(|code| code.starts_with("marked-for-"));
        }
        let status = self.statuses(&[id.to_owned()]).await?.pop();
        notices.scheduled = status.map(|it| it.scheduled).unwrap_or_default();
        Ok(notices)
    }

    pub async fn console(&self, id: &str) -> Result<String, Error> {
        let api = self.api();
        let ask = |latest| {
            api.call(
                "ec2:GetConsoleOutput",
                api.ec2.get_console_output().instance_id(id).latest(latest).send(),
            )
        };
        let reply = match ask(true).await {
            // Only Nitro has the latest. Xen has what was there soon after the boot.
            Err(error) if error.code() == Some("UnsupportedOperation") => ask(false).await?,
            reply => reply?,
        };
        let encoded: String = reply.output().unwrap_or_default().split_whitespace().collect();
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|error| Error::Unanswered {
            action: "ec2:GetConsoleOutput",
            cause: error.to_string(),
        })?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Of those of the instances that EC2 knows.
    pub async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error> {
        let (api, mut found) = (self.api(), Vec::new());
        let mut chunks: Vec<_> = ids.chunks(IDS_PER_STATUS_CALL).collect();
        while let Some(chunk) = chunks.pop() {
            let request = api.ec2.describe_instance_status().include_all_instances(true);
            let request = request.set_instance_ids(Some(chunk.to_vec()));
            match api.call("ec2:DescribeInstanceStatus", request.send()).await {
                // One unknown id fails the whole call, and there is no filter by id.
                Err(error) if is_unknown_instance(&error) => {
                    let (first, second) = chunk.split_at(chunk.len() / 2);
                    chunks.extend([first, second].into_iter().filter(|_| chunk.len() > 1));
                }
                reply => found.extend(reply?.instance_statuses().iter().filter_map(read_status)),
            }
        }
        Ok(found)
    }

    /// Those of the ids that EC2 lists.
    ///
    /// While a zone is disrupted, only a call that names instances of other zones is answered. But
    /// one that names an instance that EC2 does not know fails whole, and then takes a filter.
    pub(crate) async fn describe_ids<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Listed>, Error> {
        let wanted: BTreeSet<&str> = ids.into_iter().filter(|id| is_instance_id(id)).collect();
        let mut found = Vec::new();
        for chunk in Vec::from_iter(wanted.clone()).chunks(IDS_PER_FILTER) {
            let named = Some(chunk.iter().map(|id| (*id).to_owned()).collect());
            let request = self.api().ec2.describe_instances().set_instance_ids(named);
            found.extend(match self.list_instances(request).await {
                Err(error) if is_unknown_instance(&error) && chunk.len() == 1 => Vec::new(),
                Err(error) if is_unknown_instance(&error) => {
                    self.describe(vec![filter("instance-id", chunk.iter().copied())]).await?
                }
                listed => listed?,
            });
        }
        found.retain(|it| wanted.contains(it.instance.id.as_str()));
        Ok(found)
    }

    pub(crate) async fn describe(&self, filters: Vec<Filter>) -> Result<Vec<Listed>, Error> {
        let request = self.api().ec2.describe_instances().set_filters(Some(filters));
        self.list_instances(request.max_results(PAGE)).await
    }

    async fn list_instances(
        &self,
        request: DescribeInstancesFluentBuilder,
    ) -> Result<Vec<Listed>, Error> {
        let api = self.api();
        let send = |token| request.clone().set_next_token(token).send();
        let reservations = api
            .list("ec2:DescribeInstances", send, |page| (page.reservations, page.next_token))
            .await?;
        let all = reservations
            .iter()
            .flat_map(|it| it.instances().iter().map(move |instance| (it.owner_id(), instance)));
        Ok(all
            .filter_map(|(account, instance)| read(instance, account, self.cluster_name()))
            .collect())
    }
}

fn is_unknown_instance(error: &Error) -> bool {
    error.code().is_some_and(|it| it.starts_with("InvalidInstanceID."))
}

fn read_status(status: &ec2::InstanceStatus) -> Option<Status> {
    let mut checks = [status.system_status(), status.instance_status()].into_iter().flatten();
    let volumes = status.attached_ebs_status().and_then(|it| it.status());
    Some(Status {
        id: status.instance_id()?.to_owned(),
        is_impaired: checks.any(|it| it.status() == Some(&SummaryStatus::Impaired))
            || volumes == Some(&SummaryStatus::Impaired),
        scheduled: status.events().iter().filter_map(read_event).collect(),
    })
}

/// Anything else could be a wildcard in a filter.
fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|rest| {
        (1..=32).contains(&rest.len()) && rest.bytes().all(|it| it.is_ascii_alphanumeric())
    })
}

fn read(it: &ec2::Instance, account: Option<&str>, cluster: &str) -> Option<Listed> {
    let text = |text: Option<&str>| text.unwrap_or_default().to_owned();
    let tag = |key| tag(it.tags(), key);
    let instance = Instance {
        id: it.instance_id()?.to_owned(),
        state: match it.state().and_then(|state| state.name()) {
            Some(InstanceStateName::Running) => InstanceState::Running,
            Some(InstanceStateName::Stopping) => InstanceState::Stopping,
            Some(InstanceStateName::Stopped) => InstanceState::Stopped,
            Some(InstanceStateName::ShuttingDown) => InstanceState::ShuttingDown,
            Some(InstanceStateName::Terminated) => InstanceState::Terminated,
            // A state that we do not know must not pass for gone.
            _ => InstanceState::Pending,
        },
        state_reason: it
            .state_reason()
            .and_then(|reason| reason.message.clone())
            .filter(|it| !it.is_empty()),
        instance_type: text(it.instance_type().map(ec2::InstanceType::as_str)),
        zone: text(it.placement().and_then(|placement| placement.availability_zone())),
        subnet_id: text(it.subnet_id()),
        capacity_type: match it.instance_lifecycle() {
            Some(InstanceLifecycleType::Spot) => CapacityType::Spot,
            // An on-demand launch that happened into an open reservation did not target it.
            _ if it
                .capacity_reservation_specification()
                .is_some_and(|it| it.capacity_reservation_target.is_some()) =>
            {
                CapacityType::Reserved
            }
            _ => CapacityType::OnDemand,
        },
        capacity_reservation_id: it.capacity_reservation_id.clone(),
        image_id: text(it.image_id()),
        launch_time: timestamp(it.launch_time()).unwrap_or_else(Timestamp::now),
        pool: tag(tags::NODE_POOL).map(str::to_owned),
        token: tag(tags::LAUNCH).map(str::to_owned),
        warm: tag(tags::WARM).filter(|value| *value != USED).map(str::to_owned),
    };
    let profile = it.iam_instance_profile().and_then(|profile| profile.arn()?.rsplit('/').next());
    let managed = tag(tags::CLUSTER) == Some(cluster) && instance.token.is_some();
    let security_groups =
        it.security_groups().iter().filter_map(|it| it.group_id.clone()).collect();
    Some(Listed {
        instance,
        managed,
        security_groups,
        account: text(account),
        profile: profile.map(str::to_owned),
    })
}

/// EC2 goes on listing an event that is over, and says so only in its description.
fn read_event(event: &ec2::InstanceStatusEvent) -> Option<ScheduledEvent> {
    let over = ["[Completed]", "[Canceled]"]
        .iter()
        .any(|mark| event.description().is_some_and(|it| it.starts_with(mark)));
    let code = event.code().filter(|_| !over)?.as_str().to_owned();
    Some(ScheduledEvent { code, not_before: timestamp(event.not_before()) })
}
