//! Dry runs of the coordinator's calls to EC2, with the requests that it would really send.

use std::collections::BTreeMap;

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    InstanceNetworkInterfaceSpecification, LaunchTemplateSpecification, ResourceType,
};
use drover_api::CapacityType;
use drover_api::fleet::FleetRequest;
use drover_api::nodeclaim::Offering;
use drover_cloud::doctor::Finding;
use drover_cloud::provider::{InstanceState, LaunchSpec};

use super::{Class, Findings, Installation, UPDATE_STACK, allows};
use crate::api::tag_specification;
use crate::error::is_denial;
use crate::{Cloud, Error, fleet};

impl Cloud {
    pub(super) async fn check_permissions(&self, it: &Installation) -> Findings {
        let api = self.api();
        let mut faults = Vec::from_iter([
            fault(
                api.call(
                    "ec2:DescribeInstanceStatus",
                    api.ec2.describe_instance_status().dry_run(true).send(),
                )
                .await,
            ),
            fault(
                api.call(
                    "ec2:DescribeLaunchTemplates",
                    api.ec2.describe_launch_templates().dry_run(true).send(),
                )
                .await,
            ),
            fault(
                api.call(
                    "ec2:DescribeSpotInstanceRequests",
                    api.ec2.describe_spot_instance_requests().dry_run(true).send(),
                )
                .await,
            ),
            fault(
                api.call(
                    "ec2:DescribeSpotPriceHistory",
                    api.ec2.describe_spot_price_history().dry_run(true).send(),
                )
                .await,
            ),
        ]);
        let mut tried = vec!["describing".to_owned()];
        for class in it.ready_classes() {
            tried.push(format!("launching class {}", class.name));
            match self.sample_launch(it, &class).await {
                Ok(request) => faults.extend(self.try_launch(&request, &class).await),
                Err(finding) => faults.push(Some(finding)),
            }
        }
        // The right to these depends on an instance's tags, so it takes a real one.
        let instances = self.instances().await.unwrap_or_else(|error| {
            faults.push(fault::<()>(Err(error)));
            Vec::new()
        });
        if let Some(instance) = instances.iter().find(|it| it.state == InstanceState::Running) {
            tried.push("rebooting and terminating".to_owned());
            faults.extend([
                fault(
                    api.call(
                        "ec2:RebootInstances",
                        api.ec2.reboot_instances().dry_run(true).instance_ids(&instance.id).send(),
                    )
                    .await,
                ),
                fault(
                    api.call(
                        "ec2:TerminateInstances",
                        api.ec2
                            .terminate_instances()
                            .dry_run(true)
                            .instance_ids(&instance.id)
                            .send(),
                    )
                    .await,
                ),
            ]);
        }
        let faults: Vec<_> = faults.into_iter().flatten().collect();
        Ok(if faults.is_empty() {
            vec![Finding::passed(format!("dry runs pass: {}", tried.join(", ")))]
        } else {
            faults
        })
    }

    /// For one instance of the smallest type that the class can boot and its pools allow.
    async fn sample_launch(
        &self,
        it: &Installation,
        class: &Class<'_>,
    ) -> Result<FleetRequest, Finding> {
        let failed = |why: &str| {
            Finding::failed(
                format!("class {}: {why}", class.name),
                format!("correct the class or, if AWS denied it, {UPDATE_STACK}"),
            )
        };
        let pool =
            it.pools.iter().find(|it| it.spec.template.spec.node_class_ref.name == class.name);
        let offering = {
            let (catalog, resolved) =
                (self.memory().catalog.clone(), drover_ec2::resolve(class.object.clone()));
            let tests = resolved.kind.type_tests();
            let kinds = catalog.instance_types.iter().filter(|kind| {
                tests.iter().all(|it| it.1(kind)) && pool.is_none_or(|it| allows(it, kind))
            });
            let offered = kinds.filter_map(|kind| {
                Some((kind, class.status.subnets.iter().find(|it| kind.zones.contains(&it.zone))?))
            });
            let (kind, subnet) = offered
                .min_by_key(|(kind, _)| (kind.hypervisor == "xen", kind.vcpus))
                .ok_or_else(|| {
                    failed("its zones have no instance type that it can boot and its pool allows")
                })?;
            Offering {
                instance_type: kind.name.clone(),
                zone: subnet.zone.clone(),
                ..Offering::default()
            }
        };
        let launch = LaunchSpec {
            class: class.object,
            pool: pool.and_then(|it| it.metadata.name.as_deref()).unwrap_or("doctor"),
            labels: &BTreeMap::new(),
            taints: &[],
            capacity_type: CapacityType::OnDemand,
            offerings: &[offering],
            count: 1,
            all_or_nothing: false,
            token: "doctor",
            agent: &it.agent,
            warm: None,
        };
        self.prepare_launch(&launch).await.map_err(|failure| match failure.outage {
            Some(_) => failed(&failure.message),
            None => Finding::warning(
                format!("class {} was not tried: {}", class.name, failure.message),
                "run this again",
            ),
        })
    }

    /// A fleet's own dry run leaves out what EC2 checks for each instance, such as iam:PassRole.
    async fn try_launch(&self, request: &FleetRequest, class: &Class<'_>) -> Vec<Option<Finding>> {
        let api = self.api();
        let fleet =
            fleet::fill(api.ec2.create_fleet(), request).set_client_token(None).dry_run(true);
        let mut faults = vec![fault(api.call("ec2:CreateFleet", fleet.send()).await)];
        for template in &request.templates {
            let groups = class.status.security_groups.iter().map(|it| it.id.clone()).collect();
            let subnet = request.subnets.values().next().cloned();
            let interface = InstanceNetworkInterfaceSpecification::builder()
                .device_index(0)
                .set_groups(Some(groups))
                .set_subnet_id(subnet.clone());
            let tags = |resource| {
                tag_specification(
                    resource,
                    request.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())),
                )
            };
            let named = LaunchTemplateSpecification::builder()
                .launch_template_name(&template.name)
                .version(template.version.to_string());
            let run = api
                .ec2
                .run_instances()
                .dry_run(true)
                .min_count(1)
                .max_count(1)
                .launch_template(named.build())
                .image_id(&template.image_id)
                .set_instance_type(template.offerings.keys().next().map(|it| it.as_str().into()))
                .set_tag_specifications(Some(
                    [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface]
                        .map(tags)
                        .into(),
                ));
            // The subnet goes where the template has its groups: on the instance, or on an interface.
            let send = async |run: RunInstancesFluentBuilder| {
                api.call("ec2:RunInstances", run.send()).await
            };
            let mut reply = send(run.clone().set_subnet_id(subnet)).await;
            if reply.as_ref().is_err_and(|it| it.code() == Some("InvalidParameterCombination")) {
                reply = send(run.network_interfaces(interface.build())).await;
            }
            faults.push(fault(reply));
        }
        faults
    }
}

fn fault<T>(reply: Result<T, Error>) -> Option<Finding> {
    let error = reply.err().filter(|it| it.code() != Some("DryRunOperation"))?;
    Some(if error.code().is_some_and(is_denial) {
        Finding::failed(
            error.to_string(),
            format!(
                "{UPDATE_STACK}, with any node role of your own in OtherNodeRoleArns; if it is current, look for a service control policy or a permissions boundary"
            ),
        )
    } else {
        Finding::warning(
            format!("a dry run was inconclusive: {error}"),
            "run this again; IAM takes a few seconds to show a new instance profile",
        )
    })
}
