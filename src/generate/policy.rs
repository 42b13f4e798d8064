//! A policy as the planner needs it: its generate rules, compiled once and cached by their text.
//!
//! A GeneratingPolicy is one rule without a name. Reading never fails: a rule that is wrong keeps its
//! fault, and fails whenever it would apply.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::Value;

use super::output::Rendered;
use super::ownership::Generated;
use super::plan::{Failure, items, meta, text};
use super::reads::Kind;
use super::session::Session;
use super::trigger::{Evaluation, Trigger, Trust};
use super::usage::Usage;
use super::{classic, generating};
use crate::admission::selector::{self, LabelSelector};
use crate::cache::Cache;
use crate::catalog::{Catalog, KindSelector, Resource, split_api_version};
use crate::diagnostic::{Diagnostic, ObjectRef, nearest};
use crate::policy::matching::Verdict;
use crate::policy::{self as routing, Family, Operations};

const CACHE_BYTES: usize = 32 << 20;
/// About what a compiled policy weighs for each byte of its text, and at least.
const WEIGHT: usize = 12;
const LEAST_BYTES: usize = 4 << 10;
/// Reported for one policy.
const MAX_UNKNOWN_KINDS: usize = 10;

static CACHE: LazyLock<Cache<Option<Arc<Policy>>>> = LazyLock::new(|| Cache::new(CACHE_BYTES));

pub struct Policy {
    pub reference: ObjectRef,
    pub uid: String,
    /// Whether it is a ClusterPolicy or a Policy.
    pub classic: bool,
    /// Only the rules that generate.
    pub rules: Vec<Rule>,
    pub(super) admission: bool,
    /// `applyRules: One`.
    pub(super) first_rule_only: bool,
    pub(super) server_side_apply: bool,
    /// When the rules came into force, if the policy was ever stored.
    pub(super) since: Option<Moment>,
    warnings: Vec<Diagnostic>,
}

pub struct Rule {
    /// Empty for a GeneratingPolicy.
    pub name: String,
    pub synchronize: bool,
    pub generate_existing: bool,
    pub(super) orphan: bool,
    pub(super) skips_own_writes: bool,
    /// Whether a trigger's deletion generates, instead of cleaning up.
    pub(super) fires_on_delete: bool,
    /// Whether it names a subresource, whose request cannot be found again later.
    pub(super) momentary: bool,
    /// What its match and conditions depend on.
    pub(super) tests: Usage,
    /// What its objects depend on.
    pub(super) renders: Usage,
    /// See [`super::label::AIM`]; empty for a GeneratingPolicy.
    pub(super) aim: String,
    /// None if it takes running the rule to know them.
    pub(super) targets: Option<Vec<KindName>>,
    pub(super) sources: Vec<SourcePattern>,
    pub(super) fault: Option<Failure>,
    pub(super) body: Body,
}

pub(super) enum Body {
    Classic(Box<classic::Rule>),
    Generating(Box<generating::Rule>),
}

/// A kind as a policy spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum KindName {
    /// Such as `v1/Secret` or `Secret`.
    Selector(String),
    Plural {
        api_version: String,
        plural: String,
    },
}

/// Objects that a rule copies or reads. What the policy computes is None.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourcePattern {
    pub kind: Option<KindName>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub selector: LabelSelector,
}

/// Objects that a rule copies or reads. What the policy computes is None.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub selector: LabelSelector,
}

/// A point in a cluster's history. Times are whole seconds, so the resourceVersion breaks a tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(Timestamp, u64);

impl Policy {
    /// None for anything but a ClusterPolicy, a Policy or a generating policy.
    pub fn read(json: &str) -> Option<Arc<Self>> {
        let compile = || (Self::compile(json).map(Arc::new), LEAST_BYTES + json.len() * WEIGHT);
        Option::clone(&CACHE.get_or(json, compile))
    }

    pub fn from_value(object: &Value) -> Option<Arc<Self>> {
        Self::read(&object.to_string())
    }

