//! DescribeInstances for one id, retried as the AWS SDK for Go does by default.

use std::time::Duration;

use anyhow::{Result, bail};
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_ec2::types::Instance;
use parking_lot::Mutex;

use crate::cloud::REGION;
use crate::kops::KOPS_KEY;

const ATTEMPTS: u32 = 3;
/// A client pays for each retry from this budget, and successes fill it again.
const RETRY_BUDGET: u32 = 500;
const RETRY_COST: u32 = 5;

pub(super) struct Lookups {
    ec2: aws_sdk_ec2::Client,
    budget: Mutex<u32>,
}

impl Lookups {
    pub fn new(endpoint: String) -> Self {
        let config = aws_sdk_ec2::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(endpoint)
            .region(Region::new(REGION))
            .credentials_provider(Credentials::new(KOPS_KEY, "dummy", None, None, "testbed"))
            .retry_config(RetryConfig::disabled());
        Self {
            ec2: aws_sdk_ec2::Client::from_conf(config.build()),
            budget: Mutex::new(RETRY_BUDGET),
        }
    }

    /// With a full budget of its own.
    pub fn afresh(&self) -> Self {
        Self {
            ec2: self.ec2.clone(),
            budget: Mutex::new(RETRY_BUDGET),
        }
    }

    pub async fn describe(&self, id: &str) -> Result<Instance> {
        let mut attempt = 1;
        let output = loop {
            let error = match self.ec2.describe_instances().instance_ids(id).send().await {
                Ok(output) => break output,
                Err(error) => error,
            };
            let status = error.raw_response().map(|response| response.status());
            let is_final = status.is_some_and(|status| !status.is_server_error());
            if is_final || attempt == ATTEMPTS || !self.pay_for_retry() {
                return Err(error.into());
            }
            let ceiling = Duration::from_secs(1 << attempt);
            tokio::time::sleep(ceiling.mul_f64(fastrand::f64())).await;
            attempt += 1;
        };
        self.refund(if attempt == 1 { 1 } else { RETRY_COST });
        if let [reservation] = output.reservations()
            && let [instance] = reservation.instances()
        {
            return Ok(instance.clone());
        }
        bail!("the answer for {id} does not hold exactly one instance")
    }

    fn pay_for_retry(&self) -> bool {
        let mut budget = self.budget.lock();
        let left = budget.checked_sub(RETRY_COST);
        *budget = left.unwrap_or(*budget);
        left.is_some()
    }

    fn refund(&self, amount: u32) {
        let mut budget = self.budget.lock();
        *budget = (*budget + amount).min(RETRY_BUDGET);
    }
}
