//! Backing off from someone who keeps undoing a write.

use std::time::Duration;

use tokio::time::Instant;

use super::Backoff;

/// So many restorations are made at once, as accidents deserve.
const FREE_RESTORATIONS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A fight is over when nothing had to be restored for this long.
const CALM: Duration = Duration::from_secs(120);

/// How often one object had to be restored of late.
#[derive(Clone, Debug)]
pub struct Fight {
    restorations: u32,
    last: Instant,
    pause: Duration,
    backoff: Backoff,
}

impl Default for Fight {
    fn default() -> Self {
        let backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        Self { restorations: 0, last: Instant::now(), pause: Duration::ZERO, backoff }
    }
}

impl Fight {
    /// Notes that the same content was written again.
    pub fn restored(&mut self) {
        if self.last.elapsed() > CALM {
            *self = Self::default();
        }
        self.restorations += 1;
        self.last = Instant::now();
        if self.is_on() {
            self.pause = self.backoff.pause();
        }
    }

    pub fn is_on(&self) -> bool {
        self.restorations >= FREE_RESTORATIONS && self.last.elapsed() <= CALM
    }

    /// When the next restoration may be made, if not now.
    pub fn paused_until(&self) -> Option<Instant> {
        Some(self.last + self.pause).filter(|until| *until > Instant::now())
    }
}
