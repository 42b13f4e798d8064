//! The Kubernetes profile's judgement: which critical requests a webhook gets, and what becomes of them
//! while it is down.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::matcher::Matcher;
use super::reach::{Filters, Reach};
use super::table::{self, Place, Probe};
use super::{MAX_MATCHES, TooManyMatches};
use crate::admission::inventory::Surroundings;
use crate::admission::rule::{self, Target};
use crate::admission::{Configuration, Webhook};
use crate::catalog::Catalog;
use crate::diagnostic::Severity;
use crate::parallel;
use crate::quota::Quota;

/// The table of critical requests, resolved against one catalog.
pub struct Checker {
    probes: Vec<Arc<Probe>>,
    /// Positions among those. A resource has one name in all its equivalents.
    by_resource: HashMap<String, Vec<usize>>,
}

/// A critical request that a webhook gets.
#[derive(Clone, Debug)]
pub struct Risk {
    /// `Info` if the webhook does it no harm.
    pub severity: Severity,
    /// Empty for a cluster-scoped object, or for any namespace.
    pub namespace: String,
    /// Empty for any name.
    pub name: String,
    /// The index of the rule that covers it.
    pub rule: usize,
    pub effect: Effect,
    /// Why it is not sure that the webhook gets the request.
    pub doubt: Option<String>,
    pub(super) is_own_namespace: bool,
    pub(super) probe: Arc<Probe>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The webhook fails open soon enough.
    Harmless,
    /// Refused while the webhook is down.
    Blocked,
    /// Always refused, for this reason.
    Denied(String),
    /// Waits this many seconds for the webhook.
    Delayed(i32),
    /// Waits `total` seconds for several mutating webhooks in turn, of which each may take `share`.
    Queued { total: i32, share: i32 },
}

impl Risk {
    pub fn target(&self) -> Target<'_> {
        Target { name: &self.name, ..Target::of(&self.probe.request) }
    }
}

impl Checker {
    /// With `matchers` as further critical requests.
    pub fn new(catalog: &Catalog, matchers: &[Matcher]) -> Arc<Self> {
        // Preparing the table costs more than checking a webhook, and a server has one catalog at a time.
        static LAST: Mutex<Option<(u64, Arc<Checker>)>> = Mutex::new(None);
        let key = matchers.is_empty().then(|| catalog.fingerprint());
        if let Some((_, checker)) = LAST.lock().as_ref().filter(|(known, _)| Some(*known) == key) {
            return Arc::clone(checker);
        }
        let probes = table::probes(catalog, matchers);
        let mut by_resource: HashMap<String, Vec<usize>> = HashMap::default();
        for (position, probe) in probes.iter().enumerate() {
            by_resource.entry(probe.request.resource.resource.clone()).or_default().push(position);
        }
        let checker = Arc::new(Self { probes, by_resource });
        if let Some(key) = key {
            *LAST.lock() = Some((key, Arc::clone(&checker)));
        }
        checker
    }

    /// The critical requests that one webhook harms while it is down, on a cluster whose namespaces have
    /// only their name label: one for each resource, operation and namespace.
    pub fn risks(&self, webhook: &Webhook) -> Vec<Risk> {
        let mut risks = self.intercepted(webhook, &Surroundings::default());
        risks.retain(|risk| risk.effect != Effect::Harmless);
        risks
    }

    /// The critical requests that each webhook of each configuration gets, the harmless ones included.
    pub(super) fn survey(
        &self,
        configurations: &[Configuration],
        surroundings: &Surroundings,
    ) -> Result<Vec<Vec<Vec<Risk>>>, TooManyMatches> {
        let matches = Quota::new(MAX_MATCHES);
        let of = |webhook| {
            matches.make(|| self.intercepted(webhook, surroundings), Vec::len).ok_or(TooManyMatches)
        };
        let all = parallel::map(configurations, |it| it.webhooks.iter().map(of).collect());
        let mut survey: Vec<_> = all.into_iter().collect::<Result<_, _>>()?;
        add_up_timeouts(configurations, &mut survey);
        Ok(survey)
    }

