//! The calls that the coordinator makes of AWS.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use drover_api::condition::READY;
use drover_api::fleet::{FleetRequest, FleetTemplate};
use drover_api::nodeclass::{Ami, Subnet};
use drover_api::{CapacityType, Condition};
use drover_cloud::provider::{Change, CloudProvider};
use drover_cloud::provider::{
    Error, Failure, Identity, Instance, InstanceState, LaunchResult, LaunchSpec, Launched, Notices,
    ScheduledEvent, Status,
};
use drover_planner::catalog::Catalog;
use drover_planner::class::NodeClass;
use drover_planner::outage::Scope;
use drover_protocol::NoticeKind;
use jiff::Timestamp;
use serde_json::json;

use super::{CATALOG, Machine, Template};
use crate::faults::{Caller, Injected, Server};
use crate::scenario::{BROKEN_CLASS, ZONES};
use crate::world::{MINUTE, Seconds, Shared, World, timestamp};

pub struct Account(pub Shared, pub Caller);

impl Account {
    async fn call<T: Send + 'static>(
        &self,
        is_write: bool,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let admit = move |world: &mut World| {
            if world.faults.has(&Injected::Throttling) && world.rng.bool() {
                return Err(Error::Failed("throttled".to_owned()));
            }
            Ok(effect(world))
        };
        let reply = self.0.call(&self.1, Server::Aws, is_write, admit).await;
        reply.unwrap_or_else(|_| Err(Error::Failed("timed out".to_owned())))
    }
}

#[async_trait]
impl CloudProvider for Account {
    async fn catalog(&self) -> Result<Catalog, Error> {
        Ok(CATALOG.clone())
    }

    async fn shifted_zones(&self) -> Result<BTreeMap<String, Timestamp>, Error> {
        Ok(BTreeMap::new())
    }

    async fn committed_rates(&self, id: &str) -> Result<BTreeMap<String, f64>, Error> {
        Err(Error::Refused(format!("the simulated account has no Savings Plan {id}")))
    }

    async fn resolve(&self, class: &NodeClass, now: Timestamp) -> serde_json::Value {
        let Some(class) = drover_ec2::resource(class) else { return json!(null) };
        let mut status = class.status.clone().unwrap_or_default();
        let Ok(id) = self.call(false, |world| world.ec2.newest_image()).await else {
            return json!(status);
        };
        let subnet =
            |zone: &str| Subnet { id: zone.to_owned(), zone: zone.to_owned(), ..Subnet::default() };
        (status.subnets, status.amis) =
            (ZONES.map(subnet).into(), vec![Ami { id, ..Ami::default() }]);
        let ready = match class.metadata.name.as_deref() {
            Some(BROKEN_CLASS) => Condition::unmet(READY, "NotFound", "nothing matches", now),
            _ => Condition::met(READY, now),
        };
        status.conditions.set(ready.for_generation(class.metadata.generation));
        json!(status)
    }

    async fn console(&self, _: &str) -> Result<String, Error> {
        Ok(String::new())
    }

    async fn maintain(
        &self,
        _: &[&FleetRequest],
        _: &[drover_api::rollout::ProvenClass],
        _: Timestamp,
    ) -> Result<(), Error> {
        Ok(())
    }

    fn launch_allowance(&self) -> u32 {
        1000
    }

    async fn prepare(&self, launch: &LaunchSpec<'_>) -> Result<FleetRequest, Failure> {
        let template = Template {
            pool: launch.pool.to_owned(),
            labels: json!(launch.labels),
            taints: json!(launch.taints),
            warm: launch.warm.map(str::to_owned),
        };
        let name = launch.token.to_owned();
        let stored = self.call(true, |world| drop(world.ec2.templates.insert(name, template)));
        stored.await.map_err(|error| refusal(&error.to_string(), None, 1))?;
        let mut offerings: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (it, priority) in launch.offerings.iter().zip(0..) {
            offerings
                .entry(it.instance_type.clone())
                .or_default()
                .insert(it.zone.clone(), priority);
        }
        let mut images = drover_ec2::resource(launch.class)
            .into_iter()
            .flat_map(|it| &it.status)
            .flat_map(|status| &status.amis);
        let image_id = images.next().map(|it| it.id.clone()).unwrap_or_default();
        Ok(FleetRequest {
            all_or_nothing: launch.all_or_nothing,
            token: launch.token.to_owned(),
            count: launch.count,
            capacity_type: launch.capacity_type,
            allocation_strategy: String::new(),
            templates: vec![FleetTemplate {
                name: launch.token.to_owned(),
                image_id,
                offerings,
                ..Default::default()
            }],
            subnets: BTreeMap::new(),
            tags: BTreeMap::new(),
            context: None,
        })
    }

    async fn launch(&self, request: &FleetRequest) -> Result<LaunchResult, Error> {
        let request = request.clone();
        self.call(true, move |world| world.create_fleet(&request)).await
    }

    async fn list(&self, ids: Option<&[String]>) -> Result<Vec<Instance>, Error> {
        let ids = ids.map(<[_]>::to_vec);
        let list = move |world: &mut World| {
            let listed = world.ec2.machines.values().filter_map(|it| it.listed(world.now()));
            listed.filter(|it| ids.as_ref().is_none_or(|ids| ids.contains(&it.id))).collect()
        };
        self.call(false, list).await
    }

    async fn identify(&self, _: &str) -> Result<Option<Identity>, Error> {
        Err(Error::Failed("enrolment is not simulated".to_owned()))
    }

    async fn notices(&self, _: &str) -> Result<Notices, Error> {
        Err(Error::Failed("relays are not simulated".to_owned()))
    }

