//! The real clock, randomness and name lookups.

use std::net::{IpAddr, ToSocketAddrs};

use jiff::Timestamp;

use super::hosts::AllowedHosts;
use crate::expr::{Error, World};

/// Its generator is cryptographic and seeded by the system. By default it looks up no name.
#[derive(Clone, Debug, Default)]
pub struct SystemWorld {
    hosts: AllowedHosts,
}

impl SystemWorld {
    pub fn allowing(hosts: &[String]) -> Self {
        Self { hosts: AllowedHosts::new(hosts) }
    }
}

impl World for SystemWorld {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn lookup_host(&self, host: &str) -> Result<Vec<IpAddr>, Error> {
        if !self.hosts.allow(host, None) {
            return Err(Error::load("looking up this host's name needs --allow-host on the server", false));
        }
        let addresses = (host, 0).to_socket_addrs();
        let addresses = addresses.map_err(|error| Error::load(error.to_string(), true))?;
        Ok(addresses.map(|address| address.ip()).collect())
    }
}
