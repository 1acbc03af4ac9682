//! Listings in no fixed order, cut into pages.
//!
//! Each listing sorts by a hash with a seed of its own. A token holds the seed and the last hash, so
//! an item that exists throughout is listed exactly once, whatever else comes and goes.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Settings;
use super::wire::Refusal;

pub(super) struct Page<T> {
    pub items: Vec<T>,
    pub next_token: Option<String>,
}

/// `limit` is the caller's page size. Without one, everything comes in one page.
pub(super) fn page<'a, T>(
    items: impl IntoIterator<Item = (&'a str, T)>,
    limit: Option<usize>,
    token: Option<&str>,
    settings: &Settings,
) -> Result<Page<T>, Refusal> {
    let [seed, number, after] = match token {
        Some(token) => parse(token)
            .ok_or_else(|| Refusal::new(400, "InvalidNextToken", "The token is invalid."))?,
        None if settings.shuffle => [fastrand::u64(..), 0, 0],
        None => [0; 3],
    };
    let ranked = items.into_iter().map(|(key, item)| (rank(seed, key), item));
    let mut rest: Vec<_> = ranked.filter(|(rank, _)| *rank > after).collect();
    rest.sort_by_key(|(rank, _)| *rank);

    let size = match limit {
        None => usize::MAX,
        Some(_) if settings.empty_pages && number % 2 == 0 => 0,
        Some(limit) => limit.min(settings.page_size.unwrap_or(limit).max(1)),
    };
    let more = rest.len() > size || size == 0;
    rest.truncate(size);
    let last = rest.last().map_or(after, |(rank, _)| *rank);
    Ok(Page {
        items: rest.into_iter().map(|(_, item)| item).collect(),
        next_token: more.then(|| format!("{seed}/{}/{last}", number + 1)),
    })
}

/// An item's place in the listings with that seed. Without shuffling the seed is 0.
pub(super) fn rank(seed: u64, key: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, key).hash(&mut hasher);
    hasher.finish()
}

/// The token of a page with that number and no items.
pub(super) fn past_the_end(number: u64) -> String {
    format!("0/{number}/{}", u64::MAX)
}

/// Which page the token asks for. The first is 0.
pub(super) fn number(token: Option<&str>) -> u64 {
    token.and_then(parse).map_or(0, |[_, number, _]| number)
}

fn parse(token: &str) -> Option<[u64; 3]> {
    let numbers: Option<Vec<u64>> = token.split('/').map(|part| part.parse().ok()).collect();
    numbers?.try_into().ok()
}
