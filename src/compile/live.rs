//! The configurations as the cluster holds them, and what others have added to them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Deserialize;

use super::demand::Stage;
use super::options::Options;
use crate::admission::Webhook;
use crate::admission::selector::{self, Term};
use crate::manifest;

/// AKS's, then Gardener's. Gardener also adds terms on a namespace's name; those are not kept,
/// because they could not be told from a filter that a policy no longer has.
const PLATFORM_KEYS: [&str; 5] = [
    "control-plane",
    "kubernetes.azure.com/managedby",
    "gardener.cloud/purpose",
    "shoot.gardener.cloud/no-cleanup",
    "origin",
];

/// Lists the terms on platform keys that policyc itself wrote, one a line, so that they go when the
/// policy that asked for them does.
pub const OWN_TERMS_ANNOTATION: &str = "webhook.kyverno.io/own-selector-terms";

/// By [`Stage`]. The default is a cluster that has neither.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live([Option<Stored>; 2]);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Debug, thiserror::Error)]
#[error("live[{index}]: {error}")]
pub struct LiveError {
    pub index: usize,
    pub error: manifest::Error,
}

impl Live {
    /// Picks out the two configurations that `options` name. Any other object is passed over.
    pub fn read(texts: &[impl AsRef<str>], options: &Options) -> Result<Self, LiveError> {
        let mut live = Self::default();
        for (index, text) in texts.iter().enumerate() {
            let placed = |error| LiveError { index, error };
            for document in manifest::read(text.as_ref()).map_err(placed)? {
                let Some(stage) = Stage::BOTH.into_iter().find(|stage| stage.kind() == document.kind) else {
                    continue;
                };
                let Stored { metadata, webhooks } = document.decode().map_err(placed)?;
                if metadata.name == Some(options.configuration_name(stage)) {
                    let ObjectMeta { labels, annotations, .. } = metadata;
                    let metadata = ObjectMeta { labels, annotations, ..Default::default() };
                    live.0[stage as usize] = Some(Stored { metadata, webhooks });
                }
            }
        }
        Ok(live)
    }

    fn webhooks(&self, stage: Stage) -> impl Iterator<Item = &Webhook> + Clone {
        self.0[stage as usize].iter().flat_map(|stored| stored.webhooks.iter().flatten())
    }

    /// An injected bundle: that of this configuration's first webhook, or else the other's.
    fn any_ca_bundle(&self, stage: Stage) -> Option<&String> {
        [stage].into_iter().chain(Stage::BOTH).flat_map(|stage| self.webhooks(stage)).find_map(ca_bundle)
    }

    /// What the bundle will add to each webhook's JSON.
    pub(super) fn ca_bundle_bytes(&self, options: &Options) -> usize {
        let injected = || self.any_ca_bundle(Stage::Validating).map_or(0, String::len);
        if options.ca_bundle.is_empty() { injected() } else { options.ca_bundle.len().div_ceil(3) * 4 }
    }

    pub(super) fn additions<'a>(&'a self, options: &'a Options, stage: Stage) -> Additions<'a> {
        let annotations = self.0[stage as usize].as_ref().and_then(|it| it.metadata.annotations.as_ref());
        let once_own = annotations.and_then(|it| it.get(OWN_TERMS_ANNOTATION)).map_or("", String::as_str);
        let stored: BTreeMap<_, _> = self.webhooks(stage).map(|it| (it.name.as_str(), it)).collect();
        let mut additions = Additions {
            options,
            stored,
            once_own: once_own.lines().collect(),
            common: Vec::new(),
            ca_bundle: self.any_ca_bundle(stage),
        };
        let mut selectors = additions.stored.values().map(|it| &it.namespace_selector);
        let mut common: Vec<_> =
            selectors.next().into_iter().flat_map(|it| additions.of_platform(it)).collect();
        for selector in selectors {
            let present: BTreeSet<_> = terms(selector).collect();
            common.retain(|term| present.contains(term));
        }
        additions.common = common;
        additions
    }

    /// Whether writing this configuration would change nothing that policyc has a say in.
    pub(super) fn equals<'a>(
        &self,
        stage: Stage,
        metadata: &ObjectMeta,
        webhooks: impl Iterator<Item = &'a Webhook>,
    ) -> bool {
        let Some(stored) = &self.0[stage as usize] else { return false };
        let holds = |stored: &Option<BTreeMap<String, String>>, wanted: &Option<BTreeMap<String, String>>| {
            wanted
                .iter()
                .flatten()
                .all(|(key, value)| stored.as_ref().and_then(|it| it.get(key)) == Some(value))
        };
        let own_terms =
            |it: &ObjectMeta| it.annotations.as_ref().and_then(|it| it.get(OWN_TERMS_ANNOTATION)).cloned();
        holds(&stored.metadata.labels, &metadata.labels)
            && holds(&stored.metadata.annotations, &metadata.annotations)
            && own_terms(&stored.metadata) == own_terms(metadata)
            && self
                .webhooks(stage)
                .map(|it| comparable(it, stage))
                .eq(webhooks.map(|it| comparable(it, stage)))
    }
}