    /// In their order, the probes whose resource some rule names.
    fn named_by(&self, webhook: &Webhook) -> impl Iterator<Item = &Arc<Probe>> {
        let mut is_named = vec![false; self.probes.len()];
        for entry in webhook.rules.iter().flat_map(|rule| rule.resources.iter().flatten()) {
            match entry.split('/').next().unwrap_or_default() {
                "*" => is_named.fill(true),
                name => self.by_resource.get(name).into_iter().flatten().for_each(|&at| is_named[at] = true),
            }
        }
        self.probes.iter().zip(is_named).filter_map(|(probe, is_named)| is_named.then_some(probe))
    }

    fn intercepted(&self, webhook: &Webhook, surroundings: &Surroundings) -> Vec<Risk> {
        let filters = Filters::new(webhook, surroundings);
        let mut risks = Vec::new();
        for probe in self.named_by(webhook) {
            let cover = rule::covering(&webhook.rules, webhook.match_policy.as_deref(), &probe.request);
            let Some(cover) = cover else { continue };
            let row = &probe.row;
            for (place, name) in
                row.places.iter().flat_map(|place| row.names.iter().map(move |name| (place, name)))
            {
                let namespace = place.name(filters.own_namespace);
                // A webhook in kube-system is covered by what the row says of that namespace.
                let is_own_namespace = *place == Place::Own;
                let is_listed =
                    || row.places.iter().any(|other| other != place && other.name("") == namespace);
                if is_own_namespace && (namespace.is_empty() || is_listed()) {
                    continue;
                }
                let timeout = webhook.timeout();
                let (severity, effect) = match webhook.fails_open() {
                    false => (row.severity(), Effect::Blocked),
                    true if timeout >= row.deadline => (row.severity(), Effect::Delayed(timeout)),
                    true if timeout > row.patience => (Severity::Warning, Effect::Delayed(timeout)),
                    true => (Severity::Info, Effect::Harmless),
                };
                let (effect, doubt) = match filters.reach(probe, cover.equivalent, place, name) {
                    Reach::No => continue,
                    Reach::Yes => (effect, None),
                    Reach::Perhaps(doubt) => (effect, Some(doubt)),
                    Reach::Denied(cause) => (Effect::Denied(cause), None),
                };
                let (namespace, name, probe) = (namespace.into(), name.clone(), probe.clone());
                risks.push(Risk {
                    severity,
                    namespace,
                    name,
                    rule: cover.index,
                    effect,
                    doubt,
                    is_own_namespace,
                    probe,
                });
            }
        }
        risks
    }
}

/// Mutating webhooks are called in turn, so several that each fail open in time can be too slow together.
fn add_up_timeouts(configurations: &[Configuration], survey: &mut [Vec<Vec<Risk>>]) {
    type Queue<'a> = BTreeMap<(&'a str, &'a str), (i32, &'a mut Risk)>;
    let mut queues: BTreeMap<_, Queue> = BTreeMap::new();
    for (configuration, risks) in configurations.iter().zip(survey).filter(|(it, _)| it.is_mutating()) {
        for (webhook, risks) in configuration.webhooks.iter().zip(risks) {
            for risk in risks.iter_mut().filter(|risk| risk.effect == Effect::Harmless) {
                let request = (Arc::as_ptr(&risk.probe), risk.namespace.clone(), risk.name.clone());
                // A manifest and its stored copy are one webhook.
                let queue = queues.entry(request).or_default();
                queue.entry((configuration.name(), &webhook.name)).or_insert((webhook.timeout(), risk));
            }
        }
    }
    for queue in queues.into_values() {
        let total = queue.values().fold(0i32, |total, (timeout, _)| total.saturating_add(*timeout));
        let count = i32::try_from(queue.len()).unwrap_or(i32::MAX);
        for (timeout, risk) in queue.into_values() {
            let patience = risk.probe.row.patience;
            let share = (patience / count).max(1);
            if total > patience && timeout > share {
                (risk.severity, risk.effect) = (Severity::Warning, Effect::Queued { total, share });
            }
        }
    }
}
