//! Gardener's verdict and remediation, on the webhook as it is given: no default is filled in, and
//! neither matchConditions nor matchPolicy is read. The table is `gardener.yaml`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;

use super::matcher::{Matcher, resource_name};
use super::{Judgement, MAX_MATCHES, TooManyMatches, embedded_table, listing};
use crate::admission::inventory::LabelMap;
use crate::admission::rule::{Rule, Target};
use crate::admission::selector::{self, LabelSelector};
use crate::admission::{Configuration, Operation, Webhook};
use crate::catalog::split_api_version;
use crate::diagnostic::{Diagnostic, Severity};
use crate::quota::Quota;

const MAX_TIMEOUT: i32 = 15;
const MAX_LEASE_TIMEOUT: i32 = 3;

/// Gardener neither checks nor remediates a configuration with the first label, does not check one
/// with the second, and does not remediate one with the third.
const MANAGED: (&str, &str) = ("resources.gardener.cloud/managed-by", "gardener");
const RESOURCE_MANAGER: (&str, &str) = ("app", "gardener-resource-manager");
const EXCLUDED: (&str, &str) = ("remediation.webhook.shoot.gardener.cloud/exclude", "true");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    rows: Vec<Rows>,
    leases: Vec<Rows>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rows {
    api_versions: Vec<String>,
    resources: Vec<String>,
    #[serde(default)]
    cluster_scoped: bool,
    namespace_labels: Option<LabelMap>,
    object_labels: Option<LabelMap>,
}

struct Row {
    matcher: Matcher,
    name: String,
}

impl From<Matcher> for Row {
    fn from(matcher: Matcher) -> Self {
        Self { name: resource_name(&matcher.target(Operation::Create)), matcher }
    }
}

/// Rows in their order, in runs of one API group: most rules can pass over most runs.
struct Runs(Vec<Vec<Row>>);

impl FromIterator<Row> for Runs {
    fn from_iter<T: IntoIterator<Item = Row>>(rows: T) -> Self {
        let mut runs: Vec<Vec<Row>> = Vec::new();
        for row in rows {
            match runs.last_mut().filter(|run| run[0].matcher.group == row.matcher.group) {
                Some(run) => run.push(row),
                None => runs.push(vec![row]),
            }
        }
        Self(runs)
    }
}

impl Runs {
    fn in_groups(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Row> {
        self.0.iter().filter(move |run| is_wanted(&run[0].matcher.group)).flatten()
    }
}

/// The table's rows, and its lease rows.
static TABLE: LazyLock<[Runs; 2]> = LazyLock::new(|| {
    let Table { rows, leases } = embedded_table(include_str!("gardener.yaml"));
    [rows, leases].map(|rows| rows.iter().flat_map(Rows::expand).collect())
});

impl Rows {
    fn expand(&self) -> impl Iterator<Item = Row> {
        self.api_versions.iter().flat_map(move |api_version| {
            let (group, version) = split_api_version(api_version);
            self.resources.iter().map(move |entry| {
                let (resource, subresource) = entry.split_once('/').unwrap_or((entry, ""));
                Row::from(Matcher {
                    group: group.into(),
                    version: version.into(),
                    resource: resource.into(),
                    subresource: subresource.into(),
                    cluster_scoped: self.cluster_scoped,
                    namespace_labels: self.namespace_labels.clone(),
                    object_labels: self.object_labels.clone(),
                })
            })
        })
    }
}

pub struct Gardener {
    added: Runs,
    matches: Quota,
}

/// The rows that one webhook matches.
struct Matches<'a> {
    rows: Vec<&'a Row>,
    /// It matches a lease row, and its timeout is too long for that.
    slows_leases: bool,
}

impl Gardener {
    pub fn new(matchers: &[Matcher]) -> Self {
        Self { added: matchers.iter().cloned().map(Row::from).collect(), matches: Quota::new(MAX_MATCHES) }
    }

    /// A judgement for each webhook and, if `remediate` is set and anything changes, the remedy.
    pub fn check(
        &self,
        configuration: &Configuration,
        remediate: bool,
    ) -> Result<(Vec<Judgement>, Option<Configuration>), TooManyMatches> {
        let has = |(key, value): (&str, &str)| configuration.metadata["labels"][key] == value;
        let checked = !has(MANAGED) && !has(RESOURCE_MANAGER);
        let remediate = remediate && !has(MANAGED) && !has(EXCLUDED);
        let mut remedy: Option<Configuration> = None;
        let mut judgements = Vec::with_capacity(configuration.webhooks.len());
        for (index, webhook) in configuration.webhooks.iter().enumerate() {
            let faults = webhook.faults();
            let has_invalid_selector = faults.iter().any(|fault| fault.code == "invalid-selector");
            let matches = self
                .matches
                .make(|| self.matches(webhook, has_invalid_selector), |it| it.rows.len())
                .ok_or(TooManyMatches)?;
            judgements.push(matches.judge(webhook, faults, checked));
            if remediate && matches.need_remedy(webhook) {
                matches.remediate(&mut remedy.get_or_insert_with(|| configuration.clone()).webhooks[index]);
            }
        }
        Ok((judgements, remedy))
    }

