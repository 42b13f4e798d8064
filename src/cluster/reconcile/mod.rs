//! Keeps a cluster's webhook configurations and policy statuses in step with its policies.
//!
//! ```text
//! watches -> changes -> compile -> store the configurations -> decide readiness -> statuses, report
//! ```
//!
//! One task takes in events and, shortly after the first of a burst, makes a pass. A pass goes beyond
//! reporting trouble only when every list is whole and every watch works. It keeps nothing that the
//! cluster does not hold, so a successor starts from a list and finds nothing to write.

mod compilation;
mod configuration;
mod ledger;
mod policies;
mod report;
mod status;
mod statuses;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::compilation::{Goal, Input};
use self::configuration::{Configuration, Standing};
use self::ledger::Ledger;
use self::policies::Policies;
use self::report::Outbox;
pub use self::report::Report;
use self::statuses::Statuses;
use super::{Backoff, Catalogs, Cluster};
use crate::catalog::Catalog;
use crate::compile::{Options, OptionsError, PolicySet, Stage};
use crate::diagnostic::Diagnostic;

/// Events within this time of the first share a pass.
const GATHER: Duration = Duration::from_millis(20);
/// Each write makes every API server rebuild its webhooks.
const BETWEEN_WRITES: Duration = Duration::from_millis(100);
/// Troubles that no event announces are noticed this soon.
const IDLE_PASS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    All,
    /// The configurations are someone else's job, so a policy is ready if it compiles.
    Status,
    None,
}

pub struct Settings {
    pub cluster: Cluster,
    pub catalogs: Catalogs,
    pub options: Options,
    pub writes: Writes,
    /// The standing troubles of work that runs beside this, to be reported along with its own.
    pub companion: BoxStream<'static, Vec<Diagnostic>>,
}

/// Reconciles until the stream is dropped. Only a panic ends it.
pub fn reconcile(settings: Settings) -> Result<BoxStream<'static, Report>, OptionsError> {
    let Settings { cluster, catalogs, options, writes, mut companion } = settings;
    // Only the options are put to use until a pass has set the cluster's own catalog.
    let set = PolicySet::new(options, catalogs.current().unwrap_or_else(|_| Catalog::embedded()))?;
    let watch = |stage: Stage| {
        Configuration::watch(cluster.clone(), stage.kind(), &set.options().configuration_name(stage))
    };
    let reconciler = Reconciler {
        catalogs,
        writes,
        configurations: Stage::BOTH.map(watch),
        set: Arc::new(Mutex::new(set)),
        policies: Policies::new(cluster.clone()),
        statuses: Statuses::new(cluster),
        ledger: Ledger::default(),
        outbox: Outbox::default(),
        goal: None,
        fingerprint: None,
        has_reported_all: false,
        check_failure: None,
        check_backoff: Backoff::default(),
        companion_troubles: Arc::default(),
        due: Instant::now(),
        earliest: Instant::now(),
    };
    let troubles = Arc::clone(&reconciler.companion_troubles);
    let (sender, receiver) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let accompany = async {
            while let Some(current) = companion.next().await {
                *troubles.lock() = current;
            }
        };
        tokio::select! { () = reconciler.run(sender) => {}, () = accompany => {} }
    }));
    let reports = stream::unfold((receiver, task), |(mut receiver, task)| async {
        Some((receiver.recv().await?, (receiver, task)))
    });
    Ok(reports.boxed())
}

struct Reconciler {
    catalogs: Catalogs,
    writes: Writes,
    /// Locked only by the thread that compiles.
    set: Arc<Mutex<PolicySet>>,
    policies: Policies,
    /// By [`Stage`].
    configurations: [Configuration; 2],
    ledger: Ledger,
    statuses: Statuses,
    outbox: Outbox,
    goal: Option<Goal>,
    /// Of the catalog that `goal` was compiled with.
    fingerprint: Option<u64>,
    has_reported_all: bool,
    /// Why the check before replacing someone else's write could not be made.
    check_failure: Option<String>,
    check_backoff: Backoff,
    companion_troubles: Arc<Mutex<Vec<Diagnostic>>>,
    /// The next pass is made when both have come.
    due: Instant,
    earliest: Instant,
}

impl Reconciler {
    async fn run(mut self, reports: mpsc::Sender<Report>) {
        let mut catalog_changes = self.catalogs.subscribe();
        loop {
            let is_complete = self.is_complete();
            let [validating, mutating] = &mut self.configurations;
            tokio::select! {
                () = self.policies.receive() => self.gather(),
                () = validating.receive() => self.gather(),
                () = mutating.receive() => self.gather(),
                Ok(()) = catalog_changes.changed() => self.gather(),
                () = self.statuses.advance(is_complete) => {}
                Ok(room) = reports.reserve(), if self.outbox.has_news() => room.send(self.outbox.take()),
                () = sleep_until(self.due.max(self.earliest)) => {
                    self.due = Instant::now() + IDLE_PASS;
                    self.pass().await;
                    self.outbox.set_diagnostics(self.diagnostics());
                }
            }
        }
    }

    fn gather(&mut self) {
        self.due = self.due.min(Instant::now() + GATHER);
    }

