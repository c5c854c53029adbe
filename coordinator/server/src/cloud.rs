//! What the coordinator asks of AWS. The simulation answers in its place.

use async_trait::async_trait;
use drover_api::EC2NodeClass;
use drover_api::fleet::FleetRequest;
use drover_api::nodeclass::EC2NodeClassStatus;
use drover_aws::{Error, Failure, Fleet, Identity, Instance, Launch, Notices, Outcomes, Status};
use drover_planner::catalog::Catalog;
use jiff::Timestamp;

/// Each method is the one of that name on [`drover_aws::Cloud`].
#[async_trait]
pub trait Cloud: Send + Sync {
    async fn catalog(&self) -> Result<Catalog, Error>;
    async fn refresh_cluster(&self) -> Result<(), Error>;
    async fn resolve_class(&self, class: &EC2NodeClass, now: Timestamp) -> EC2NodeClassStatus;
    async fn sweep_launch_templates(
        &self,
        in_use: &[&FleetRequest],
        now: Timestamp,
    ) -> Result<usize, Error>;

    fn launch_allowance(&self) -> u32;
    async fn prepare_launch(&self, launch: &Launch<'_>) -> Result<FleetRequest, Failure>;
    async fn create_fleet(&self, request: &FleetRequest) -> Result<Fleet, Error>;

    async fn instances(&self) -> Result<Vec<Instance>, Error>;
    async fn identify(&self, id: &str) -> Result<Option<Identity>, Error>;
    async fn notices(&self, id: &str) -> Result<Notices, Error>;
    async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error>;

    async fn terminate(&self, ids: &[String]) -> Outcomes;
    async fn reboot(&self, ids: &[String]) -> Outcomes;
    async fn start(&self, ids: &[String]) -> Outcomes;
    async fn leave_warm_pool(&self, ids: &[String]) -> Outcomes;
}

#[async_trait]
impl Cloud for drover_aws::Cloud {
    async fn catalog(&self) -> Result<Catalog, Error> {
        self.catalog().await
    }

    async fn refresh_cluster(&self) -> Result<(), Error> {
        self.refresh_cluster().await
    }

    async fn resolve_class(&self, class: &EC2NodeClass, now: Timestamp) -> EC2NodeClassStatus {
        self.resolve_class(class, now).await
    }

    async fn sweep_launch_templates(
        &self,
        in_use: &[&FleetRequest],
        now: Timestamp,
    ) -> Result<usize, Error> {
        self.sweep_launch_templates(in_use.to_vec(), now).await
    }

    fn launch_allowance(&self) -> u32 {
        self.launch_allowance()
    }

    async fn prepare_launch(&self, launch: &Launch<'_>) -> Result<FleetRequest, Failure> {
        self.prepare_launch(launch).await
    }

    async fn create_fleet(&self, request: &FleetRequest) -> Result<Fleet, Error> {
        self.create_fleet(request).await
    }

    async fn instances(&self) -> Result<Vec<Instance>, Error> {
        self.instances().await
    }

    async fn identify(&self, id: &str) -> Result<Option<Identity>, Error> {
        self.identify(id).await
    }

    async fn notices(&self, id: &str) -> Result<Notices, Error> {
        self.notices(id).await
    }

    async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error> {
        self.statuses(ids).await
    }

    async fn terminate(&self, ids: &[String]) -> Outcomes {
        self.terminate(ids).await
    }

    async fn reboot(&self, ids: &[String]) -> Outcomes {
        self.reboot(ids).await
    }

    async fn start(&self, ids: &[String]) -> Outcomes {
        self.start(ids).await
    }

    async fn leave_warm_pool(&self, ids: &[String]) -> Outcomes {
        self.leave_warm_pool(ids).await
    }
}
