//! CompleteLifecycleAction: the only AWS API call that nodeup can make.

mod client;
mod route;
mod trust;

use std::time::Duration;

use anyhow::{Result, bail};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use muster_crds::node_config::LifecycleHook;
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::client::client;
use super::pool::{TargetState, Transition};
use crate::instance::facts::Facts;
use crate::instance::imds::{Imds, ImdsUrls};
use crate::retry::Delays;
use crate::text::printable;

/// The whole account shares one Auto Scaling quota, and a scale-up boots its instances together.
const START_SPREAD: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// "No action is pending" may mean "not yet", and a new role takes moments to work. Some fifteen
/// seconds cover both, and bound what each reboot in service costs.
const MAX_REFUSALS: u32 = 6;
const TRANSIENT_CODES: &[&str] = &[
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "ResourceContention",
    "RequestExpired",
    "ExpiredToken",
];

pub enum HookOutcome {
    Completed,
    NothingPending,
    /// The instance has since set out on another transition.
    Overtaken,
}

pub async fn complete(
    hook: &LifecycleHook,
    transition: Transition,
    facts: &Facts,
    imds_endpoint: &str,
) -> Result<HookOutcome> {
    let deadline = Instant::now() + Duration::from_secs(hook.retry_seconds.into());
    let request = (client(facts, imds_endpoint)
        .await?
        .complete_lifecycle_action())
    .auto_scaling_group_name(&hook.auto_scaling_group)
    .lifecycle_hook_name(&hook.name)
    .instance_id(facts.instance_id.as_str())
    .lifecycle_action_result("CONTINUE");
    let mut delays = Delays::new(FIRST_DELAY, LONGEST_DELAY);
    let mut refusals = 0;
    let mut has_warned = false;
    sleep(START_SPREAD.mul_f64(fastrand::f64())).await;
    let mut imds = Imds::new(ImdsUrls::only(imds_endpoint)?, Duration::ZERO);
    loop {
        // The call names no transition, so a late try for one would complete the next too early.
        let target = TargetState::read(&mut imds).await;
        if target.is_ok_and(|now| now.0.is_some() && now.transition() != Some(transition)) {
            return Ok(HookOutcome::Overtaken);
        }
        let Err(error) = request.clone().send().await else {
            return Ok(HookOutcome::Completed);
        };
        let code = error.code().unwrap_or_default().to_owned();
        let is_refusal = matches!(&error, SdkError::ServiceError(answer)
            if answer.raw().status().is_client_error() && answer.raw().status().as_u16() != 429)
            && !TRANSIENT_CODES.contains(&code.as_str());
        refusals += u32::from(is_refusal);
        let cause = printable(&match error.message() {
            Some(message) => format!("{code}: {message}"),
            None => format!("{:#}", anyhow::Error::new(error)),
        });
        if !std::mem::replace(&mut has_warned, true) {
            warn!("Auto Scaling did not complete the hook, retrying: {cause}");
        }
        let delay = delays.next();
        if refusals < MAX_REFUSALS && Instant::now() + delay < deadline {
            sleep(delay).await;
            continue;
        }
        match code.as_str() {
            "ValidationError" => return Ok(HookOutcome::NothingPending),
            "AccessDenied" => bail!("{cause}; allow autoscaling:CompleteLifecycleAction"),
            _ => bail!(cause),
        }
    }
}
