//! Loopback ports that stay ours while a program starts, stops and starts again.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ports that kernels hand out by themselves, and above those that Kubernetes uses.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A TCP port on which nothing listens yet, and that no other test bed will pick.
pub struct Port {
    number: u16,
    /// The UDP port of the same number serves as a lock between processes.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        (0..1000)
            .find_map(|_| {
                let number = fastrand::u16(CANDIDATES);
                let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                Some(Self { number, _lock })
            })
            .context("found no free port on 127.0.0.1; is the loopback interface up?")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}
