//! Keeps generated objects in step, for as long as someone listens.
//!
//! Watches turn changes into causes: UpdateRequests, policies, clone sources and generated objects. Each has
//! a lane of its own, so that a long pass delays no new trigger. A sweep at start, and then hourly, finds
//! the kinds that hold generated objects and gives every policy a pass. A kind is watched before it is
//! written to, so no edit falls between the write and the watch.

mod backlog;
mod generated;
mod jobs;
mod lane;
mod overlap;
mod passes;
mod requests;
mod sources;
mod troubles;

use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use self::backlog::Backlog;
use self::generated::GeneratedWatches;
use self::lane::Lane;
use self::overlap::Overlaps;
use self::troubles::Troubles;
use super::policies::Snapshot;
use super::{Generator, Policies, Settings};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::generate::{Cause, Policy};

struct Follower {
    generator: Generator,
    adopt: bool,
    policies: watch::Receiver<Snapshot>,
    requests: Lane<String, ()>,
    /// By policy; each offer is the policy as it was before its change.
    passes: Lane<ObjectRef, Option<Arc<Policy>>>,
    /// By source.
    sources: Lane<ObjectRef, Arc<Cause>>,
    /// By generated object.
    repairs: Lane<ObjectRef, Arc<Cause>>,
    generated: GeneratedWatches,
    overlaps: Overlaps,
    backlog: Backlog,
    troubles: Troubles,
    stop: CancellationToken,
}

impl Generator {
    /// Processes UpdateRequests and repairs drift until the stream is dropped. Each item is all that is
    /// wrong at that moment.
    pub fn follow(&self, adopt: bool) -> BoxStream<'static, Vec<Diagnostic>> {
        let follower = Arc::new(Follower {
            generator: self.clone(),
            adopt,
            policies: self.policy_watch().subscribe(),
            requests: Lane::new(16),
            passes: Lane::new(4),
            sources: Lane::new(4),
            repairs: Lane::new(8),
            generated: GeneratedWatches::default(),
            overlaps: Overlaps::default(),
            backlog: Backlog::default(),
            troubles: Troubles::default(),
            stop: CancellationToken::new(),
        });
        follower.spawn(follower.clone().follow_requests());
        follower.spawn(follower.clone().follow_policies());
        follower.spawn(follower.clone().drain_backlog());
        let running = follower.stop.clone().drop_guard();
        let troubles = WatchStream::new(follower.troubles.0.subscribe());
        troubles
            .map(move |troubles| {
                let _until_dropped = &running;
                troubles.into_values().collect()
            })
            .boxed()
    }
}

impl Follower {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    fn settings(&self) -> &Settings {
        &self.generator.0.settings
    }

    /// Waits until they have been listed. The planner asks the cluster about a policy that is not among them.
    async fn policies(&self) -> Policies {
        let mut snapshots = self.policies.clone();
        let listed = snapshots.wait_for(|snapshot| snapshot.policies.is_some()).await;
        listed.ok().and_then(|snapshot| snapshot.policies.clone()).unwrap_or_default()
    }
}
