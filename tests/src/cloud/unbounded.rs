//! Answers that are well-formed, and too long.

use std::convert::Infallible;
use std::iter::{once, repeat_n};

use axum::body::Body;
use bytes::Bytes;

use super::Shared;

const PADDING_BYTES: usize = 512 << 20;
static SPACES: [u8; 1 << 16] = [b' '; 1 << 16];

/// `xml` with white space before its last tag, made as the caller takes it.
pub(super) fn oversized(mut xml: String, shared: Shared) -> Body {
    let end = xml.split_off(xml.rfind("</").unwrap_or_default());
    let padding = repeat_n(Bytes::from_static(&SPACES), PADDING_BYTES / SPACES.len());
    let mut sent = 0;
    let chunks = once(xml.into()).chain(padding).chain(once(end.into()));
    Body::from_stream(futures::stream::iter(chunks.map(move |chunk: Bytes| {
        sent += chunk.len();
        let mut world = shared.lock();
        world.most_bytes_taken = world.most_bytes_taken.max(sent);
        Ok::<_, Infallible>(chunk)
    })))
}

/// Gives what would be the last page the token of an empty one.
pub(super) fn endless(mut xml: String, page: u64) -> String {
    let (tag, end) = match xml.find("</DescribeAutoScalingGroupsResult>") {
        Some(end) => ("NextToken", end),
        None => ("nextToken", xml.rfind("</").unwrap_or_default()),
    };
    if !xml.contains(&format!("<{tag}>")) {
        let token = super::paging::past_the_end(page + 1);
        xml.insert_str(end, &format!("<{tag}>{token}</{tag}>"));
    }
    xml
}
