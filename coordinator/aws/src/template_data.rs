//! The content of a generated launch template, as a pure function of a class and its status.
//!
//! It holds no tags and no subnet. Those go in each fleet request, so that one template serves
//! every launch of a pool.

use aws_sdk_ec2::types::{
    self as ec2, CapacityReservationPreference,
    LaunchTemplateInstanceNetworkInterfaceSpecificationRequest as Interface, MarketType,
    RequestLaunchTemplateData,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_api::nodeclass::{
    Ami, BlockDeviceMapping, CapacityReservation, EC2NodeClassSpec, EC2NodeClassStatus,
    InterfaceType, NetworkInterface, Switch,
};

pub(crate) struct Recipe<'a> {
    pub spec: &'a EC2NodeClassSpec,
    pub status: &'a EC2NodeClassStatus,
    pub image: &'a Ami,
    pub user_data: &'a str,
    pub reservation: Option<&'a CapacityReservation>,
    pub ipv6: bool,
    /// How many EFA interfaces the pods ask for, when the class lists no interfaces itself.
    pub efas: i32,
    /// How many cores to run with one thread each.
    pub cores: Option<u32>,
    /// To the size of the kubelet's volume.
    pub added_gib: i64,
    pub is_dedicated: bool,
}

impl Recipe<'_> {
    pub(crate) fn data(&self) -> RequestLaunchTemplateData {
        let (spec, status) = (self.spec, self.status);
        let groups: Vec<String> =
            status.security_groups.iter().map(|group| group.id.clone()).collect();
        let interfaces = self.interfaces(&groups);
        let kubelets = spec.kubelet_volume();
        let added = |it| if kubelets.as_ref() == Some(it) { self.added_gib } else { 0 };
        let devices = spec.block_devices();
        let devices: Vec<_> =
            devices.iter().map(|it| block_device(it, added(it), self.image)).collect();
        let profile = ec2::LaunchTemplateIamInstanceProfileSpecificationRequest::builder()
            .set_name(status.instance_profile.clone());
        let block = self.reservation.filter(|it| it.capacity_block);
        RequestLaunchTemplateData::builder()
            .image_id(&self.image.id)
            .set_user_data(
                (!self.user_data.is_empty()).then(|| BASE64_STANDARD.encode(self.user_data)),
            )
            .iam_instance_profile(profile.build())
            // EC2 refuses groups on both the instance and its interfaces.
            .set_security_group_ids(interfaces.is_none().then_some(groups))
            .set_network_interfaces(interfaces)
            .set_block_device_mappings((!devices.is_empty()).then_some(devices))
            .metadata_options(self.metadata_options())
            .set_monitoring(
                spec.detailed_monitoring
                    .map(|on| ec2::LaunchTemplatesMonitoringRequest::builder().enabled(on).build()),
            )
            .set_placement(self.placement())
            .set_cpu_options(self.cpu_options())
            .set_enclave_options(spec.enclave_options.as_ref().map(|it| {
                ec2::LaunchTemplateEnclaveOptionsRequest::builder().enabled(it.enabled).build()
            }))
            .set_capacity_reservation_specification(self.reservation())
            .set_instance_market_options(block.map(|_| {
                ec2::LaunchTemplateInstanceMarketOptionsRequest::builder()
                    .market_type(MarketType::CapacityBlock)
                    .build()
            }))
            .build()
    }

    fn placement(&self) -> Option<ec2::LaunchTemplatePlacementRequest> {
        let group = self.status.placement_group.as_ref().map(|it| it.id.clone());
        let tenancy = self.is_dedicated.then_some(ec2::Tenancy::Dedicated);
        (group.is_some() || tenancy.is_some()).then(|| {
            ec2::LaunchTemplatePlacementRequest::builder()
                .set_group_id(group)
                .set_tenancy(tenancy)
                .build()
        })
    }

    /// A type that lacks a feature may refuse even to have it turned off, so that is left unsaid.
    fn cpu_options(&self) -> Option<ec2::LaunchTemplateCpuOptionsRequest> {
        let options = self.spec.cpu_options.as_ref()?;
        let enabled = |switch: Option<Switch>| switch.filter(|it| *it == Switch::Enabled);
        let request = ec2::LaunchTemplateCpuOptionsRequest::builder()
            .set_core_count(self.cores.and_then(|it| it.try_into().ok()))
            .set_threads_per_core(self.cores.map(|_| 1))
            .set_nested_virtualization(spelt(enabled(options.nested_virtualization)))
            .set_amd_sev_snp(spelt(enabled(options.amd_sev_snp)));
        Some(request.build())
            .filter(|it| *it != ec2::LaunchTemplateCpuOptionsRequest::builder().build())
    }

    fn metadata_options(&self) -> ec2::LaunchTemplateInstanceMetadataOptionsRequest {
        let options = self.spec.metadata_options.clone().unwrap_or_default();
        ec2::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint(spelt(options.http_endpoint).unwrap_or("enabled".into()))
            .http_protocol_ipv6(
                spelt(options.http_protocol_ipv6)
                    .unwrap_or(if self.ipv6 { "enabled" } else { "disabled" }.into()),
            )
            .http_put_response_hop_limit(options.http_put_response_hop_limit.unwrap_or(1))
            .http_tokens(spelt(options.http_tokens).unwrap_or("required".into()))
            // An account can turn this on by default, and EC2 then refuses tag keys with a `/`.
            .instance_metadata_tags("disabled".into())
            .build()
    }

    fn reservation(&self) -> Option<ec2::LaunchTemplateCapacityReservationSpecificationRequest> {
        let request = ec2::LaunchTemplateCapacityReservationSpecificationRequest::builder();
        let request = match self.reservation {
            Some(reservation) => request
                .capacity_reservation_preference(
                    CapacityReservationPreference::CapacityReservationsOnly,
                )
                .capacity_reservation_target(
                    ec2::CapacityReservationTarget::builder()
                        .capacity_reservation_id(&reservation.id)
                        .build(),
                ),
            // The class has said which reservations are its own, so it keeps out of other open ones.
            None if !self.spec.capacity_reservation_selector_terms.is_empty() => {
                request.capacity_reservation_preference(CapacityReservationPreference::None)
            }
            None => return None,
        };
        Some(request.build())
    }

    /// None when EC2's default interface will do.
    fn interfaces(&self, groups: &[String]) -> Option<Vec<Interface>> {
        let spec = self.spec;
        let customised = spec.associate_public_ip_address.is_some()
            || spec.ip_prefix_count.is_some()
            || spec.connection_tracking.is_some()
            || self.ipv6;
        if !spec.network_interfaces.is_empty() {
            return Some(
                spec.network_interfaces.iter().map(|it| self.interface(it, groups)).collect(),
            );
        }
        let on_card = |card: i32| {
            let wanted = NetworkInterface {
                network_card_index: card,
                device_index: card.min(1),
                interface_type: InterfaceType::Interface,
            };
            let mut interface = self.interface(&wanted, groups);
            interface.interface_type = (self.efas > 0).then(|| "efa".to_owned());
            interface
        };
        (customised || self.efas > 0).then(|| (0..self.efas.max(1)).map(on_card).collect())
    }

    fn interface(&self, wanted: &NetworkInterface, groups: &[String]) -> Interface {
        let spec = self.spec;
        let mut interface = Interface::builder()
            .network_card_index(wanted.network_card_index)
            .device_index(wanted.device_index)
            .set_groups(Some(groups.to_vec()))
            .delete_on_termination(true);
        if wanted.interface_type == InterfaceType::EfaOnly {
            return interface.interface_type("efa-only").build();
        }
        if (wanted.network_card_index, wanted.device_index) == (0, 0) {
            let prefixes = spec.ip_prefix_count.filter(|count| *count > 0);
            interface = match self.ipv6 {
                true => interface
                    .ipv6_address_count(1)
                    .primary_ipv6(true)
                    .set_ipv6_prefix_count(prefixes),
                false => interface.set_ipv4_prefix_count(prefixes),
            };
            interface = interface.set_associate_public_ip_address(spec.associate_public_ip_address);
        }
        let tracking = spec.connection_tracking.as_ref().map(|it| {
            let request = ec2::ConnectionTrackingSpecificationRequest::builder()
                .set_tcp_established_timeout(it.tcp_established_timeout);
            request
                .set_udp_stream_timeout(it.udp_stream_timeout)
                .set_udp_timeout(it.udp_timeout)
                .build()
        });
        interface.set_connection_tracking_specification(tracking).build()
    }
}