    /// What the author should know, whether or not a rule fails for it.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// The warnings, and one for each kind that a rule matches and the catalog lacks: it would never apply.
    pub fn findings(&self, catalog: &Catalog) -> Vec<Diagnostic> {
        let of_rule = |rule: &Rule| -> Vec<Diagnostic> {
            match &rule.body {
                Body::Classic(rule) => {
                    let kinds = rule.matcher.blocks().flat_map(|block| &block.kinds);
                    let resolutions = kinds.map(|kind| catalog.kind_resolution(kind));
                    let misses =
                        resolutions.filter(|it| it.resources.is_empty()).flat_map(|it| it.diagnostics);
                    let warning = |miss: Diagnostic| Diagnostic::warning("unknown-kind", miss.message);
                    misses.take(MAX_UNKNOWN_KINDS).map(warning).collect()
                }
                Body::Generating(rule) => {
                    let doubts = rule.doubts_about_resources(catalog).take(MAX_UNKNOWN_KINDS);
                    doubts.map(|message| Diagnostic::warning("unknown-resource", message)).collect()
                }
            }
        };
        let unknown = self.rules.iter().flat_map(of_rule).take(MAX_UNKNOWN_KINDS);
        self.warnings.iter().cloned().chain(unknown.map(|it| it.about(self.reference.clone()))).collect()
    }

    /// Whether it has a rule that generates, or a slip that may hide one.
    pub fn may_generate(&self) -> bool {
        !self.rules.is_empty() || self.warnings.iter().any(|it| matches!(it.code, "no-rules" | "no-action"))
    }

    pub fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == name)
    }

    pub(super) fn made(&self, generated: &Generated) -> bool {
        generated.is_from(&self.reference, self.classic)
    }

    /// Whether both are one policy, at whichever time.
    pub(super) fn has_the_name_of(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    pub(super) fn key(&self) -> (bool, &str, &str) {
        (self.classic, &self.reference.namespace, &self.reference.name)
    }

    fn compile(json: &str) -> Option<Self> {
        let routed = routing::Policy::read(json).ok()?;
        if !matches!(routed.kind.family, Family::Classic | Family::Generating) {
            return None;
        }
        let object: Value = serde_json::from_str(json).ok()?;
        let spec = &object["spec"];
        let mut reference = routed.reference.clone();
        if routed.kind.namespaced && reference.namespace.is_empty() {
            reference.namespace = "default".into();
        }
        let mut reader = Reader { findings: routed.diagnostics.clone() };
        reader.findings.retain(|finding| finding.code != "missing-namespace");
        let (rules, first_rule_only) = match &routed.body {
            routing::Body::Classic(policy) => {
                let choice = reader.choice(&spec["applyRules"], "spec.applyRules", &["All", "One"]);
                (classic::read_rules(policy, spec, &mut reader), choice == "One")
            }
            routing::Body::Cel(_) => (vec![(generating::read_rule(spec, &mut reader), "spec".into())], false),
        };
        let server_side_apply = reader.flag(spec, "spec", "useServerSideApply").unwrap_or(false);
        let rules: Vec<Rule> = rules.into_iter().map(|(rule, field)| reader.finish(rule, &field)).collect();
        // Rules that were added or changed later did not see the triggers of before.
        let settled = rules.len() == 1 || object["metadata"]["generation"] == 1;
        let warnings = reader.findings.into_iter().map(|finding| finding.about(reference.clone())).collect();
        Some(Self {
            uid: meta(&object, "uid").into(),
            classic: routed.kind.family == Family::Classic,
            rules,
            admission: routed.webhook.admission,
            first_rule_only,
            server_side_apply,
            since: if settled { Moment::created(&object) } else { Moment::changed(&object) },
            warnings,
            reference,
        })
    }
}

impl Rule {
    /// The kinds that the rule writes; None if it takes running it to know them.
    pub fn target_kinds(&self, catalog: &Catalog) -> Option<Vec<Kind>> {
        let resources = self.targets.as_ref()?.iter().flat_map(|name| name.resolve(catalog));
        let mut kinds: Vec<Kind> = resources.map(Kind::served_by).collect();
        kinds.sort();
        kinds.dedup();
        Some(kinds)
    }

