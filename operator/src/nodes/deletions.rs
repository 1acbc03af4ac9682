//! The cap on deleting Nodes whose instance is merely absent. If our evidence is wrong in a way
//! that nobody foresaw, this bounds the damage.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// So that a small cluster can lose more than a tenth.
const ALWAYS_ALLOWED: usize = 10;

pub struct DeletionBudget {
    window: Duration,
    raised_to: usize,
    /// By UID, so that trying a deletion again costs nothing more.
    spent: HashMap<String, Instant>,
}

impl DeletionBudget {
    pub fn new(window: Duration, raised_to: Option<usize>) -> Self {
        Self {
            window,
            raised_to: raised_to.unwrap_or(0),
            spent: HashMap::new(),
        }
    }

    /// Allows one deletion, or says when to ask again.
    pub fn try_spend(&mut self, uid: &str, fleet_size: usize, now: Instant) -> Result<(), Instant> {
        self.spent.retain(|_, at| *at + self.window > now);
        let limit = (fleet_size / 10).max(ALWAYS_ALLOWED).max(self.raised_to);
        if self.spent.len() >= limit && !self.spent.contains_key(uid) {
            return Err(self
                .spent
                .values()
                .min()
                .map_or(now, |oldest| *oldest + self.window));
        }
        self.spent.insert(uid.to_owned(), now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_or_ten_go_in_one_window_unless_raised() {
        let (window, now) = (Duration::from_secs(300), Instant::now());
        for (fleet, raised_to, allowed) in [
            (30, None, 10),
            (500, None, 50),
            (500, Some(1), 50),
            (500, Some(80), 80),
        ] {
            let mut budget = DeletionBudget::new(window, raised_to);
            let spent =
                (0..100).filter(|uid| budget.try_spend(&uid.to_string(), fleet, now).is_ok());
            assert_eq!(spent.count(), allowed);
            assert_eq!(budget.try_spend("0", fleet, now), Ok(()));
            assert_eq!(budget.try_spend("99", fleet, now), Err(now + window));
            assert_eq!(budget.try_spend("99", fleet, now + window), Ok(()));
        }
    }
}
