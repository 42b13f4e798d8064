//! All that an expression can learn beyond its variables: the time, chance and host names.

use std::net::IpAddr;

use jiff::Timestamp;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Error;

pub trait World: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Uniform bits. Policies make passwords of them, so outside tests they must be unpredictable.
    fn random(&self) -> u64;

    fn lookup_host(&self, host: &str) -> Result<Vec<IpAddr>, Error>;
}

/// A world with a stopped clock, seeded randomness and no network, for repeatable results.
pub struct FixedWorld {
    now: Timestamp,
    random: Mutex<StdRng>,
}

impl FixedWorld {
    pub fn new(now: Timestamp, seed: u64) -> Self {
        Self { now, random: Mutex::new(StdRng::seed_from_u64(seed)) }
    }
}

impl Default for FixedWorld {
    /// Noon UTC on 1 January 2025.
    fn default() -> Self {
        Self::new(Timestamp::constant(1_735_732_800, 0), 0)
    }
}

impl World for FixedWorld {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    fn lookup_host(&self, _: &str) -> Result<Vec<IpAddr>, Error> {
        Err(Error::load("host names cannot be looked up here", false))
    }
}
