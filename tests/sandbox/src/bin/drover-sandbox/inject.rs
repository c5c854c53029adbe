//! The faults that `drover-sandbox inject` offers.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{Args, Subcommand};
use drover_api::CapacityType;
use drover_sandbox::{ALWAYS, AddOn, Aws, GpuFault, Offerings, Sandbox, State, Via, ZONES};

use crate::seconds;

#[derive(Subcommand)]
pub enum Fault {
    /// Give a spot notice, and take the instance at its deadline
    Spot {
        #[command(flatten)]
        notice: Notice,
        #[arg(long, default_value = "120", value_parser = seconds)]
        seconds: Duration,
    },
    /// Recommend a rebalance
    Rebalance(Notice),
    /// Schedule maintenance
    Maintenance {
        #[command(flatten)]
        notice: Notice,
        #[arg(long, default_value = "instance-stop")]
        code: String,
        /// Seconds until it starts
        #[arg(long, default_value = "600", value_parser = seconds)]
        seconds: Duration,
    },
    /// Cancel scheduled maintenance
    CancelMaintenance(Notice),
    /// Hold an instance at an Auto Scaling termination hook
    LifecycleHook(Notice),
    /// Stop an instance without warning
    Stop(Target),
    /// Terminate an instance without warning
    Terminate(Target),
    /// Reboot an instance without warning
    Reboot(Target),
    /// Freeze an instance: its kubelet and agent fall silent, and EC2 calls it impaired
    Hang(Target),
    /// Put any text on the queue
    Message { body: String },
    /// Make an instance's metadata service answer with an error
    Imds {
        #[command(flatten)]
        target: Target,
        #[arg(long, default_value_t = 503)]
        status: u16,
        #[arg(long, default_value_t = 20)]
        requests: u32,
    },
    /// Break an instance's first NVIDIA GPU
    Gpu {
        #[command(flatten)]
        target: Target,
        /// ecc, lost, remap-failed, hang, or the number of an Xid
        #[arg(long, default_value = "ecc", value_parser = gpu_fault)]
        fault: GpuFault,
    },
    /// Run offerings out of capacity
    NoCapacity {
        /// May hold wildcards, as in 'c5.*' [default: all]
        #[arg(long)]
        instance_type: Option<String>,
        #[arg(long, value_parser = PossibleValuesParser::new(ZONES))]
        zone: Option<String>,
        /// spot or on-demand [default: both]
        #[arg(long, value_parser = capacity_type)]
        capacity_type: Option<CapacityType>,
        /// How many instances still launch first, for a partial fill
        #[arg(long, default_value_t = 0)]
        after: u32,
    },
    /// Use up the addresses of a zone's subnet
    SubnetFull {
        #[arg(value_parser = PossibleValuesParser::new(ZONES))]
        zone: String,
    },
    /// Set the region's vCPU quota
    Quota {
        /// spot or on-demand
        #[arg(value_parser = capacity_type)]
        capacity_type: CapacityType,
        vcpus: u32,
    },
    /// Make a mistake in the account's set-up, for `drover doctor` to find
    Mistake { mistake: drover_sandbox::Mistake },
    /// Refuse an API action as unauthorized
    Deny { action: String },
    /// Throttle the next calls of an API action
    Throttle {
        action: String,
        #[arg(long, default_value_t = 10)]
        calls: u32,
    },
    /// Answer the next fleets with HTTP 200 and this code in their Errors
    FleetError {
        code: String,
        #[arg(long, default_value_t = 1)]
        fleets: u32,
    },
    /// Hide new instances from the API for some seconds
    LateConsistency {
        #[arg(value_parser = seconds)]
        seconds: Duration,
    },
    /// Make the instances of an image run but never join
    BadAmi {
        #[arg(default_value = "*")]
        image_id: String,
    },
    /// Make EC2 end new instances before they run
    EndLaunches {
        /// May hold wildcards
        #[arg(long, default_value = "*")]
        instance_type: String,
        /// The code of their state reason
        #[arg(long, default_value = "Client.InvalidKMSKey.InvalidState")]
        reason: String,
    },
    /// Make an add-on slow, on every node that does not have it yet
    SlowAddOn {
        add_on: AddOn,
        /// About how long it takes [default: for ever]
        #[arg(long, value_parser = seconds)]
        seconds: Option<Duration>,
    },
    /// Let CreateFleet launch, but hold back its reply
    HoldFleetReplies,
    /// Send the coordinator SIGKILL
    KillCoordinator,
    /// Start the coordinator again
    StartCoordinator,
    /// Send an instance's agent SIGKILL
    KillAgent(Target),
    /// Start an instance's agent again
    StartAgent(Target),
    /// End every fault of the AWS API and of the add-ons
    Clear,
}