fn block_device(
    mapping: &BlockDeviceMapping,
    added_gib: i64,
    image: &Ami,
) -> ec2::LaunchTemplateBlockDeviceMappingRequest {
    let ebs = mapping.ebs.as_ref().map(|ebs| {
        // EC2 refuses a volume that is smaller than its snapshot, and snapshots differ by image.
        let least =
            image.snapshot_gib.get(&mapping.device_name).filter(|_| ebs.snapshot_id.is_none());
        let size =
            ebs.size_gib().and_then(|gib| i32::try_from(gib.saturating_add_signed(added_gib)).ok());
        ec2::LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(size.max(least.copied()))
            .set_snapshot_id(ebs.snapshot_id.clone())
            .set_volume_type(spelt(ebs.volume_type))
            .set_iops(ebs.iops)
            .set_throughput(ebs.throughput)
            .set_encrypted(ebs.encrypted)
            .set_kms_key_id(ebs.kms_key_id.clone())
            // Otherwise every node that goes could leave a volume behind.
            .delete_on_termination(ebs.delete_on_termination.unwrap_or(true))
            .set_volume_initialization_rate(ebs.volume_initialization_rate)
            .build()
    });
    ec2::LaunchTemplateBlockDeviceMappingRequest::builder()
        .device_name(&mapping.device_name)
        .set_ebs(ebs)
        .build()
}

