//! What policies read from the outside while they are evaluated.

use std::net::{IpAddr, ToSocketAddrs};

use jiff::Timestamp;

use crate::expr::{Error, World};
use crate::glob;

/// The real clock, a cryptographic generator that the system seeds, and lookups of allowed hosts.
#[derive(Clone, Debug, Default)]
pub struct SystemWorld {
    allowed_hosts: Vec<String>,
}

impl SystemWorld {
    pub fn allowing(hosts: &[String]) -> Self {
        Self { allowed_hosts: hosts.to_vec() }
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
        if !self.allowed_hosts.iter().any(|allowed| glob::matches(allowed, host)) {
            return Err(Error::load("looking up this host's name needs --allow-host on the server", false));
        }
        let addresses = (host, 0).to_socket_addrs();
        let addresses = addresses.map_err(|error| Error::load(error.to_string(), true))?;
        Ok(addresses.map(|address| address.ip()).collect())
    }
}
