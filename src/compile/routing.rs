//! Merged demands as the two configurations, widened as far as it takes for etcd to store them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::demand::{Claim, Demand, Lane, Lowered, Origin, Settings, Sharing, Stage};
use super::drafts::{Draft, Drafts, Key};
use super::live::Live;
use super::lower::UNFILTERED;
use super::merged::{Change, Merged, Traffic};
use super::naming::Names;
use super::options::Narrowing;
use super::risks::Risks;
use super::target::Target;
use super::webhooks::{Detail, Filters, Path};
use crate::admission::webhook::API_VERSION;
use crate::check::Checker;
use crate::diagnostic::Diagnostic;
use crate::policy::cel::Scope;
use crate::policy::{FailurePolicy, Family, Operations};

/// etcd stores 1.5 MB, and both configurations share a response of 4 MiB with the statuses.
pub const MAX_CONFIGURATION_BYTES: usize = 1_000_000;
/// Room for each webhook's entry in `managedFields`, and for a CA bundle that is injected later.
const WEBHOOK_OVERHEAD: usize = 600;
const ASSUMED_CA_BUNDLE: usize = 2048;
/// No webhook's JSON is shorter.
const SMALLEST_WEBHOOK: usize = 350;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configurations {
    /// A ValidatingWebhookConfiguration, as JSON.
    pub validating: String,
    pub mutating: String,
    /// Changes exactly when either does.
    pub digest: String,
}

impl Configurations {
    pub fn of(&self, stage: Stage) -> &str {
        if stage == Stage::Validating { &self.validating } else { &self.mutating }
    }
}

#[derive(Default)]
pub struct Routing {
    pub configurations: Arc<Configurations>,
    /// By [`Stage`]: whether the live configuration already is this one.
    pub up_to_date: [bool; 2],
    /// Where each lane's requests arrive.
    pub paths: BTreeMap<Lane, Arc<str>>,
    pub risks: Risks,
    pub diagnostics: Vec<Diagnostic>,
}

/// Whose lanes give way to the plain shared ones.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Folded {
    Nobody,
    /// First, so that tenants cannot change how cluster-wide policies are served.
    NamespacedPolicies,
    Everybody,
}

const fn step(folded: Folded, filters: Filters, resources: bool) -> (Folded, Detail) {
    (folded, Detail { filters, resources })
}

/// From the narrowest webhooks to the fewest.
const STEPS: [(Folded, Detail); 9] = [
    step(Folded::Nobody, Filters::Kept, true),
    step(Folded::Nobody, Filters::Pooled, true),
    step(Folded::NamespacedPolicies, Filters::Kept, true),
    step(Folded::NamespacedPolicies, Filters::Pooled, true),
    step(Folded::Everybody, Filters::Kept, true),
    step(Folded::Everybody, Filters::Pooled, true),
    step(Folded::Everybody, Filters::Dropped, true),
    step(Folded::Everybody, Filters::Pooled, false),
    step(Folded::Everybody, Filters::Dropped, false),
];

/// The demands that hold before any policy's. Without narrowing, the shared classic webhooks get
/// every request, so that a policy is enforced from the moment that it is stored.
pub fn baseline(context: &Context) -> Merged {
    let (mut merged, options) = (Merged::default(), &context.options);
    if options.narrowing != Narrowing::None {
        return merged;
    }
    let everything = Demand {
        target: Target::everything(Scope::Any).into(),
        operations: Operations::ALL,
        any_operation: false,
        filter: Arc::clone(&UNFILTERED),
        rule: Origin::default(),
    };
    let mut claims = Vec::new();
    for stage in Stage::BOTH {
        for failure_policy in
            [FailurePolicy::Ignore].into_iter().chain((!options.force_ignore).then_some(FailurePolicy::Fail))
        {
            let lane = Lane {
                stage,
                family: Family::Classic,
                namespaced: false,
                failure_policy,
                sharing: Sharing::PLAIN,
            };
            let settings = Settings { timeout_seconds: options.timeout_seconds, ..Settings::default() };
            claims.push(Claim { lane, settings, demands: vec![everything.clone()] });
        }
    }
    merged.count(&Lowered { claims, ..Lowered::default() }, Change::Add, false);
    merged
}

/// One configuration's webhooks.
#[derive(Default)]
struct Attempt {
    served: Vec<Served>,
    paths: Vec<(Lane, Arc<str>)>,
}

/// One path's webhooks, and the names that they got.
struct Served {
    path: Arc<str>,
    drafts: Arc<[Draft]>,
    names: Vec<String>,
}