    /// What the rule copies, and for a GeneratingPolicy all that it reads, as far as its text tells.
    pub fn sources(&self, catalog: &Catalog) -> Vec<Source> {
        let resolved = self.sources.iter().flat_map(|SourcePattern { kind, namespace, name, selector }| {
            kind.iter().flat_map(|kind| kind.resolve(catalog)).map(|resource| Source {
                kind: Kind::served_by(resource),
                namespace: if resource.namespaced { namespace.clone() } else { Some(String::new()) },
                name: name.clone(),
                selector: selector.clone(),
            })
        });
        resolved.collect()
    }

    /// The kinds to list for existing triggers.
    pub(super) fn trigger_kinds<'c>(&self, catalog: &'c Catalog) -> Vec<&'c Resource> {
        let mut resources = match &self.body {
            Body::Classic(rule) => rule.matcher.kinds().flat_map(|kind| catalog.resolve_kind(kind)).collect(),
            Body::Generating(rule) => rule.resources(catalog),
        };
        resources.retain(|resource| !resource.is_subresource() && resource.allows("list"));
        one_version_each(resources)
    }

    /// Whether its objects are deleted with it, clones aside.
    pub(super) fn takes_its_objects(&self) -> bool {
        self.synchronize && !self.orphan
    }

    pub(super) fn covers_kind(&self, trigger: &Trigger, catalog: &Catalog) -> bool {
        match &self.body {
            Body::Classic(rule) => rule.covers_kind(trigger, catalog),
            Body::Generating(rule) => rule.covers_kind(&trigger.request),
        }
    }

    /// Why the rule does not cover the trigger's kind: a kind that nearly is it, and that nobody serves,
    /// is a slip.
    pub(super) fn explain_other_kind(&self, trigger: &Trigger, catalog: &Catalog) -> String {
        let kind = trigger.instance.object.kind.as_str();
        let is_slip = |named: &&KindSelector| {
            named.kind != kind
                && nearest(&named.kind, [kind]).is_some()
                && catalog.resolve_kind(named).is_empty()
        };
        let slip =
            if let Body::Classic(rule) = &self.body { rule.matcher.kinds().find(is_slip) } else { None };
        match slip {
            Some(named) => format!("the rule matches the unknown kind {}; did you mean {kind}?", named.kind),
            None => "the rule does not match this kind".into(),
        }
    }

    /// Whether the match, or the constraints, accept the trigger under one of `operations`.
    pub(super) fn selects(
        &self,
        trigger: &Trigger,
        session: &Session,
        operations: Operations,
        trust: Trust,
    ) -> Result<Verdict, Failure> {
        match &self.body {
            Body::Classic(rule) => rule.selects(trigger, session, operations, trust),
            Body::Generating(rule) => rule.selects(trigger, session, operations, trust),
        }
    }

    /// Whether the preconditions, or the match conditions, hold.
    pub(super) fn conditions(&self, evaluation: Evaluation, trust: Trust) -> Result<Verdict, Failure> {
        match &self.body {
            Body::Classic(rule) => rule.conditions(evaluation, trust),
            Body::Generating(rule) => rule.conditions(evaluation, trust),
        }
    }

    pub(super) fn render(&self, evaluation: Evaluation) -> Rendered {
        match &self.body {
            Body::Classic(rule) => rule.render(evaluation),
            Body::Generating(rule) => rule.render(evaluation),
        }
    }
}

/// The same objects are served in several versions; the preferred one is kept, or else the first.
fn one_version_each(mut resources: Vec<&Resource>) -> Vec<&Resource> {
    resources.sort_by_key(|resource| (&resource.group, &resource.resource, !resource.preferred));
    resources.dedup_by(|one, other| (&one.group, &one.resource) == (&other.group, &other.resource));
    resources
}

impl KindName {
    pub fn resolve<'c>(&self, catalog: &'c Catalog) -> Vec<&'c Resource> {
        match self {
            Self::Selector(text) => {
                let mut found =
                    KindSelector::parse(text).map_or_else(|_| Vec::new(), |kind| catalog.resolve_kind(&kind));
                found.retain(|resource| !resource.is_subresource());
                // `v1/Secret` is the core one here, though in a match it is any group's.
                if found.iter().any(|resource| resource.group.is_empty()) {
                    found.retain(|resource| resource.group.is_empty());
                }
                one_version_each(found)
            }
            Self::Plural { api_version, plural } => {
                let (group, version) = split_api_version(api_version);
                catalog.by_resource(group, version, plural, "").into_iter().collect()
            }
        }
    }
}