/// What others have added to one live configuration's webhooks.
pub(super) struct Additions<'a> {
    options: &'a Options,
    stored: BTreeMap<&'a str, &'a Webhook>,
    once_own: BTreeSet<&'a str>,
    /// What the platform put on all of them. A new webhook gets it before the platform has to.
    common: Vec<Term<'a>>,
    ca_bundle: Option<&'a String>,
}

impl<'a> Additions<'a> {
    pub fn apply(&self, webhook: &mut Webhook) {
        let stored = self.stored.get(webhook.name.as_str()).copied();
        if self.options.ca_bundle.is_empty() {
            webhook.client_config.ca_bundle = stored.and_then(ca_bundle).or(self.ca_bundle).cloned();
        }
        match stored {
            Some(stored) => {
                add_terms(&mut webhook.namespace_selector, self.of_platform(&stored.namespace_selector));
                add_terms(&mut webhook.object_selector, self.of_platform(&stored.object_selector));
            }
            None => add_terms(&mut webhook.namespace_selector, self.common.iter().copied()),
        }
    }

    /// The annotation that tells our own terms from the platform's, for webhooks that have no others yet.
    pub fn own_terms<'w>(&self, webhooks: impl Iterator<Item = &'w Webhook>) -> Option<(String, String)> {
        let all = webhooks.flat_map(|it| [&it.namespace_selector, &it.object_selector]).flat_map(terms);
        let own: BTreeSet<_> =
            all.filter(|it| self.is_platform_key(it.key)).map(|it| it.to_string()).collect();
        (!own.is_empty()).then(|| (OWN_TERMS_ANNOTATION.to_owned(), Vec::from_iter(own).join("\n")))
    }

    fn of_platform(&self, selector: &'a Option<LabelSelector>) -> impl Iterator<Item = Term<'a>> {
        terms(selector)
            .filter(|it| self.is_platform_key(it.key) && !self.once_own.contains(it.to_string().as_str()))
    }

    fn is_platform_key(&self, key: &str) -> bool {
        PLATFORM_KEYS.contains(&key) || self.options.platform_selector_keys.iter().any(|it| it == key)
    }
}

fn ca_bundle(webhook: &Webhook) -> Option<&String> {
    webhook.client_config.ca_bundle.as_ref().filter(|bundle| !bundle.is_empty())
}

fn terms(selector: &Option<LabelSelector>) -> impl Iterator<Item = Term<'_>> {
    selector.iter().flat_map(selector::terms)
}

fn add_terms<'a>(selector: &mut Option<LabelSelector>, added: impl Iterator<Item = Term<'a>>) {
    let mut known: BTreeSet<_> = terms(selector).collect();
    let requirements = added
        .filter(|term| known.insert(*term) && term.validate().is_ok())
        .map(|it| selector::requirement(it.key, it.operator, it.values));
    for requirement in requirements.collect::<Vec<_>>() {
        selector.get_or_insert_default().match_expressions.get_or_insert_default().push(requirement);
    }
}

/// The webhook with the API server's defaults, and its selectors as sets: a platform may add its
/// terms anywhere, and more than once.
fn comparable(webhook: &Webhook, stage: Stage) -> (Webhook, [BTreeSet<String>; 2]) {
    let mut rest = webhook.clone();
    let selectors = [rest.namespace_selector.take(), rest.object_selector.take()];
    rest.failure_policy.get_or_insert_with(|| "Fail".to_owned());
    rest.match_policy.get_or_insert_with(|| "Equivalent".to_owned());
    rest.timeout_seconds.get_or_insert(10);
    // A newer API server may fill in fields that policyc has no say in.
    rest.unknown.clear();
    rest.client_config.ca_bundle.get_or_insert_default();
    if stage == Stage::Mutating {
        rest.reinvocation_policy.get_or_insert_with(|| "Never".to_owned());
    }
    if let Some(service) = &mut rest.client_config.service {
        service.port.get_or_insert(443);
    }
    for rule in &mut rest.rules {
        rule.scope.get_or_insert_with(|| "*".to_owned());
    }
    (rest, selectors.map(|selector| terms(&selector).map(|term| term.to_string()).collect()))
}
