//! The demands that Kyverno itself hands to the API server: kinds and operations, and a CEL
//! policy's rules and selectors as written.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::Serialize;

use super::classic::{Variant, default_operations, mutates, variants};
use super::{Job, MAX_DEMANDS, UNFILTERED, cel, terms};
use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::admission::selector::requirement;
use crate::compile::demand::Stage;
use crate::policy::cel::Scope;
use crate::policy::filter::Form;
use crate::policy::{Body, CelPolicy, ClassicPolicy, Family, Operations, Policy};

pub fn demand(job: &mut Job<'_, '_>) {
    match &job.policy.body {
        Body::Classic(policy) => demand_classic(job, policy),
        Body::Cel(policy) => demand_cel(job, policy),
    }
}

fn demand_classic(job: &mut Job<'_, '_>, policy: &ClassicPolicy) {
    let derivations = policy.derivations();
    let stages: &[_] =
        if mutates(policy) { &[Stage::Validating, Stage::Mutating] } else { &[Stage::Validating] };
    for variant in variants(policy, &derivations) {
        for &stage in stages {
            let generate = variant.rule.generate.as_ref();
            let defaults =
                generate.map(|_| Operations::ALL).or_else(|| default_operations(variant.rule, stage));
            let Some(defaults) = defaults else { continue };
            let generated = generate.iter().flat_map(|it| &it.kinds).map(|it| it.kind.as_str());
            let generated = generated.map(|kind| (kind, Operations::ALL - Operations::CONNECT, false));
            for (kind, operations, is_default) in matched(variant, defaults).into_iter().chain(generated) {
                let resolution = job.kinds.resolve(kind);
                if !job.may_name(resolution.as_kyverno.len()) {
                    return;
                }
                for target in &resolution.as_kyverno {
                    // Kyverno gives a mutation no CONNECT, and so never sees the exec that it names.
                    let drops_connect = is_default && defaults != Operations::ALL && !target.may_connect();
                    let operations =
                        if drops_connect { operations - Operations::CONNECT } else { operations };
                    let is_confined = job.policy.kind.namespaced && (target.is_wildcard());
                    let target =
                        if is_confined { &Arc::new(target.in_scope(Scope::Namespaced)) } else { target };
                    job.push(stage, target, operations, &UNFILTERED, variant.origin);
                }
            }
        }
    }
}

/// Each kind of the match with its operations, and whether those are the defaults. Only an
/// exclusion by nothing but kinds, spelt alike, and operations takes any away.
fn matched(variant: Variant<'_>, defaults: Operations) -> Vec<(&str, Operations, bool)> {
    let Variant { rule, .. } = variant;
    let mut removed: BTreeMap<Option<&str>, Operations> = BTreeMap::new();
    for block in rule.excludes.blocks.iter().filter(|_| rule.excludes.form == Form::Any) {
        if block.incomplete
            || block.is_empty()
            || terms::has_filter(block)
            || block.tests_annotations()
            || block.tests_user()
        {
            continue;
        }
        let operations = if block.operations.is_empty() { Operations::ALL } else { block.operations };
        let kinds = variant.excluded_kinds(block).into_iter().map(Some);
        for kind in kinds.chain(block.kinds.is_empty().then_some(None)) {
            let so_far = removed.entry(kind).or_default();
            *so_far = *so_far | operations;
        }
    }
    let removed = |kind| removed.get(&kind).copied().unwrap_or_default();
    let mut kinds = Vec::new();
    for block in &rule.matches.blocks {
        let is_default = block.operations.is_empty();
        let operations = if is_default { defaults } else { block.operations } - removed(None);
        kinds.extend(
            variant
                .matched_kinds(block)
                .into_iter()
                .map(|it| (it, operations - removed(Some(it)), is_default)),
        );
    }
    kinds
}

fn demand_cel(job: &mut Job<'_, '_>, policy: &CelPolicy) {
    let generates = job.policy.kind.family == Family::Generating;
    for &stage in cel::stages(job.policy, policy) {
        for (target, rule, origin) in cel::targets(job.policy, policy).take(MAX_DEMANDS) {
            job.push(
                stage,
                &target.into(),
                if generates { Operations::ALL } else { rule.operations },
                &UNFILTERED,
                origin,
            );
            if let Some(added) = job.demands[stage as usize].last_mut() {
                added.any_operation = rule.any_operation && !generates;
            }
        }
    }
}

/// A selector with its fields in Go's order, because Kyverno's webhook names hold a digest of it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AsInGo<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    match_labels: &'a Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    match_expressions: &'a Option<Vec<LabelSelectorRequirement>>,
}

/// The JSON of `[namespaceSelector, objectSelector]`, unless the policy has neither.
pub fn selectors(policy: &Policy, cel: &CelPolicy) -> Option<String> {
    let own_namespace = policy.namespace().map(|name| LabelSelector {
        match_expressions: Some(vec![requirement(NAMESPACE_NAME_LABEL, "In", [name])]),
        match_labels: None,
    });
    let pair = [own_namespace.as_ref().or(cel.namespace_selector.as_ref()), cel.object_selector.as_ref()];
    if pair == [None, None] {
        return None;
    }
    let pair = pair.map(|it| {
        it.map(|it| AsInGo { match_labels: &it.match_labels, match_expressions: &it.match_expressions })
    });
    serde_json::to_string(&pair).ok()
}