impl Source {
    /// Whether the object has the kind, namespace and name.
    pub fn has_place_for(&self, object: &ObjectRef) -> bool {
        self.kind.holds(object)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
            && self.name.as_ref().is_none_or(|name| *name == object.name)
    }

    pub fn selects(&self, object: &Value) -> bool {
        self.has_place_for(&ObjectRef::of(object))
            && selector::matches(&self.selector, &object["metadata"]["labels"])
    }
}

impl Moment {
    pub fn created(object: &Value) -> Option<Self> {
        Some(Self(
            meta(object, "creationTimestamp").parse().ok()?,
            meta(object, "resourceVersion").parse().ok()?,
        ))
    }

    /// The last write to anything but a subresource.
    pub fn changed(object: &Value) -> Option<Self> {
        let writes =
            items(&object["metadata"]["managedFields"]).iter().filter(|write| write["subresource"].is_null());
        let Self(created, version) = Self::created(object)?;
        let times = writes.filter_map(|write| write["time"].as_str()?.parse().ok());
        Some(Self(times.fold(created, Timestamp::max), version))
    }
}

/// Collects what is wrong with the fields that only generation reads.
pub(super) struct Reader {
    findings: Vec<Diagnostic>,
}

impl Reader {
    pub fn error(&mut self, field: impl Into<String>, message: impl ToString) {
        self.findings.push(Diagnostic::error("invalid-policy", message.to_string()).at(field));
    }

    /// The value, or else a finding at `field`.
    pub fn keep<T>(&mut self, field: impl Into<String>, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.error(field, error)).ok()
    }

    pub fn flag(&mut self, parent: &Value, field: &str, key: &str) -> Option<bool> {
        if !parent[key].is_null() && !parent[key].is_boolean() {
            self.error(format!("{field}.{key}"), "expected true or false");
        }
        parent[key].as_bool()
    }

    pub fn choice(&mut self, value: &Value, field: &str, choices: &[&str]) -> String {
        if !value.is_null() && !choices.iter().any(|choice| value == choice) {
            self.error(field, format!("expected {}", choices.join(" or ")));
        }
        text(value)
    }

    /// A list's items. Anything else is an error.
    pub fn list<'v>(&mut self, value: &'v Value, field: &str) -> &'v [Value] {
        if !value.is_null() && !value.is_array() {
            self.error(field, "expected a list");
        }
        items(value)
    }

    /// A misspelt key would quietly turn a setting off, so it is an error; any other is a warning.
    pub fn expect_keys(&mut self, map: &Value, field: &str, known: &[&str]) {
        if !map.is_null() && !map.is_object() {
            self.error(field, "expected a map");
        }
        for key in map.as_object().into_iter().flat_map(|map| map.keys()) {
            if known.contains(&key.as_str()) {
                continue;
            }
            let at = format!("{field}.{key:.100}");
            match nearest(key, known.iter().copied()) {
                Some(meant) => self.error(at, format!("there is no such field; did you mean {meant}?")),
                None => {
                    self.findings.push(Diagnostic::warning("unknown-field", "the field is ignored").at(at))
                }
            }
        }
    }

    /// Gives the rule at `field` the first error that bears on it, and warns of what it cannot do.
    fn finish(&mut self, mut rule: Rule, field: &str) -> Rule {
        let within = |finding: &Diagnostic, field: &str| {
            finding
                .field
                .strip_prefix(field)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let for_routing =
            ["spec.failurePolicy", "spec.webhookTimeoutSeconds", "spec.webhookConfiguration.timeoutSeconds"];
        let bears = |finding: &&Diagnostic| {
            finding.is_error()
                && (within(finding, field) || !finding.field.starts_with("spec.rules["))
                && !for_routing.contains(&finding.field.as_str())
        };
        if let Some(Diagnostic { field, message, .. }) = self.findings.iter().find(bears) {
            rule.fault = Some(Failure::lasting("invalid-policy", format!("{field}: {message}")));
        }
        if rule.synchronize && rule.renders.identity {
            let message = "the rule is synchronized but renders who made the request, which is not known later; \
                           its objects are left as they were first written";
            self.findings.push(Diagnostic::warning("uses-requester", message).at(field));
        }
        rule
    }
}
