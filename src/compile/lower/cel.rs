//! The narrowest demands of a CEL policy.

use std::ops::BitAnd;
use std::sync::Arc;

use super::{Job, follow_up_operations, for_follow_up, in_namespaces};
use crate::admission::names;
use crate::compile::demand::{Origin, Stage};
use crate::compile::kinds::in_each_scope;
use crate::compile::labels::{Filter, Selector};
use crate::compile::target::{Place, Target};
use crate::diagnostic::Diagnostic;
use crate::policy::cel::{ResourceRule, Scope};
use crate::policy::{CelPolicy, Family, Operations, Policy, allowed_by_cel};

/// Further exclusions are passed over, which only routes more.
const MAX_EXCLUDED_TARGETS: usize = 500;

pub fn stages(policy: &Policy, cel: &CelPolicy) -> &'static [Stage] {
    match policy.kind.family {
        Family::Mutating => &[Stage::Mutating],
        Family::ImageValidating if cel.mutates_digest => &[Stage::Validating, Stage::Mutating],
        _ => &[Stage::Validating],
    }
}

fn written_targets(rule: &ResourceRule) -> impl Iterator<Item = Target> {
    let of_group = move |group| {
        let of_version = move |version| {
            rule.resources.iter().map(move |entry| Target::new(group, version, entry, rule.scope))
        };
        rule.versions.iter().map(String::as_str).flat_map(of_version)
    };
    rule.groups.iter().map(String::as_str).flat_map(of_group).filter(|target| !target.resource.is_empty())
}

/// Every target that the policy's rules name, then the Pod controllers that it also applies to.
pub fn targets<'a>(
    policy: &Policy,
    cel: &'a CelPolicy,
) -> impl Iterator<Item = (Target, &'a ResourceRule, Origin)> {
    let written = (cel.rules.iter().zip(0..)).flat_map(|(rule, index)| {
        written_targets(rule).map(move |target| (target, rule, Origin { index, derived: None }))
    });
    let derived = cel.pod_controllers(policy.kind.family).into_iter().filter_map(|controller| {
        let target = Target::new(controller.group, "v1", controller.resource, Scope::Any);
        Some((target, cel.rules.first()?, Origin { index: 0, derived: Some(controller.template()) }))
    });
    written.chain(derived)
}

/// Adds the policy's demands. Its rules need no discovery, so they always resolve.
pub fn demand(job: &mut Job<'_, '_>, cel: &CelPolicy) -> bool {
    let policy = job.policy;
    let conditions = policy.webhook.conditions.iter();
    let allowed = conditions.map(|it| allowed_by_cel(&it.expression)).fold(Operations::ALL, BitAnd::bitand);
    let excluded: Vec<_> = (cel.excluded.iter())
        .flat_map(|rule| written_targets(rule).map(move |target| (target, rule)))
        .take(MAX_EXCLUDED_TARGETS)
        .collect();
    let excluded_size: usize = excluded.iter().map(|(_, rule)| 1 + rule.names.len()).sum();
    let synchronizes = cel.synchronize && policy.kind.family == Family::Generating;
    for &stage in stages(policy, cel) {
        let mut filters = [const { None }; 3];
        for (written, rule, origin) in targets(policy, cel) {
            if !job.may_name(1) {
                return true;
            }
            for target in scoped(job, written, origin) {
                let place = target.place();
                let filter =
                    filters[place as usize].get_or_insert_with(|| filter(job, cel, place, stage)).clone();
                let Some(filter) = filter else { continue };
                let effort = filter.size() + rule.names.len() + excluded_size;
                let (filter, excluded) = match job.affords(effort) {
                    true => (with_names(filter, rule, place, stage), excluded.as_slice()),
                    false => (Some(Arc::clone(&job.confinement)), &[][..]),
                };
                let Some(filter) = filter else { continue };
                let target = Arc::new(target);
                let covering: Vec<_> =
                    excluded.iter().filter(|(it, _)| it.covers(&target)).map(|it| it.1).collect();
                let whole = covering.iter().filter(|it| it.names.is_empty());
                let mut operations = whole.fold(rule.operations & allowed, |left, it| left - it.operations);
                if synchronizes && !operations.is_empty() {
                    job.ask(stage, &target, follow_up_operations(), &for_follow_up(&filter, place), origin);
                    operations = operations - follow_up_operations();
                }
                if covering.is_empty() || !has_name_label(place, stage) {
                    job.ask(stage, &target, operations, &filter, origin);
                    continue;
                }
                for operation in operations.each() {
                    let names = covering
                        .iter()
                        .filter(|it| it.operations.contains(operation))
                        .flat_map(|it| &it.names);
                    let names: Vec<_> = names.filter(|name| names::is_dns_label(name)).cloned().collect();
                    let rest =
                        in_namespaces(&names).map(|listed| filter.minus(&Filter::on_namespace(listed)));
                    for part in rest.unwrap_or_else(|| vec![Filter::clone(&filter)]) {
                        job.ask(stage, &target, operation, &Arc::new(part), origin);
                    }
                }
            }
        }
    }
    true
}

/// The target in the scope that the catalog knows it to have, or else in each that it may have.
fn scoped(job: &mut Job<'_, '_>, target: Target, origin: Origin) -> Vec<Target> {
    let catalog = &job.context.catalog;
    if let Some(served) = catalog.by_resource(&target.group, &target.version, &target.resource, "") {
        let scope = Scope::of(served.namespaced);
        let is_in_scope = target.scope == Scope::Any || target.scope == scope;
        return if is_in_scope { vec![Target { scope, ..target }] } else { Vec::new() };
    }
    if let Some(message) = catalog.doubt_about_resource(&target.group, &target.resource) {
        let field = format!("spec.matchConstraints.resourceRules[{}].resources", origin.index);
        job.report(Diagnostic::warning("unknown-resource", message).at(field));
    }
    in_each_scope(&target)
}

fn filter(job: &Job<'_, '_>, cel: &CelPolicy, place: Place, stage: Stage) -> Option<Arc<Filter>> {
    if cel.namespace_selector.is_none() && cel.object_selector.is_none() {
        return Some(Arc::clone(&job.confinement));
    }
    let of = |written: &Option<_>| written.as_ref().map_or(Some(Selector::default()), Selector::of);
    let namespace = match place {
        Place::Namespaced if job.policy.namespace().is_some() => job.confinement.namespace.clone(),
        Place::Namespaced => of(&cel.namespace_selector)?,
        // The selector tests a Namespace's own labels, which a mutation or an update may change.
        Place::Namespace if stage == Stage::Validating && job.policy.kind.family != Family::Generating => {
            of(&cel.namespace_selector)?
        }
        Place::Namespace | Place::Cluster => Selector::default(),
    };
    Some(Arc::new(Filter { namespace, object: of(&cel.object_selector)? }))
}

/// Only a Namespace has its name in a label, and only once it has been mutated.
fn has_name_label(place: Place, stage: Stage) -> bool {
    place == Place::Namespace && stage == Stage::Validating
}

fn with_names(filter: Arc<Filter>, rule: &ResourceRule, place: Place, stage: Stage) -> Option<Arc<Filter>> {
    if !has_name_label(place, stage)
        || rule.names.is_empty()
        || !rule.names.iter().all(|it| names::is_dns_label(it))
    {
        return Some(filter);
    }
    filter.and(&Filter::on_namespace(in_namespaces(&rule.names)?)).map(Arc::new)
}