    async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error> {
        let ids = ids.to_vec();
        self.call(false, move |world| ids.iter().filter_map(|id| world.status_of(id)).collect())
            .await
    }

    /// As the real one, it acts only on instances that EC2 lists.
    async fn change(&self, change: Change, ids: &[String]) -> Vec<(String, Result<(), Error>)> {
        let mut outcomes = Vec::new();
        for id in ids {
            let target = id.clone();
            let effect = move |world: &mut World| {
                let listed = world.ec2.machines.get(&target).and_then(|it| it.listed(world.now()));
                listed.ok_or_else(|| Error::Failed(target.clone()))?;
                world.wrote(format_args!("a change to {target}"));
                world.change(change, &target);
                Ok(())
            };
            outcomes.push((id.clone(), self.call(true, effect).await.flatten()));
        }
        outcomes
    }
}

fn refusal(code: &str, outage: Option<Scope>, seconds: u64) -> Failure {
    let retry_after = Duration::from_secs(seconds);
    Failure { code: code.to_owned(), message: String::new(), outage, retry_after }
}

impl Machine {
    fn listed(&self, now: Seconds) -> Option<Instance> {
        let Launched { id, instance_type, zone, subnet_id, image_id, capacity_type, .. } =
            self.launched.clone();
        Some(Instance {
            state: if now < self.stale.1 { self.stale.0? } else { self.state },
            state_reason: None,
            capacity_reservation_id: None,
            launch_time: timestamp(self.started),
            pool: Some(self.template.pool.clone()),
            token: Some(self.token.clone()),
            warm: self.template.warm.clone(),
            id,
            instance_type,
            zone,
            subnet_id,
            image_id,
            capacity_type,
        })
    }
}

impl World {
    fn change(&mut self, change: Change, id: &str) {
        let machine = &self.ec2.machines[id];
        match change {
            Change::Terminate if machine.is_live() => {
                self.check_termination(id);
                self.set_state(id, InstanceState::ShuttingDown);
            }
            Change::Reboot => {
                self.check_power_cut(id);
                self.count("reboots to repair", 1);
                self.reboot(id);
            }
            Change::Start if machine.state == InstanceState::Stopped => {
                self.count("warm starts", 1);
                self.set_state(id, InstanceState::Running);
            }
            Change::LeaveWarmPool => {
                self.ec2.machines.entry(id.to_owned()).and_modify(|it| it.template.warm = None);
            }
            Change::Terminate | Change::Start => {}
        }
    }

    fn status_of(&self, id: &str) -> Option<Status> {
        let machine = self.ec2.machines.get(id)?;
        let events =
            machine.notices.iter().filter(|it| it.kind == NoticeKind::ScheduledMaintenance);
        let events = events.map(|it| ScheduledEvent {
            code: it.code.clone().unwrap_or_default(),
            not_before: it.deadline,
        });
        // EC2 checks once a minute.
        let is_impaired = machine.hung_since.is_some_and(|since| self.now() >= since + MINUTE);
        Some(Status { id: id.to_owned(), is_impaired, scheduled: events.collect() })
    }

    fn create_fleet(&mut self, request: &FleetRequest) -> LaunchResult {
        self.wrote("CreateFleet");
        if let Some(fleet) = self.ec2.fleets.get(&request.token) {
            let fleet = fleet.clone();
            self.count("launches repeated under their token", 1);
            return fleet;
        }
        let (stored, capacity_type) = (&request.templates[0], request.capacity_type);
        let template = self.ec2.templates.get(&stored.name).cloned().unwrap_or_default();
        let mut offerings: Vec<_> = stored.each_offering().collect();
        offerings.sort_by_key(|(.., priority)| *priority);
        let mut fleet = LaunchResult::default();
        for (instance_type, zone, _) in offerings {
            let (instance_type, zone) = (instance_type.to_owned(), zone.to_owned());
            while fleet.instances.len() < request.count as usize {
                if let Some(failure) = self.shortage(&instance_type, &zone, capacity_type) {
                    fleet.failures.push(failure);
                    break;
                }
                let launched = Launched {
                    id: format!("i-{:017x}", self.rng.u64(..)),
                    instance_type: instance_type.clone(),
                    zone: zone.clone(),
                    subnet_id: zone.clone(),
                    image_id: stored.image_id.clone(),
                    capacity_type,
                };
                fleet.instances.push(launched.clone());
                self.add_machine(launched, &request.token, template.clone());
            }
        }
        fleet.instances.sort_by(|a, b| a.id.cmp(&b.id));
        self.check_launch(&request.token, &fleet.instances, template.warm.is_some());
        self.ec2.fleets.insert(request.token.clone(), fleet.clone());
        fleet
    }

    fn shortage(&self, wanted: &str, zone: &str, capacity_type: CapacityType) -> Option<Failure> {
        let running = self.ec2.machines.values().filter(|it| it.is_live()).count();
        let offering = Scope::Offering {
            instance_type: wanted.to_owned(),
            zone: zone.to_owned(),
            capacity_type,
        };
        let scope = self.faults.active.keys().find_map(|fault| match fault {
            Injected::SoldOut { instance_type } if *instance_type == wanted => {
                Some(offering.clone())
            }
            Injected::NoSpot if capacity_type == CapacityType::Spot => Some(offering.clone()),
            Injected::Quota(most) if running >= *most => {
                Some(Scope::Quota { capacity_type, group: None })
            }
            _ => None,
        });
        scope.map(|scope| refusal("NoCapacity", Some(scope), 180))
    }
}
