//! What the gateway serves: one instance's part of an answer, in EC2's own bytes.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

/// What can be asked about an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Instance,
    /// The network interfaces that are attached to it.
    Interfaces,
}

impl Subject {
    pub const ALL: [Self; 2] = [Self::Instance, Self::Interfaces];

    pub fn action(self) -> &'static str {
        match self {
            Self::Instance => "DescribeInstances",
            Self::Interfaces => "DescribeNetworkInterfaces",
        }
    }
}

/// The `<item>`s of the answer's list that concern the instance.
#[derive(Debug)]
pub struct Excerpt {
    /// A record takes 5 to 15 kB and shrinks to a quarter, and there may be one for each Node.
    deflated: Box<[u8]>,
    pub has_ipv6_prefix: bool,
}

impl Excerpt {
    pub fn new(parts: &[&[u8]], has_ipv6_prefix: bool) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let written = parts.iter().try_for_each(|part| encoder.write_all(part));
        let deflated = written.and_then(|()| encoder.finish());
        Self {
            deflated: deflated.expect("a Vec takes any bytes").into(),
            has_ipv6_prefix,
        }
    }

    pub fn append_to(&self, xml: &mut Vec<u8>) {
        let inflated = DeflateDecoder::new(&*self.deflated).read_to_end(xml);
        inflated.expect("we deflated it ourselves");
    }
}