    fn matches(&self, webhook: &Webhook, has_invalid_selector: bool) -> Matches<'_> {
        let rules: Vec<Rule> = webhook.rules.iter().map(Rule::from).collect();
        let matches = |row: &&Row| {
            // Gardener takes a selector that it cannot parse to match every row, whatever the rule says.
            if has_invalid_selector {
                return !rules.is_empty();
            }
            let matcher = &row.matcher;
            let covers = |rule: &Rule| {
                let mut operations = Matcher::OPERATIONS.into_iter();
                operations
                    .find(|&it| rule.has_operation(it))
                    .is_some_and(|it| rule.covers(&matcher.target(it)))
            };
            let sees_namespace = !matcher.cluster_scoped || matcher.is_for_namespaces();
            rules.iter().any(covers)
                && accepts(&webhook.object_selector, &matcher.object_labels)
                && (!sees_namespace || accepts(&webhook.namespace_selector, &matcher.namespace_labels))
        };
        let [rows, leases] = &*TABLE;
        let named = |group: &str| has_invalid_selector || rules.iter().any(|rule| rule.has_group(group));
        Matches {
            rows: rows.in_groups(named).chain(self.added.in_groups(named)).filter(matches).collect(),
            slows_leases: waits_over(webhook, MAX_LEASE_TIMEOUT)
                && leases.in_groups(named).any(|row| matches(&row)),
        }
    }
}

fn accepts(wanted: &Option<LabelSelector>, labels: &Option<LabelMap>) -> bool {
    wanted.as_ref().zip(labels.as_ref()).is_none_or(|(wanted, labels)| selector::matches(wanted, labels))
}

/// An unset timeout counts as too long, although the API server would store 10.
fn waits_over(webhook: &Webhook, seconds: i32) -> bool {
    webhook.timeout_seconds.is_none_or(|timeout| timeout > seconds)
}

impl Matches<'_> {
    fn judge(&self, webhook: &Webhook, mut findings: Vec<Diagnostic>, checked: bool) -> Judgement {
        let mut matched: Vec<&str> = self.rows.iter().map(|row| row.name.as_str()).collect();
        matched.sort_unstable();
        matched.dedup();
        // Only Gardener's own reasons may make a webhook problematic here.
        findings.iter_mut().for_each(|fault| fault.severity = Severity::Warning);
        if checked {
            self.find(webhook, &matched, &mut findings);
        } else {
            findings.push(Diagnostic::info("not-checked", "Gardener does not check its own configurations"));
        }
        Judgement { matched: matched.into_iter().map(Into::into).collect(), findings }
    }

    fn find(&self, webhook: &Webhook, matched: &[&str], findings: &mut Vec<Diagnostic>) {
        if self.slows_leases {
            let message = "it intercepts leases in kube-system, and can stall leader election; \
                           set timeoutSeconds to 3 or less";
            findings.push(Diagnostic::error("delays-critical-request", message).at("timeoutSeconds"));
        }
        let fails_closed = webhook.failure_policy.as_deref().is_none_or(|policy| policy == "Fail");
        if !matched.is_empty() && (fails_closed || waits_over(webhook, MAX_TIMEOUT)) {
            let (code, field, fix) = if fails_closed {
                ("blocks-critical-request", "rules", "exclude them, or set failurePolicy to Ignore")
            } else {
                ("delays-critical-request", "timeoutSeconds", "set timeoutSeconds to 15 or less")
            };
            let resources = listing(matched);
            let message = format!("it intercepts {resources}, which a cluster needs to wake up; {fix}");
            findings.push(Diagnostic::error(code, message).at(field));
        }
        let pod = Matcher { version: "v1".into(), resource: "pods".into(), ..Matcher::default() };
        let deletion: Target = pod.target(Operation::Delete);
        if fails_closed && webhook.rules.iter().any(|rule| Rule::from(rule).covers(&deletion)) {
            let message =
                "while it is down the Pods that it selects cannot be deleted, which can block hibernation";
            findings.push(Diagnostic::warning("blocks-pod-deletion", message).at("rules"));
        }
    }

    fn need_remedy(&self, webhook: &Webhook) -> bool {
        self.slows_leases
            || waits_over(webhook, MAX_TIMEOUT)
            || !webhook.fails_open() && !self.rows.is_empty()
    }

    fn remediate(&self, webhook: &mut Webhook) {
        if self.slows_leases {
            webhook.timeout_seconds = Some(MAX_LEASE_TIMEOUT);
        } else if waits_over(webhook, MAX_TIMEOUT) {
            webhook.timeout_seconds = Some(MAX_TIMEOUT);
        }
        if webhook.fails_open() || self.rows.is_empty() {
            return;
        }
        let matchers = || self.rows.iter().map(|row| &row.matcher);
        if matchers().any(|matcher| matcher.namespace_labels.is_none() && matcher.object_labels.is_none()) {
            webhook.failure_policy = Some("Ignore".into());
        }
        exclude(&mut webhook.namespace_selector, matchers().flat_map(|matcher| &matcher.namespace_labels));
        exclude(&mut webhook.object_selector, matchers().flat_map(|matcher| &matcher.object_labels));
    }
}

/// Appends `key NotIn [value]` for each distinct label, whatever the selector holds already.
fn exclude<'a>(wanted: &mut Option<LabelSelector>, label_sets: impl Iterator<Item = &'a LabelMap>) {
    let wanted = wanted.get_or_insert_default();
    let mut labels = BTreeSet::new();
    labels.extend(label_sets.flatten());
    for (key, value) in labels {
        wanted.match_expressions.get_or_insert_default().push(selector::requirement(key, "NotIn", [value]));
    }
}
