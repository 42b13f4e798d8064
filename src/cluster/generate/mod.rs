//! Carries plans out on a cluster, and keeps generated objects in step.
//!
//! ```text
//! webhook -> enqueue -> UpdateRequest -+
//! watches of policies, sources and     +-> cause -> plan -> write -> records
//! generated objects -------------------+
//! ```
//!
//! The planner decides everything; this folder gives it causes and live reads, and writes. All that is kept
//! in memory can be lost: the cluster is the queue, and labels say who owns what.

mod follow;
mod ledger;
mod policies;
mod recorder;
mod records;
mod requests;
mod run;
mod summary;
mod write;

use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::OnceCell;

use self::policies::PolicyWatch;
use self::recorder::Recorder;
pub use self::records::Records;
use self::run::Run;
use self::summary::Summary;
pub use self::write::CONCURRENT_WRITES;
use self::write::Writer;
use super::reads::lookup::Lookup;
use super::{Catalogs, Cluster, Target, Unavailable};
use crate::admission::Request;
use crate::diagnostic::ObjectRef;
use crate::generate::{Cause, Plan, Policy, ReadError};

type Policies = Arc<[Arc<Policy>]>;

pub struct Settings {
    pub cluster: Cluster,
    pub catalogs: Catalogs,
    /// Where UpdateRequests are stored.
    pub namespace: Arc<str>,
    /// The hosts that policies may call.
    pub allowed_hosts: Arc<[String]>,
    pub reports: bool,
}

/// Why a call has no plan. A fault in one rule is part of the plan instead.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    PageToken(String),
    #[error("planning panicked")]
    Panicked,
}

impl From<Unavailable> for Error {
    fn from(error: Unavailable) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<super::Error> for Error {
    fn from(error: super::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Generates on one cluster. Clones share the bound on writes, and know each other's.
#[derive(Clone)]
pub struct Generator(Arc<Shared>);

struct Shared {
    settings: Settings,
    writer: Writer,
    recorder: Recorder,
    policy_watch: OnceLock<PolicyWatch>,
    own_user: OnceCell<String>,
}

impl Generator {
    /// Starts nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            writer: Writer::default(),
            recorder: Recorder::new(settings.reports),
            policy_watch: OnceLock::new(),
            own_user: OnceCell::new(),
            settings,
        }))
    }

    /// The cluster's policies that generate, as they are now.
    pub async fn policies(&self) -> Result<Vec<Arc<Policy>>, Error> {
        policies::list(&self.lookup()?).await
    }

    /// One page of the plan. Without `policies`, the cluster's are used.
    pub async fn plan(
        &self,
        policies: Option<Vec<Arc<Policy>>>,
        cause: Cause,
        adopt: bool,
        page_token: String,
    ) -> Result<Plan, Error> {
        let run = Run::reading(self, self.given_or_listed(policies).await?, cause, adopt)?;
        let page = run.planning(move |planner, cause| planner.page(cause, &page_token)).await?;
        page.map_err(|error| Error::PageToken(error.to_string()))
    }

    /// Processes `cause` to the end, and records it. The plan is cut to fit one response.
    pub async fn apply(
        &self,
        policies: Option<Vec<Arc<Policy>>>,
        cause: Cause,
        adopt: bool,
    ) -> Result<Plan, Error> {
        let policies = self.given_or_listed(policies).await?;
        let run = Run::writing(self, policies.clone(), cause, adopt).await?;
        let (mut batches, mut summary) = (run.batches(), Summary::default());
        while let Some(steps) = batches.try_next().await? {
            let steps = run.carry_out(steps).await?;
            self.0.recorder.record(&run.lookup, records::of_steps(&steps, &policies, Timestamp::now())).await;
            summary.extend(steps);
        }
        let plan = summary.into_plan();
        if let Cause::UpdateRequest(request) = &*run.cause {
            requests::record_status(&self.0.settings, &request.stored, records::status(&plan, true)).await;
        }
        Ok(plan)
    }

    /// Stores an UpdateRequest for each policy that the admission concerns, and names those policies.
    pub async fn enqueue(
        &self,
        policies: Option<Vec<Arc<Policy>>>,
        request: Request,
    ) -> Result<Vec<ObjectRef>, Error> {
        // An admission waits for this, so the cluster's policies come from a watch once that works.
        let policies = match policies.is_none().then(|| self.policy_watch().current()).flatten() {
            Some(watched) => watched,
            None => self.given_or_listed(policies).await?,
        };
        self.learn_own_user().await;
        let run = Run::reading(self, policies.clone(), Cause::Admission(request.into()), false)?;
        let wanted = run.planning(|planner, cause| match cause {
            Cause::Admission(request) => planner.update_requests(request),
            _ => Vec::new(),
        });
        let wanted = wanted.await?;
        try_join_all(wanted.iter().map(|request| requests::store(&self.0.settings, request))).await?;
        let concerned = wanted
            .iter()
            .filter_map(|request| policies.iter().find(|policy| policies::is_of(request, policy)));
        Ok(concerned.map(|policy| policy.reference.clone()).collect())
    }

    async fn given_or_listed(&self, given: Option<Vec<Arc<Policy>>>) -> Result<Policies, Error> {
        Ok(match given {
            Some(given) => given.into(),
            None => self.policies().await?.into(),
        })
    }

    fn lookup(&self) -> Result<Lookup, Error> {
        Ok(Lookup { cluster: self.0.settings.cluster.clone(), catalog: self.0.settings.catalogs.current()? })
    }

    fn policy_watch(&self) -> &PolicyWatch {
        let Settings { cluster, catalogs, .. } = &self.0.settings;
        self.0.policy_watch.get_or_init(|| PolicyWatch::start(cluster.clone(), catalogs.clone()))
    }

    /// Policyc's own writes must trigger no rule. Asking is a POST, so only a call that may write does.
    async fn learn_own_user(&self) {
        let ask = async || {
            let reviews = Target::new("authentication.k8s.io/v1", "selfsubjectreviews");
            match self.0.settings.cluster.create(&reviews, &json!({})).await {
                Ok(review) => {
                    Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
                }
                Err(error) if error.is_transient() => Err(error),
                Err(error) => {
                    tracing::warn!(%error, "cannot learn policyc's own user, so its writes may trigger rules");
                    Ok(String::new())
                }
            }
        };
        // After a transient failure the next call asks again.
        _ = self.0.own_user.get_or_try_init(ask).await;
    }
}