impl Routing {
    /// `drafts` must be from the same context and `live`, or new.
    pub fn new(merged: &Merged, context: &Context, live: &Live, drafts: &mut Drafts) -> Self {
        let mut routing = Self::default();
        let [validating, mutating] =
            Stage::BOTH.map(|stage| routing.configure(merged, context, live, stage, drafts));
        drafts.turn();
        let digest = hex::encode(Sha256::new().chain_update(&validating).chain_update(&mutating).finalize());
        routing.configurations = Arc::new(Configurations { validating, mutating, digest });
        routing
    }

    fn configure(
        &mut self,
        merged: &Merged,
        context: &Context,
        live: &Live,
        stage: Stage,
        drafts: &mut Drafts,
    ) -> String {
        let name = context.options.configuration_name(stage);
        let lanes: Vec<_> = merged.lanes.iter().filter(|(lane, _)| lane.stage == stage).collect();
        let bundle_bytes = live.ca_bundle_bytes(&context.options).max(ASSUMED_CA_BUNDLE);
        let fitting = STEPS
            .iter()
            .find_map(|&step| Some((step, attempt(&lanes, context, step, bundle_bytes, drafts)?)));
        let Attempt { served, paths } = match fitting {
            Some((step, attempt)) => {
                self.diagnostics.extend((step != STEPS[0]).then(|| widening_notice(&name, step)));
                attempt
            }
            None => {
                let message = format!(
                    "{name} is over the limit of {MAX_CONFIGURATION_BYTES} bytes even with the fewest webhooks, \
                     and may be refused; shorten the CA bundle, the exemptions or the paths"
                );
                self.diagnostics.push(Diagnostic::error("configuration-too-large", message));
                build(&lanes, context, STEPS[STEPS.len() - 1], drafts, |_| true).unwrap_or_default()
            }
        };
        self.paths.extend(paths);
        let (additions, checker) =
            (live.additions(&context.options, stage), Checker::new(&context.catalog, &[]));
        let own_terms =
            additions.own_terms(served.iter().flat_map(|it| it.drafts.iter()).map(|it| &it.webhook));
        let mut webhooks = Vec::new();
        for Served { path, drafts, names } in served {
            let finish =
                |(draft, name): (&Draft, _)| (draft.finish(name, &additions, &checker), Arc::clone(&path));
            webhooks.extend(drafts.iter().zip(names).map(finish));
        }
        webhooks.sort_by(|(left, _), (right, _)| left.webhook.name.cmp(&right.webhook.name));
        webhooks.iter().for_each(|(finished, path)| self.risks.add(path, &finished.risks));

        let mut labels = context.options.labels.clone();
        labels
            .entry("webhook.kyverno.io/managed-by".to_owned())
            .or_insert_with(|| context.options.name.clone());
        let mut annotations = context.options.annotations.clone();
        annotations.extend(own_terms);
        let annotations = (!annotations.is_empty()).then_some(annotations);
        let metadata =
            ObjectMeta { name: Some(name), labels: Some(labels), annotations, ..Default::default() };
        self.up_to_date[stage as usize] =
            live.equals(stage, &metadata, webhooks.iter().map(|(it, _)| &it.webhook));
        let webhooks = webhooks.iter().map(|(it, _)| &*it.json).collect();
        let configuration =
            Configuration { api_version: API_VERSION, kind: stage.kind(), metadata, webhooks };
        serde_json::to_string(&configuration).unwrap_or_default()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Configuration<'a> {
    api_version: &'static str,
    kind: &'static str,
    metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    webhooks: Vec<&'a RawValue>,
}

fn widening_notice(configuration: &str, (folded, detail): (Folded, Detail)) -> Diagnostic {
    let sharing = match folded {
        Folded::Nobody => None,
        Folded::NamespacedPolicies => {
            Some("namespaced policies use the shared paths, without their own conditions")
        }
        Folded::Everybody => Some("all policies use the shared paths, without their own conditions"),
    };
    let filters = match detail.filters {
        Filters::Kept => None,
        Filters::Pooled => Some("resources share their namespace filters"),
        Filters::Dropped => Some("policies' selectors are left out"),
    };
    let changes: Vec<_> = [sharing, filters, (!detail.resources).then_some("every kind is routed")]
        .into_iter()
        .flatten()
        .collect();
    let message = format!(
        "{configuration} would be over the limit of {MAX_CONFIGURATION_BYTES} bytes, so its webhooks are merged and \
         get more requests: {}",
        changes.join("; ")
    );
    Diagnostic::warning("webhooks-merged", message)
}

/// The webhooks at this step, if they fit.
fn attempt(
    lanes: &[(&Lane, &Traffic)],
    context: &Context,
    step: (Folded, Detail),
    bundle_bytes: usize,
    drafts: &mut Drafts,
) -> Option<Attempt> {
    let standing = lanes.iter().filter(|(lane, _)| !gives_way(lane, step.0)).count();
    if standing * (SMALLEST_WEBHOOK + WEBHOOK_OVERHEAD + bundle_bytes) > MAX_CONFIGURATION_BYTES {
        return None;
    }
    let own_bundle = context.options.ca_bundle.len().div_ceil(3) * 4;
    let mut bytes = 0;
    build(lanes, context, step, drafts, |webhook_bytes| {
        bytes += webhook_bytes + WEBHOOK_OVERHEAD + bundle_bytes.saturating_sub(own_bundle);
        bytes <= MAX_CONFIGURATION_BYTES
    })
}

fn build(
    lanes: &[(&Lane, &Traffic)],
    context: &Context,
    (folded, detail): (Folded, Detail),
    drafts: &mut Drafts,
    mut fits: impl FnMut(usize) -> bool,
) -> Option<Attempt> {
    let mut served: BTreeMap<Lane, Vec<(&Lane, &Traffic)>> = BTreeMap::new();
    for &(lane, traffic) in lanes {
        served.entry(fold(lane, folded)).or_default().push((lane, traffic));
    }
    let mut selectors: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for lane in served.keys() {
        if let Sharing::Shared { selectors: digest, .. } = &lane.sharing {
            selectors.entry((lane.family, lane.namespaced)).or_default().insert(digest);
        }
    }
    let (mut names, mut attempt) = (Names::default(), Attempt::default());
    for (lane, members) in &served {
        let traffic: Vec<_> = members.iter().map(|(_, traffic)| *traffic).collect();
        let policies = traffic.iter().flat_map(|it| it.names.items()).map(String::as_str).collect();
        let several_selectors = selectors.get(&(lane.family, lane.namespaced)).is_some_and(|it| it.len() > 1);
        let url_path: Arc<str> = lane.path(&policies).into();
        let key = Key {
            lane: lane.clone(),
            name: lane.name(&context.options, several_selectors),
            detail,
            revisions: traffic.iter().map(|it| it.revision).collect(),
        };
        let webhooks = drafts.take(&key, || {
            let settings = settle(&traffic, members.iter().any(|(member, _)| *member != lane));
            Path { lane, url_path: url_path.to_string(), name: key.name.clone(), settings, traffic }
                .webhooks(context, detail)
        });
        let mut claimed = Vec::with_capacity(webhooks.len());
        for Draft { webhook, bytes, .. } in webhooks.iter() {
            let name = names.claim(&webhook.name);
            fits(bytes - webhook.name.len() + name.len()).then_some(())?;
            claimed.push(name);
        }
        drafts.keep(key, Arc::clone(&webhooks));
        attempt.paths.extend(members.iter().map(|(member, _)| (Lane::clone(member), Arc::clone(&url_path))));
        attempt.served.push(Served { path: url_path, drafts: webhooks, names: claimed });
    }
    Some(attempt)
}

fn gives_way(lane: &Lane, folded: Folded) -> bool {
    let is_namespaced =
        lane.namespaced || matches!(&lane.sharing, Sharing::Own { namespace, .. } if !namespace.is_empty());
    folded == Folded::Everybody || (folded == Folded::NamespacedPolicies && is_namespaced)
}

fn fold(lane: &Lane, folded: Folded) -> Lane {
    let shared = Sharing::Shared { reinvoked: lane.sharing.is_reinvoked(), selectors: None };
    Lane { sharing: if gives_way(lane, folded) { shared } else { lane.sharing.clone() }, ..*lane }
}

/// Settings that serve every policy of a path: a condition or selector stays only if all have it.
fn settle(traffic: &[&Traffic], is_folded: bool) -> Settings {
    let mut all = traffic.iter().flat_map(|it| it.settings.items());
    let first = all.next().cloned().unwrap_or_default();
    let settled = all.fold(first, |so_far, next| Settings {
        timeout_seconds: so_far.timeout_seconds.max(next.timeout_seconds),
        exact: so_far.exact && next.exact,
        conditions: if so_far.conditions == next.conditions { so_far.conditions } else { Vec::new() },
        written_selectors: so_far.written_selectors.filter(|it| next.written_selectors.as_ref() == Some(it)),
    });
    if is_folded { Settings { conditions: Vec::new(), ..settled } } else { settled }
}
