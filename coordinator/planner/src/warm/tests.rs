use std::sync::Arc;

use drover_api::nodeclaim::{LAUNCHED, NodeClaimSpec};
use drover_api::{EC2NodeClass, Taint};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use drover_api::NodeClaim;

use super::*;
use crate::cluster::Node;
use crate::outage::{Outage, Scope};
use crate::output::Refill;
use crate::snapshot::{Instance, InstanceListing};

struct World {
    snapshot: Snapshot,
    now: Timestamp,
}

impl World {
    /// A pool of c5.large and m5.large in two zones.
    fn new(wanted: Value) -> Self {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let types = json!({"key": labels::INSTANCE_TYPE, "operator": "In", "values": ["c5.large", "m5.large"]});
        let class = json!({"group": "drover.dev", "kind": "EC2NodeClass", "name": "class"});
        let pool = json!({"warmPool": wanted, "template": {"spec": {"nodeClassRef": class, "requirements": [types]}}});
        let spec =
            json!({"subnetSelectorTerms": [], "amiSelectorTerms": [{"alias": "al2023@latest"}]});
        let subnets = ["us-east-1a", "us-east-1b"].map(|zone| json!({"id": zone, "zone": zone}));
        let status = json!({"subnets": subnets, "amis": [{"id": "ami-1"}], "conditions": [Condition::met("Ready", now)]});
        let class = EC2NodeClass {
            status: serde_json::from_value(status).unwrap(),
            ..EC2NodeClass::new("class", serde_json::from_value(spec).unwrap())
        };
        let snapshot = Snapshot {
            catalog: Arc::new(drover_ec2::built_in_catalog()),
            pools: vec![Arc::new(NodePool::new("pool", serde_json::from_value(pool).unwrap()))],
            classes: vec![drover_ec2::resolve(class)],
            instances: Some(Arc::default()),
            ..Snapshot::default()
        };
        Self { snapshot, now }
    }

    /// With its warm pool full and stopped.
    fn filled(wanted: Value) -> Self {
        let mut world = Self::new(wanted);
        while world.fill() {}
        let listing = world.listing();
        listing.warm.values_mut().for_each(|it| it.stopped = true);
        listing.instances.values_mut().for_each(|it| it.state = InstanceState::Stopped);
        world
    }

    fn listing(&mut self) -> &mut InstanceListing {
        Arc::make_mut(self.snapshot.instances.as_mut().unwrap())
    }

    fn class(&mut self) -> drover_ec2::Edit<'_> {
        drover_ec2::edit(&mut self.snapshot.classes[0]).unwrap()
    }

    fn pool(&mut self) -> &mut NodePool {
        Arc::make_mut(&mut self.snapshot.pools[0])
    }

    /// Fails if the lifecycle would take a warm instance for an orphan or a loss.
    fn plan(&self) -> Vec<WarmAction> {
        let warm = |action| match action {
            Action::Warm(action) => Some(action),
            Action::TerminateOrphan { .. } | Action::Disrupt { .. } => panic!("{action:?}"),
            _ => None,
        };
        crate::plan(&self.snapshot, self.now).actions.into_iter().filter_map(warm).collect()
    }

    fn next_fill(&self) -> Option<Refill> {
        self.plan().into_iter().find_map(|action| {
            if let WarmAction::Refill(fill) = action { Some(fill) } else { None }
        })
    }

    /// Carries out the next refill, if there is one. Instances are named i-0, i-1 and so on.
    fn fill(&mut self) -> bool {
        let Some(fill) = self.next_fill() else { return false };
        let (launched_at, listing) = (self.now, self.listing());
        for _ in 0..fill.count {
            let id = format!("i-{}", listing.instances.len());
            let Offering { instance_type, zone, .. } = fill.offerings[0].clone();
            let (pool, fingerprint, subnet_id) =
                (fill.pool.clone(), fill.fingerprint.clone(), zone.clone());
            listing.warm.insert(
                id.clone(),
                WarmInstance {
                    pool,
                    fingerprint,
                    instance_type,
                    zone,
                    location: subnet_id,
                    image_id: "ami-1".into(),
                    stopped: false,
                },
            );
            listing.instances.insert(
                id,
                Instance {
                    state: InstanceState::Up,
                    launch_token: fill.token.clone(),
                    launched_at,
                    state_reason: None,
                },
            );
        }
        true
    }

    fn discards(&self) -> Vec<String> {
        self.plan()
            .into_iter()
            .filter_map(
                |action| {
                    if let WarmAction::Discard { why, .. } = action { Some(why) } else { None }
                },
            )
            .collect()
    }

    fn give(&mut self, instance: &str) {
        let mut claim = claim(CapacityType::OnDemand, &[]);
        let status = claim.status.insert(Default::default());
        status.instance_id = Some(instance.to_owned());
        status.conditions.set(Condition::met(LAUNCHED, self.now));
        self.snapshot.claims.push(Arc::new(claim));
    }

    fn condition(&self) -> String {
        let cluster = ClusterState::new(&self.snapshot);
        let it = condition(&self.snapshot.pools[0], &View::new(&cluster, self.now)).unwrap();
        format!("{}: {}", it.reason, it.message)
    }
}