    fn is_complete(&self) -> bool {
        // Whoever leaves the configurations alone can do without the right to read them.
        let is_settled =
            |it: &Configuration| it.is_known() || (self.writes != Writes::All && it.is_unreadable());
        self.policies.is_complete() && self.configurations.iter().all(is_settled)
    }

    async fn pass(&mut self) {
        let Ok(catalog) = self.catalogs.current() else { return };
        self.policies.follow(&catalog);
        if !self.is_complete() {
            return;
        }
        let goal = self.compile(catalog).await;
        let standings = match self.writes {
            Writes::All => self.store(&goal).await,
            Writes::Status | Writes::None => [Standing::Stored, Standing::Stored],
        };
        // The first report with a digest lists every policy.
        self.has_reported_all |= !standings.contains(&Standing::Pending);
        if self.has_reported_all {
            self.outbox.set_digest(&goal.digest);
            for decision in self.ledger.decide(&standings) {
                if self.writes != Writes::None {
                    self.statuses.set(&decision.policy, decision.verdict);
                }
                decision.status.into_iter().for_each(|status| self.outbox.change(status));
            }
        }
        self.goal = Some(goal);
    }

    async fn compile(&mut self, catalog: Arc<Catalog>) -> Goal {
        let changes = self.policies.take_changes();
        let live_changed = self.configurations.each_mut().map(Configuration::take_change).contains(&true);
        let catalog_changed = self.fingerprint.replace(catalog.fingerprint()) != Some(catalog.fingerprint());
        let before = match self.goal.take() {
            Some(goal) if changes.is_empty() && !live_changed && !catalog_changed => return goal,
            before => before,
        };
        for (policy, stored) in &changes {
            match stored {
                Some(stored) => self.ledger.upsert(policy.clone(), Arc::clone(stored)),
                None => {
                    self.ledger.remove(policy);
                    self.statuses.remove(policy);
                    self.outbox.remove(policy.clone());
                }
            }
        }
        let live = live_changed.then(|| {
            self.configurations.iter().filter_map(Configuration::last_seen).map(str::to_owned).collect()
        });
        let input = Input { catalog, changes, live };
        let set = Arc::clone(&self.set);
        let compiling =
            tokio::task::spawn_blocking(move || compilation::compile(&mut set.lock(), input, before));
        let (mut goal, statuses) = compiling.await.expect("compiling does not panic");
        statuses.into_iter().for_each(|status| self.ledger.compiled(status));
        for (desired, configuration) in goal.desired.iter_mut().zip(&self.configurations) {
            desired.up_to_date &= configuration.exists();
        }
        goal
    }

    async fn store(&mut self, goal: &Goal) -> [Standing; 2] {
        let [validating, mutating] = &mut self.configurations;
        let standings = tokio::join!(
            validating.bring_in_step(&goal.desired[0]),
            mutating.bring_in_step(&goal.desired[1])
        );
        let mut needs_vouching = false;
        for (configuration, desired) in
            self.configurations.iter().zip(&goal.desired).filter(|(_, it)| !it.up_to_date)
        {
            if configuration.has_changed() {
                // The next pass checks what the server made of the write.
                self.earliest = Instant::now() + BETWEEN_WRITES;
                self.due = self.due.min(self.earliest);
            }
            self.due = configuration.next_write(desired).map_or(self.due, |next| next.min(self.due));
            needs_vouching |= configuration.needs_vouching(desired);
        }
        if needs_vouching {
            self.catch_up().await;
        } else {
            self.check_failure = None;
        }
        standings.into()
    }

    /// Learns all that whoever wrote the configurations last can have known.
    async fn catch_up(&mut self) {
        let (discovery, policies) = tokio::join!(self.catalogs.refresh(), self.policies.catch_up());
        self.check_failure =
            discovery.err().map(|it| it.to_string()).or(policies.err().map(|it| it.to_string()));
        self.due = Instant::now();
        if self.check_failure.is_some() {
            self.due += self.check_backoff.pause();
        } else {
            self.check_backoff.reset();
            self.configurations.iter_mut().for_each(Configuration::vouch);
        }
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        let unavailable =
            self.catalogs.failure().map(|failure| failure.to_string()).or(self.check_failure.clone());
        let mut all =
            Vec::from_iter(unavailable.map(|cause| Diagnostic::error("cluster-unavailable", cause)));
        all.extend(self.policies.diagnostics());
        for (stage, configuration) in self.configurations.iter().enumerate() {
            if self.writes == Writes::All {
                all.extend(configuration.diagnostics());
            } else if configuration.is_known()
                && self.goal.as_ref().is_some_and(|it| !it.desired[stage].up_to_date)
            {
                let message = "it is not what the policies call for, and this stream leaves it alone";
                all.push(
                    Diagnostic::info("configuration-differs", message)
                        .about(configuration.reference().clone()),
                );
            }
        }
        all.extend(self.statuses.diagnostics());
        // Held back until then, so that in a healthy cluster the first report is the whole one.
        if self.has_reported_all {
            all.extend(self.goal.iter().flat_map(|goal| goal.diagnostics.iter().cloned()));
            if !self.policies.has_kinds() {
                let message =
                    "the cluster serves no policy kind; install Kyverno's CustomResourceDefinitions";
                all.push(Diagnostic::warning("no-policy-kinds", message));
            }
        }
        all.extend(self.companion_troubles.lock().iter().cloned());
        all
    }
}