#[derive(Args)]
pub struct Target {
    /// An instance id or a node name [default: the oldest running instance]
    instance: Option<String>,
}

#[derive(Args)]
pub struct Notice {
    #[command(flatten)]
    target: Target,
    /// Where the notice appears
    #[arg(long, value_enum, default_value_t = Via::Both)]
    via: Via,
}

impl Target {
    fn id(&self, aws: &Aws) -> Result<String> {
        let oldest = || Some(aws.instances().into_iter().find(|it| it.state == State::Running)?.id);
        self.instance
            .clone()
            .or_else(oldest)
            .context("no instance is running; try `kubectl apply -f examples/demo`")
    }
}

impl Fault {
    pub async fn inject(self, sandbox: &Sandbox) -> Result<()> {
        let aws = &sandbox.aws;
        match self {
            Self::Spot { notice, seconds } => {
                aws.spot_notice(&notice.target.id(aws)?, notice.via, seconds)?
            }
            Self::Rebalance(Notice { target, via }) => aws.rebalance(&target.id(aws)?, via)?,
            Self::Maintenance { notice, code, seconds } => {
                aws.maintenance(&notice.target.id(aws)?, notice.via, &code, seconds)?
            }
            Self::CancelMaintenance(Notice { target, via }) => {
                aws.cancel_maintenance(&target.id(aws)?, via)?
            }
            Self::LifecycleHook(Notice { target, via }) => {
                aws.lifecycle_hook(&target.id(aws)?, via)?
            }
            Self::Stop(target) => aws.stop(&target.id(aws)?)?,
            Self::Terminate(target) => aws.terminate(&target.id(aws)?)?,
            Self::Hang(target) => aws.hang(&target.id(aws)?)?,
            Self::Reboot(target) => aws.reboot(&target.id(aws)?)?,
            Self::Message { body } => aws.send_message(&body),
            Self::Imds { target, status, requests } => {
                aws.fail_imds(&target.id(aws)?, status, requests)?
            }
            Self::Gpu { target, fault } => sandbox.fail_gpu(&target.id(aws)?, fault)?,
            Self::NoCapacity { instance_type, zone, capacity_type, after } => {
                aws.limit_capacity(Offerings { instance_type, zone, capacity_type }, after);
            }
            Self::SubnetFull { zone } => aws.fill_subnet(&zone),
            Self::Quota { capacity_type, vcpus } => aws.set_quota(capacity_type, vcpus),
            Self::Mistake { mistake } => aws.misconfigure(mistake),
            Self::Deny { action } => aws.fail_calls(&action, "UnauthorizedOperation", ALWAYS),
            Self::Throttle { action, calls } => {
                aws.fail_calls(&action, "RequestLimitExceeded", calls)
            }
            Self::FleetError { code, fleets } => aws.fail_launches(&code, fleets),
            Self::LateConsistency { seconds } => aws.set_describe_lag(seconds),
            Self::BadAmi { image_id } => aws.break_image(&image_id),
            Self::EndLaunches { instance_type, reason } => {
                aws.end_launches(&instance_type, &reason)
            }
            Self::SlowAddOn { add_on, seconds } => sandbox.delay_add_on(add_on, seconds),
            Self::HoldFleetReplies => aws.hold_fleet_replies(),
            Self::KillCoordinator => sandbox.kill_coordinator(),
            Self::StartCoordinator => sandbox.start_coordinator().await?,
            Self::KillAgent(target) => sandbox.kill_agent(&target.id(aws)?)?,
            Self::StartAgent(target) => sandbox.start_agent(&target.id(aws)?)?,
            Self::Clear => {
                aws.clear_faults();
                sandbox.restore_add_ons();
            }
        }
        Ok(())
    }
}

fn capacity_type(text: &str) -> Result<CapacityType> {
    let known = [CapacityType::Spot, CapacityType::OnDemand];
    known.into_iter().find(|it| it.as_str() == text).context("it must be spot or on-demand")
}

fn gpu_fault(text: &str) -> Result<GpuFault> {
    Ok(match text {
        "ecc" => GpuFault::Ecc,
        "lost" => GpuFault::Lost,
        "remap-failed" => GpuFault::RemapFailed,
        "hang" => GpuFault::Hang,
        xid => GpuFault::Xid(
            xid.parse().context("it must be ecc, lost, remap-failed, hang or a number")?,
        ),
    })
}