fn claim(capacity_type: CapacityType, offerings: &[(&str, &str)]) -> NodeClaim {
    let offering = |(name, zone): &(&str, &str)| Offering {
        instance_type: (*name).into(),
        zone: (*zone).into(),
        ..Offering::default()
    };
    let offerings = offerings.iter().map(offering).collect();
    NodeClaim::new(
        "claim",
        NodeClaimSpec {
            node_pool: "pool".into(),
            capacity_type,
            offerings,
            ..NodeClaimSpec::default()
        },
    )
}

#[test]
fn a_warm_pool_fills_evenly_with_the_cheapest_type_and_then_plans_nothing() {
    let mut world = World::filled(json!({"minSize": 4}));
    world.now += SignedDuration::from_hours(24);
    assert_eq!(world.plan(), []);
    assert_eq!(world.condition(), "WarmPoolReady: 4 of 4 warm instances are ready");
    let held = |zone| {
        live(&world.snapshot)
            .filter(|(_, it)| it.zone == zone && it.instance_type == "c5.large")
            .count()
    };
    assert_eq!((held("us-east-1a"), held("us-east-1b")), (2, 2));
}

#[test]
fn a_refill_keeps_its_token_until_its_instances_are_listed_and_never_returns_to_it() {
    let mut world = World::new(json!({"minSize": 1}));
    let first = world.next_fill().unwrap().token;
    world.now += SignedDuration::from_secs(20);
    assert_eq!(world.next_fill().unwrap().token, first);
    assert!(first.len() + "12345678-".len() <= 64);
    world.fill();
    world.listing().warm.clear();
    assert_ne!(world.next_fill().unwrap().token, first);
}

#[test]
fn a_claim_is_offered_only_stopped_instances_of_its_own_build_and_offerings() {
    let mut world = World::filled(json!({"minSize": 2, "instanceTypes": ["m5.large"]}));
    let both = [("m5.large", "us-east-1b"), ("m5.large", "us-east-1a")];
    let built_from = crate::revisions::origin(&world.snapshot.pools[0], &world.snapshot.classes[0]);
    let offered = |world: &World, mut claim: NodeClaim| {
        claim.spec.built_from.get_or_insert(built_from.clone());
        candidates(&claim.spec, &world.snapshot)
    };
    assert_eq!(offered(&world, claim(CapacityType::OnDemand, &both)), ["i-1", "i-0"]);
    assert!(offered(&world, claim(CapacityType::Spot, &both)).is_empty());
    assert!(
        offered(&world, claim(CapacityType::OnDemand, &[("c5.large", "us-east-1a")])).is_empty()
    );
    let mut canary = claim(CapacityType::OnDemand, &both);
    canary.spec.built_from = Some(Origin { class_revision: "newer".into(), ..built_from.clone() });
    assert!(offered(&world, canary).is_empty());
    world.give("i-1");
    world.listing().warm.get_mut("i-0").unwrap().stopped = false;
    assert!(offered(&world, claim(CapacityType::OnDemand, &both)).is_empty());
}

