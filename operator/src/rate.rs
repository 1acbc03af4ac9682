//! A `governor` token bucket on tokio's clock, which tests can pause.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

#[derive(Clone)]
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub struct TokenBucket {
    limiter: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>,
    clock: TokioClock,
    burst: NonZeroU32,
    /// A fair lock. Without it, a newcomer can take each token just before a waiter wakes.
    queue: tokio::sync::Mutex<()>,
}

impl TokenBucket {
    /// Starts full, and gains one token each `period`.
    pub fn new(period: Duration, burst: u32) -> Self {
        let burst = NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period.max(Duration::from_nanos(1)))
            .expect("the period is not zero")
            .allow_burst(burst);
        let clock = TokioClock(Instant::now());
        let limiter = RateLimiter::direct_with_clock(quota, clock.clone());
        Self {
            limiter,
            clock,
            burst,
            queue: tokio::sync::Mutex::new(()),
        }
    }

    /// Takes a token, or says how long it is until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        self.try_take_many(NonZeroU32::MIN)
    }

    /// Waits for `tokens`, which may be more than the bucket holds. Waiters are served in order.
    pub async fn take(&self, mut tokens: u32) {
        let _place = self.queue.lock().await;
        while let Some(wanted) = NonZeroU32::new(tokens) {
            let part = wanted.min(self.burst);
            match self.try_take_many(part) {
                Ok(()) => tokens -= part.get(),
                Err(wait) => tokio::time::sleep(wait).await,
            }
        }
    }

    pub fn drain(&self) {
        let mut tokens = self.burst.get();
        while let Some(part) = NonZeroU32::new(tokens) {
            let _ = self.try_take_many(part);
            tokens /= 2;
        }
    }

    fn try_take_many(&self, tokens: NonZeroU32) -> Result<(), Duration> {
        self.limiter
            .check_n(tokens)
            .expect("callers ask for at most the burst")
            .map_err(|refusal| refusal.wait_time_from(self.clock.now()))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_does_not_overtake_a_waiter_that_is_slow_to_wake() {
        let period = Duration::from_secs(1);
        let bucket = TokenBucket::new(period, 1);
        bucket.drain();
        let mut waiter = Box::pin(bucket.take(1));
        assert_eq!(waiter.as_mut().now_or_never(), None);
        tokio::time::advance(period * 2).await;
        assert_eq!(bucket.take(1).now_or_never(), None);
        assert_eq!(waiter.now_or_never(), Some(()));
    }
}
