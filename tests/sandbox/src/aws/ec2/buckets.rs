//! EC2's token buckets, with the sizes and rates of "Request throttling for the Amazon EC2 API".

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::time::Instant;

use crate::aws::wire::{Params, Refusal};

/// A bucket's size, and the tokens that it gains each second.
type Limit = (f64, f64);

#[derive(Default)]
pub(in crate::aws) struct Buckets {
    /// The tokens in each bucket when it was last used.
    levels: BTreeMap<String, (f64, Instant)>,
}

impl Buckets {
    pub(super) fn admit(&mut self, action: &str, params: &Value) -> Result<(), Refusal> {
        let narrowed = ["Filter", "MaxResults", "InstanceId", "GroupId"]
            .iter()
            .any(|key| !params[key].is_null());
        let requests = match action {
            "DescribeInstances" | "DescribeInstanceStatus" | "DescribeSecurityGroups"
                if !narrowed =>
            {
                (50.0, 10.0)
            }
            _ if action.starts_with("Describe") => (100.0, 20.0),
            "CreateTags" | "DeleteTags" => (100.0, 10.0),
            "StartInstances" => (5.0, 2.0),
            "TerminateInstances" => (100.0, 5.0),
            _ => (50.0, 5.0),
        };
        self.take(action, requests, 1)?;
        let instances = match action {
            "StartInstances" => (1000.0, 2.0),
            "TerminateInstances" | "StopInstances" => (1000.0, 20.0),
            _ => return Ok(()),
        };
        self.take(&format!("{action} instances"), instances, params["InstanceId"].items().len())
    }

    /// Fleets are taken to draw on RunInstances' bucket of instances, which AWS does not confirm.
    pub(super) fn admit_launch(&mut self) -> Result<(), Refusal> {
        self.take("RunInstances instances", (1000.0, 2.0), 1)
    }

    fn take(&mut self, bucket: &str, (size, rate): Limit, tokens: usize) -> Result<(), Refusal> {
        let now = Instant::now();
        let (level, since) = self.levels.entry(bucket.to_owned()).or_insert((size, now));
        (*level, *since) = (size.min(*level + rate * (now - *since).as_secs_f64()), now);
        if *level < tokens as f64 {
            return Err(Refusal::new("RequestLimitExceeded", "Request limit exceeded."));
        }
        *level -= tokens as f64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn fifty_fleets_pass_at_once_and_then_five_a_second() {
        let mut buckets = Buckets::default();
        let mut admitted =
            || (0..100).filter(|_| buckets.admit("CreateFleet", &Value::Null).is_ok()).count();
        assert_eq!(admitted(), 50);
        tokio::time::advance(std::time::Duration::from_secs(2)).await;
        assert_eq!(admitted(), 10);
    }
}
