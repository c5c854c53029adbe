//! The SDK clients, and the one path by which every call leaves: rate limit, errors, paging.
//!
//! An action is named as in an IAM policy. Deadlines come with the SDK configuration.

use std::sync::{Mutex, MutexGuard, PoisonError};

use aws_config::{Region, SdkConfig};
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::Error;
use crate::limit::{Buckets, Meter};

/// The largest page that most of EC2's lists allow.
pub(crate) const PAGE: i32 = 1000;
/// Far above any real list; it ends one whose tokens go round in a circle.
const MOST_PAGES: usize = 1000;

pub(crate) struct Api {
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub events: aws_sdk_eventbridge::Client,
    pub kms: aws_sdk_kms::Client,
    pub service_quotas: aws_sdk_servicequotas::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub iam: aws_sdk_iam::Client,
    pub pricing: aws_sdk_pricing::Client,
    pub savings_plans: aws_sdk_savingsplans::Client,
    pub zonal_shift: aws_sdk_arczonalshift::Client,
    pub ssm: aws_sdk_ssm::Client,
    pub region: String,
    buckets: Mutex<Buckets>,
}

impl Api {
    pub(crate) fn new(config: &SdkConfig) -> Result<Self, Error> {
        let region = config.region().map(Region::to_string);
        let region = region.ok_or_else(|| {
            Error::Settings("no AWS region is configured; set AWS_REGION".to_owned())
        })?;
        let pricing = config.to_builder().region(Region::new(pricing_region(&region))).build();
        Ok(Self {
            ec2: aws_sdk_ec2::Client::new(config),
            eks: aws_sdk_eks::Client::new(config),
            events: aws_sdk_eventbridge::Client::new(config),
            kms: aws_sdk_kms::Client::new(config),
            service_quotas: aws_sdk_servicequotas::Client::new(config),
            sqs: aws_sdk_sqs::Client::new(config),
            iam: aws_sdk_iam::Client::new(config),
            pricing: aws_sdk_pricing::Client::new(&pricing),
            savings_plans: aws_sdk_savingsplans::Client::new(config),
            zonal_shift: aws_sdk_arczonalshift::Client::new(config),
            ssm: aws_sdk_ssm::Client::new(config),
            region,
            buckets: Mutex::default(),
        })
    }

    pub(crate) fn buckets(&self) -> MutexGuard<'_, Buckets> {
        self.buckets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `count` tokens may be spent.
    pub(crate) async fn admit(&self, meter: Meter, count: u32) -> Result<(), Error> {
        let wait = self.buckets().take(meter, count, Instant::now());
        tokio::time::sleep(wait.map_err(|wait| Error::HeldBack { action: meter.action(), wait })?)
            .await;
        Ok(())
    }

    /// Makes one call. The SDK retries it, with jitter, when it is throttled or cut off.
    pub(crate) fn call<T, E, F>(
        &self,
        action: &'static str,
        send: F,
    ) -> impl Future<Output = Result<T, Error>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    {
        // The SDK's futures run to tens of kilobytes, which every caller's would otherwise hold.
        let send = Box::pin(send);
        async move {
            self.admit(Meter::Requests(action), 1).await?;
            let result = send.await.map_err(|error| Error::from_sdk(action, &error));
            if let Err(Error::Throttled { .. }) = result {
                self.buckets().drain(Meter::Requests(action), Instant::now());
            }
            result
        }
    }

    /// Reads a whole list or fails: a part of one would pass for a shorter list. The SDK's own
    /// paginators would bypass the rate limit.
    pub(crate) async fn list<T, Page, E, F>(
        &self,
        action: &'static str,
        send: impl Fn(Option<String>) -> F,
        split: impl Fn(Page) -> (Option<Vec<T>>, Option<String>),
    ) -> Result<Vec<T>, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<Page, SdkError<E, HttpResponse>>>,
    {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let (items, next) = split(self.call(action, send(token)).await?);
            all.extend(items.into_iter().flatten());
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(Error::Unanswered {
            action,
            cause: format!("the list did not end after {MOST_PAGES} pages"),
        })
    }
}

/// The nearest of the few regions that serve the Pricing API.
fn pricing_region(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "cn-northwest-1",
        Some("ap") => "ap-south-1",
        Some("eu") => "eu-central-1",
        _ => "us-east-1",
    }
}

pub(crate) fn filter<S: Into<String>>(name: &str, values: impl IntoIterator<Item = S>) -> Filter {
    Filter::builder()
        .name(name)
        .set_values(Some(values.into_iter().map(Into::into).collect()))
        .build()
}

pub(crate) fn tag<'a>(tags: &'a [Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default())
}

pub(crate) fn tag_specification<'a>(
    resource: ResourceType,
    tags: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> TagSpecification {
    let tags = tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
}

pub(crate) fn timestamp(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_second(time?.secs()).ok()
}