#[test]
fn an_instance_given_to_a_claim_is_started_until_it_runs_and_enlisted_once_it_joins() {
    let mut world = World::filled(json!({"maxSize": 2}));
    world.give("i-0");
    assert_eq!(world.plan(), [WarmAction::Start { instances: vec!["i-0".into()] }]);
    world.listing().warm.get_mut("i-0").unwrap().stopped = false;
    assert_eq!(world.plan(), []);
    world
        .snapshot
        .cluster
        .nodes
        .push(Arc::new(Node { provider_id: Some("aws:///zone/i-0".into()), ..Node::default() }));
    assert_eq!(world.plan(), [WarmAction::Promote { instances: vec!["i-0".into()] }]);
}

#[test]
fn min_size_is_refilled_whatever_the_number_of_nodes() {
    let mut world = World::filled(json!({"minSize": 2, "maxSize": 2}));
    world.give("i-0");
    assert_eq!(
        world.next_fill().map(|fill| (fill.count, fill.offerings[0].zone.clone())),
        Some((1, "us-east-1a".into()))
    );
}

#[test]
fn a_change_that_matters_replaces_warm_instances_and_no_other_does() {
    type Change = fn(&mut World);
    let changes: [(Change, Option<&str>); 9] = [
        (|it| it.class().spec.user_data = Some("id".into()), Some("have changed")),
        (
            |it| it.pool().spec.template.spec.taints.push(Taint::no_schedule("a")),
            Some("have changed"),
        ),
        (
            |it| it.class().status.as_mut().unwrap().amis[0].id = "ami-2".into(),
            Some("have changed"),
        ),
        (
            |it| it.pool().spec.warm_pool.as_mut().unwrap().instance_types.push("m5.large".into()),
            Some("no longer wanted"),
        ),
        (|it| it.pool().spec.warm_pool.as_mut().unwrap().min_size = Some(0), Some("has enough")),
        (|it| it.snapshot.pools.clear(), Some("keeps no warm instances")),
        (|it| it.pool().spec.weight = Some(5), None),
        (|it| it.class().spec.subnet_selector_terms.push(Default::default()), None),
        (|it| it.class().status = Some(Default::default()), None),
    ];
    for (index, (change, expected)) in changes.into_iter().enumerate() {
        let mut world = World::filled(json!({"minSize": 1}));
        change(&mut world);
        let discards = world.discards();
        assert_eq!(discards.len(), usize::from(expected.is_some()), "change {index}");
        assert!(discards.concat().contains(expected.unwrap_or_default()), "{discards:?}");
    }
}

#[test]
fn an_instance_that_never_stops_is_discarded_and_another_clusters_is_left_alone() {
    let mut world = World::new(json!({"minSize": 1}));
    world.fill();
    assert_eq!(world.condition(), "Warming: 0 of 1 warm instances are ready");
    world.now += SignedDuration::from_mins(15);
    assert!(world.discards()[0].contains("did not finish its first boot"));
    world.snapshot.observer.token_prefix = "other-".into();
    assert!(world.discards().is_empty());
}

#[test]
fn refills_pause_while_instances_keep_dying() {
    let mut world = World::new(json!({"minSize": 1}));
    while world.fill() {
        world.listing().instances.values_mut().for_each(|it| it.state = InstanceState::Terminated);
    }
    assert_eq!(world.listing().instances.len(), 3);
    assert!(world.condition().contains("refills are paused"));
    world.now += SignedDuration::from_mins(10);
    assert!(world.fill());
}

#[test]
fn a_pool_that_cannot_keep_warm_instances_says_why() {
    let mut world = World::new(json!({"minSize": 1, "instanceTypes": ["r5.large"]}));
    assert!(world.condition().starts_with("Unsuitable: the pool cannot launch r5.large"));
    world.pool().spec.template.metadata.labels.insert(labels::CAPACITY_TYPE.into(), "spot".into());
    assert!(world.condition().contains("add on-demand to its capacity types"));
    world.class().spec.launch_template = Some("mine".into());
    assert!(world.condition().contains("launchTemplate"));

    let mut world = World::new(json!({"minSize": 1}));
    world.snapshot.outages.push(Outage {
        scope: Scope::Class("class".into()),
        until: Timestamp::MAX,
        cause: "Denied".into(),
    });
    assert!(world.condition().ends_with("it cannot be refilled now: Denied"));
    assert_eq!(world.plan(), []);
}
