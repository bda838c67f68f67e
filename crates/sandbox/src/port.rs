//! Loopback ports that no other sandbox can take.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ports that the kernel hands to outgoing connections.
const PORTS: Range<u16> = 20000..30000;

/// A TCP port, reserved until dropped, whether or not anything listens on it.
///
/// The reservation is the UDP port of the same number: the kernel gives that to one owner at a time, and takes it
/// back when the owner dies.
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        // A random start keeps the stray clients of a finished sandbox away from a new one.
        let start = rand::random_range(PORTS);
        (start..PORTS.end).chain(PORTS.start..start).find_map(Self::claim).context("no free loopback port")
    }

    fn claim(port: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let claim = UdpSocket::bind(address).ok()?;
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(address).ok()?;
        Some(Self { address, _claim: claim })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reserved_port_can_be_listened_on_but_not_reserved_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.address().port()).is_none());
        TcpListener::bind(port.address()).unwrap();
    }

    #[test]
    fn a_port_that_someone_listens_on_is_passed_over() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_none());
    }
}