/// The SDK's counterpart of one of the class's enums, which are spelt as EC2 spells them.
fn spelt<T: for<'a> From<&'a str>>(value: Option<impl serde::Serialize>) -> Option<T> {
    serde_json::to_value(value?).ok()?.as_str().map(T::from)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn data(
        mut spec: Value,
        ipv6: bool,
        reservation: Option<&CapacityReservation>,
    ) -> RequestLaunchTemplateData {
        spec["subnetSelectorTerms"] = json!([]);
        let status = json!({"securityGroups": [{"id": "sg-1"}], "instanceProfile": "node", "placementGroup": {"id": "pg-1"}});
        let (spec, status) =
            (serde_json::from_value(spec).unwrap(), serde_json::from_value(status).unwrap());
        Recipe {
            added_gib: Default::default(),
            cores: None,
            is_dedicated: false,
            spec: &spec,
            status: &status,
            image: &Ami::default(),
            user_data: "",
            reservation,
            ipv6,
            efas: 0,
        }
        .data()
    }

    #[test]
    fn a_plain_class_gets_imdsv2_only_and_encrypted_disks_that_go_with_it() {
        let data = data(json!({"amiFamily": "Bottlerocket"}), false, None);
        let metadata = data.metadata_options().unwrap();
        assert_eq!(
            (metadata.http_tokens().unwrap().as_str(), metadata.http_put_response_hop_limit()),
            ("required", Some(1))
        );
        let disks = data.block_device_mappings().iter().map(|it| it.ebs().unwrap());
        let disks: Vec<_> =
            disks.map(|it| (it.volume_size, it.encrypted, it.delete_on_termination)).collect();
        assert_eq!(disks, [(Some(4), Some(true), Some(true)), (Some(20), Some(true), Some(true))]);
        assert_eq!(data.security_group_ids(), ["sg-1"]);
        assert_eq!(data.placement().unwrap().group_id(), Some("pg-1"));
        assert_eq!(
            (data.network_interfaces, data.user_data, data.capacity_reservation_specification),
            (None, None, None)
        );
    }

    #[test]
    fn decimal_sizes_round_up_to_whole_gib() {
        let data = data(
            json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100G", "volumeType": "io2"}}]}),
            false,
            None,
        );
        let ebs = data.block_device_mappings()[0].ebs().unwrap();
        assert_eq!((ebs.volume_size, &ebs.volume_type), (Some(94), &Some(ec2::VolumeType::Io2)));
    }

    #[test]
    fn addresses_go_on_the_primary_interface_and_groups_on_every_one() {
        let interfaces = json!([
            {"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"},
            {"networkCardIndex": 1, "deviceIndex": 0, "interfaceType": "efa-only"},
        ]);
        let data = data(
            json!({"networkInterfaces": interfaces, "ipPrefixCount": 2, "connectionTracking": {"udpTimeout": 45}}),
            true,
            None,
        );
        let [primary, efa] = data.network_interfaces() else { panic!("{data:?}") };
        assert_eq!(
            (primary.ipv6_prefix_count, primary.ipv4_prefix_count, primary.primary_ipv6),
            (Some(2), None, Some(true))
        );
        assert_eq!(primary.connection_tracking_specification().unwrap().udp_timeout, Some(45));
        assert_eq!(
            (efa.interface_type(), efa.ipv6_prefix_count, efa.groups()),
            (Some("efa-only"), None, primary.groups())
        );
        assert_eq!((primary.groups().len(), &data.security_group_ids), (1, &None));
    }

    #[test]
    fn only_a_reserved_launch_may_enter_a_reservation() {
        let spec = json!({"capacityReservationSelectorTerms": [{"id": "cr-1"}]});
        let block =
            CapacityReservation { id: "cr-1".into(), capacity_block: true, ..Default::default() };
        let reserved = data(spec.clone(), false, Some(&block));
        assert_eq!(
            reserved.instance_market_options.unwrap().market_type,
            Some(MarketType::CapacityBlock)
        );
        let target = reserved
            .capacity_reservation_specification
            .unwrap()
            .capacity_reservation_target
            .unwrap();
        assert_eq!(target.capacity_reservation_id(), Some("cr-1"));
        let other = data(spec, false, None).capacity_reservation_specification.unwrap();
        assert_eq!(
            other.capacity_reservation_preference,
            Some(CapacityReservationPreference::None)
        );
    }
}
