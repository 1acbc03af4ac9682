//! Following the instance's target lifecycle state, to know whether a warm pool holds it.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use crate::instance::facts;
use crate::instance::imds::Imds;

const ITEM: &str = "autoscaling/target-lifecycle-state";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Where Auto Scaling is taking the instance. `None` if IMDS has no such item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetState(pub Option<String>);

impl TargetState {
    /// Gives up at the client's deadline.
    pub async fn read(imds: &mut Imds) -> Result<Self> {
        facts::optional(imds, ITEM, parse_state).await.map(Self)
    }

    pub fn is_warmed(&self) -> bool {
        self.0.as_ref().is_some_and(|s| s.starts_with("Warmed:"))
    }

    pub fn holds(&self, expect_pool: bool) -> bool {
        self.is_warmed() || (expect_pool && self.0.is_none())
    }

    /// The transition that a launch hook may be holding up.
    pub fn transition(&self) -> Option<Transition> {
        match self.0.as_deref() {
            // A hook implies a group, so no state can only mean that IMDS is behind.
            None | Some("InService") => Some(Transition::IntoService),
            Some("Warmed:Terminated") => None,
            Some(_) => self.is_warmed().then_some(Transition::IntoPool),
        }
    }
}

impl fmt::Display for TargetState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(state) => write!(formatter, "the target lifecycle state is {state}"),
            None => formatter.write_str("IMDS has no target lifecycle state"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    IntoPool,
    IntoService,
}

/// AWS adds states, so any word will do.
fn parse_state(text: &str) -> Option<String> {
    let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == ':');
    (is_word && (1..=64).contains(&text.len())).then(|| text.to_owned())
}

/// The first state to act on. If a pool is expected, there is no giving up on one.
pub async fn first_target(imds: &mut Imds, expect_pool: bool) -> Result<TargetState> {
    if expect_pool {
        return Ok(poll_until(imds, |target| target.0.is_some()).await);
    }
    TargetState::read(imds).await
}

pub async fn wait_in_service(imds: &mut Imds, expect_pool: bool) -> Result<()> {
    if first_target(imds, expect_pool).await?.is_warmed() {
        until_released(imds).await;
    }
    Ok(())
}

/// An instance that was seen in a pool is in a group, so a 404 does not release it.
pub async fn until_released(imds: &mut Imds) -> TargetState {
    poll_until(imds, |target| !target.holds(true)).await
}

pub async fn until_warmed(imds: &mut Imds) -> TargetState {
    poll_until(imds, TargetState::is_warmed).await
}

/// Outlasts any failure of IMDS, and logs only changes: a pool may hold an instance for weeks.
async fn poll_until(imds: &mut Imds, is_wanted: fn(&TargetState) -> bool) -> TargetState {
    let mut ticks = interval(POLL_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_seen = None;
    loop {
        ticks.tick().await;
        imds.renew_deadline();
        let answer = poll(imds).await;
        let seen = Some(answer.as_ref().ok().cloned());
        match answer {
            Ok(target) if is_wanted(&target) => {
                imds.renew_deadline();
                return target;
            }
            _ if seen == last_seen => {}
            Ok(target) => info!("{target}; waiting for that to change"),
            Err(error) => warn!("cannot read the target lifecycle state, still trying: {error:#}"),
        }
        last_seen = seen;
    }
}

async fn poll(imds: &mut Imds) -> Result<TargetState> {
    let body = imds.once(&format!("meta-data/{ITEM}")).await?;
    let state = body.map(|body| facts::checked(ITEM, &body, parse_state));
    state.transpose().map(TargetState)
}

#[cfg(test)]
mod tests {
    use super::Transition::*;
    use super::*;

    #[test]
    fn only_a_pool_holds_and_only_a_launch_has_a_hook() {
        for (state, holds, transition) in [
            ("InService", false, Some(IntoService)),
            ("Warmed:Stopped", true, Some(IntoPool)),
            ("Warmed:Running", true, Some(IntoPool)),
            ("Warmed:Hibernated", true, Some(IntoPool)),
            ("Warmed:Terminated", true, None),
            ("Standby", false, None),
            ("Detached", false, None),
            ("Terminated", false, None),
            ("SomethingNew", false, None),
        ] {
            let target = TargetState(parse_state(state));
            assert_eq!(
                (target.holds(true), target.transition()),
                (holds, transition)
            );
        }
        assert!(TargetState(None).holds(true) && !TargetState(None).holds(false));
    }
}
