//! Compiles a list of manifests in one go, and remembers the ones that it has read.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::demand::{Demand, Lowered, Stage};
use super::drafts::Drafts;
use super::input::{Entry, Item, Manifest};
use super::live::{Live, LiveError};
use super::lower::Lowerer;
use super::merged::Change;
use super::options::{Options, OptionsError};
use super::routing::{Configurations, Routing, baseline};
use super::status::PolicyStatus;
use super::target::{Place, Target};
use crate::admission::selector::NamespaceLabels;
use crate::admission::{Request, rule};
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::catalog::crd::Definition;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::manifest::{self, MAX_TOTAL_BYTES};
use crate::parallel;
use crate::policy::{Body, Policy};
use crate::quota::Quota;

/// In one call or one set.
pub const MAX_POLICIES: usize = 50_000;
/// How many manifests are read at once.
const BATCH: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A result from the other manifests would drop someone's policy.
    #[error("manifests[{index}]: {error}")]
    Manifest { index: usize, error: manifest::Error },
    #[error(transparent)]
    Live(#[from] LiveError),
    #[error("options.{0}")]
    Options(#[from] OptionsError),
    #[error("there are more policies than the limit of {MAX_POLICIES}")]
    TooManyPolicies,
    #[error("in memory, the policies would pass the limit of {} MiB", MAX_TOTAL_BYTES >> 20)]
    TooHeavy,
}

impl Error {
    /// Whether the input passed a stated limit, as opposed to being malformed.
    pub fn is_limit(&self) -> bool {
        match self {
            Self::Manifest { error, .. } | Self::Live(LiveError { error, .. }) => error.is_limit(),
            Self::Options(_) => false,
            Self::TooManyPolicies | Self::TooHeavy => true,
        }
    }
}

/// Which object of which manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub manifest: usize,
    pub document: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct RuleRef {
    pub policy: ObjectRef,
    /// Empty for policy kinds that have no named rules.
    pub rule: String,
}

pub struct Compiled {
    pub configurations: Arc<Configurations>,
    /// One for each policy, in input order.
    pub policies: Vec<(Position, PolicyStatus)>,
    /// What concerns no single policy.
    pub diagnostics: Vec<(Option<Position>, Diagnostic)>,
    /// Whether `live` already equals the result.
    pub up_to_date: bool,
    /// The catalog, with the manifests' own CustomResourceDefinitions.
    pub catalog: Arc<Catalog>,
    /// In step with `policies`.
    lowered: Vec<(Arc<Entry>, Arc<Lowered>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStats {
    /// Policies whose demands were at hand, and those that had to be lowered.
    pub hits: u64,
    pub misses: u64,
    pub bytes: usize,
}

pub struct Compiler {
    manifests: Cache<Manifest>,
    /// A controller asks the same again whenever anything in its cluster stirs.
    results: Cache<Outcome>,
    hasher: RandomState,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct Outcome {
    routing: Routing,
    /// The key names these by address, so they must stay where they are.
    _demands: Vec<Arc<Lowered>>,
}

impl Compiler {
    /// A compiler whose caches hold about `cache_bytes`; zero turns them off.
    pub fn new(cache_bytes: usize) -> Self {
        let (manifests, results) = (Cache::new(cache_bytes / 4 * 3), Cache::new(cache_bytes / 4));
        Self { manifests, results, hasher: RandomState::new(), hits: 0.into(), misses: 0.into() }
    }

    pub fn cache_stats(&self) -> CacheStats {
        let [hits, misses] = [&self.hits, &self.misses].map(|count| count.load(Ordering::Relaxed));
        CacheStats { hits, misses, bytes: self.manifests.bytes() + self.results.bytes() }
    }

    /// Whether all of these texts have been read before.
    pub fn knows(&self, manifests: &[impl AsRef<str>]) -> bool {
        manifests.iter().all(|text| self.manifests.get(text.as_ref()).is_some())
    }

    pub fn compile(
        &self,
        manifests: &[impl AsRef<str>],
        options: &Options,
        live: &[impl AsRef<str>],
        catalog: &Arc<Catalog>,
    ) -> Result<Compiled, Error> {
        let (mut entries, mut crds, mut diagnostics, mut unseen) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let texts: Vec<&str> = manifests.iter().map(AsRef::as_ref).collect();
        let memory = Quota::new(MAX_TOTAL_BYTES);
        // In batches, so that input past the limit is refused before all of it is read.
        let read =
            texts.chunks(BATCH).flat_map(|batch| parallel::map(batch, |text| self.read(text, &memory)));
        for (index, (text, read)) in texts.iter().zip(read).enumerate() {
            let (manifest, is_known) = read.map_err(|error| {
                if memory.is_exceeded() { Error::TooHeavy } else { Error::Manifest { index, error } }
            })?;
            let first = entries.len();
            for (document, item) in manifest.0.iter().enumerate() {
                let position = Position { manifest: index, document };
                match item {
                    Item::Policy(entry) => entries.push((position, Arc::clone(entry))),
                    Item::Crd(definition) => crds.push(Arc::clone(definition)),
                    Item::PassedOver(why) => diagnostics.push((Some(position), Diagnostic::clone(why))),
                }
            }
            if entries.len() > MAX_POLICIES {
                return Err(Error::TooManyPolicies);
            }
            unseen.extend((!is_known).then_some((text, manifest, first..entries.len())));
        }
        let context = Context::new(options.clone(), with_crds(catalog, &crds))?;

        let lower = |lowerer: &mut Lowerer<'_>, (_, entry): &(Position, Arc<Entry>)| {
            let (demands, was_at_hand) = memory.make(|| entry.lowered(lowerer), |(it, _)| it.bytes)?;
            Some(((Arc::clone(entry), demands), u64::from(was_at_hand)))
        };
        let lowered = parallel::map_with(&entries, || Lowerer::new(&context), lower).into_iter();
        let (lowered, hits): (Vec<_>, Vec<_>) = lowered.collect::<Option<_>>().ok_or(Error::TooHeavy)?;
        let hits: u64 = hits.into_iter().sum();
        self.hits.fetch_add(hits, Ordering::Relaxed);
        self.misses.fetch_add(entries.len() as u64 - hits, Ordering::Relaxed);
        let remember = |(text, manifest, range): (&&str, Arc<Manifest>, Range<usize>)| {
            let bytes = manifest.bytes() + lowered[range].iter().map(|(_, it)| it.bytes).sum::<usize>();
            self.manifests.insert(text, manifest, bytes);
        };
        let outcome = parallel::beside(unseen, remember, || self.route(&lowered, &context, live))?;

        let routing = &outcome.routing;
        let namesakes = namesakes(entries.iter().map(|(_, entry)| &**entry));
        let status = |(entry, demands): &(Arc<Entry>, Arc<Lowered>)| {
            let mut status = PolicyStatus::new(&entry.policy, demands, routing);
            if !namesakes.is_empty() && namesakes.contains(&identity(&entry.policy)) {
                let message = "another policy has the same kind and name; both are routed, but a cluster holds only one";
                status.diagnostics.push(
                    Diagnostic::warning("duplicate-policy", message)
                        .about(status.policy.clone())
                        .at("metadata.name"),
                );
            }
            status
        };
        let policies =
            entries.iter().map(|(position, _)| *position).zip(parallel::map(&lowered, status)).collect();
        diagnostics.extend(routing.diagnostics.iter().cloned().map(|diagnostic| (None, diagnostic)));
        let (up_to_date, catalog) = (routing.up_to_date == [true; 2], Arc::clone(&context.catalog));
        Ok(Compiled {
            configurations: Arc::clone(&routing.configurations),
            policies,
            diagnostics,
            up_to_date,
            catalog,
            lowered,
        })
    }

    /// The manifest, and whether it was known.
    fn read(&self, text: &str, memory: &Quota) -> Result<(Arc<Manifest>, bool), manifest::Error> {
        match self.manifests.get(text) {
            Some(known) if memory.spend(known.bytes()) => Ok((known, true)),
            _ if memory.is_exceeded() => Err(manifest::Error::too_heavy(1)),
            _ => Ok((Arc::new(Manifest::read_within(text, memory)?), false)),
        }
    }

    fn route(
        &self,
        lowered: &[(Arc<Entry>, Arc<Lowered>)],
        context: &Context,
        live: &[impl AsRef<str>],
    ) -> Result<Arc<Outcome>, LiveError> {
        let mut digest = Sha256::new();
        digest.update(self.hasher.hash_one((&context.options, context.lowering_key)).to_le_bytes());
        live.iter().for_each(|text| digest.update(Sha256::digest(text.as_ref())));
        lowered.iter().for_each(|(_, demands)| digest.update(Arc::as_ptr(demands).addr().to_le_bytes()));
        self.results.get_or_try(&hex::encode(digest.finalize()), || {
            let (live, mut merged) = (Live::read(live, &context.options)?, baseline(context));
            let demands: Vec<_> = lowered.iter().map(|(_, demands)| Arc::clone(demands)).collect();
            for policy in &demands {
                merged.count(policy, Change::Add, context.options.policy_names_in_paths);
            }
            let routing = Routing::new(&merged, context, &live, &mut Drafts::default());
            let Configurations { validating, mutating, .. } = &*routing.configurations;
            let bytes =
                3 * (validating.len() + mutating.len()) + demands.iter().map(|it| it.bytes).sum::<usize>();
            Ok((Outcome { routing, _demands: demands }, bytes))
        })
    }
}

pub(super) fn with_crds(catalog: &Arc<Catalog>, crds: &[Arc<Definition>]) -> Arc<Catalog> {
    if crds.is_empty() {
        Arc::clone(catalog)
    } else {
        catalog.with_definitions(crds.iter().map(Arc::as_ref)).into()
    }
}

fn identity(policy: &Policy) -> (&str, &str, &str) {
    (policy.kind.kind, &policy.reference.namespace, &policy.reference.name)
}

/// The identities that different policies share.
fn namesakes<'a>(entries: impl Iterator<Item = &'a Entry>) -> HashSet<(&'a str, &'a str, &'a str)> {
    let mut digests = HashMap::default();
    let differing =
        entries.filter(|it| *digests.entry(identity(&it.policy)).or_insert(it.text_digest) != it.text_digest);
    differing.map(|entry| identity(&entry.policy)).collect()
}

impl Compiled {
    /// Whether a kind is missing that fresher discovery might have.
    pub fn has_unknown_kinds(&self) -> bool {
        self.policies.iter().flat_map(|(_, status)| &status.diagnostics).any(|it| it.code == "unknown-kind")
    }

    /// The rules that ask for `request` at `path`. Without the labels of the request's namespace,
    /// only its name is tested.
    pub fn rules_asking(
        &self,
        stage: Stage,
        path: &str,
        request: &Request,
        namespace_labels: Option<&Value>,
    ) -> Vec<RuleRef> {
        let target = Target::requested(&rule::Target::of(request));
        let labels = |object: &'_ Value| object["metadata"]["labels"].clone();
        let objects: Vec<_> = [&request.object, &request.old_object]
            .into_iter()
            .filter(|it| !it.is_null())
            .map(labels)
            .collect();
        let (name, namespace_labels) = match target.place() {
            Place::Namespace => (request.name.as_str(), objects.first()),
            _ => (request.namespace.as_str(), namespace_labels),
        };
        let asks = |demand: &Demand| {
            let namespace = &demand.filter.namespace;
            demand.operations.has(request.operation.as_str())
                && demand.target.reaches(&target)
                && namespace_labels.map_or(namespace.allows_name(name), |labels| {
                    namespace.accepts(&NamespaceLabels { name, labels })
                })
                && (demand.filter.object.accepts_all()
                    || objects.iter().any(|it| demand.filter.object.accepts(it)))
        };
        let mut rules = Vec::new();
        for ((_, status), (entry, lowered)) in self.policies.iter().zip(&self.lowered) {
            let claims = lowered
                .claims
                .iter()
                .zip(&status.paths)
                .filter(|(claim, at)| claim.lane.stage == stage && *at == path);
            let demands = claims.flat_map(|(claim, _)| &claim.demands).filter(|demand| asks(demand));
            let names = rule_names(&entry.policy, demands).into_iter();
            rules.extend(names.map(|rule| RuleRef { policy: status.policy.clone(), rule }));
        }
        rules.sort();
        rules.dedup();
        rules
    }
}

/// The names of the rules that make these demands.
fn rule_names<'d>(policy: &Policy, demands: impl Iterator<Item = &'d Demand>) -> Vec<String> {
    let origins: HashSet<_> = demands.map(|it| (it.rule.index as usize, it.rule.derived)).collect();
    let Body::Classic(classic) = &policy.body else { return vec![String::new(); origins.len().min(1)] };
    let written = origins.iter().filter(|(_, derived)| derived.is_none());
    let mut names: Vec<_> = written
        .map(|(index, _)| classic.rules.get(*index).map_or("", |rule| &rule.name).to_owned())
        .collect();
    if names.len() < origins.len() {
        let derivations = classic.derivations();
        let derived = classic.derived_rules(&derivations);
        let asking = derived.filter(|(index, it, _)| origins.contains(&(*index, Some(it.template))));
        names.extend(asking.map(|(.., name)| name));
    }
    names
}
