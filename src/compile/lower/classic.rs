//! The narrowest demands of a ClusterPolicy or Policy.

use std::ops::{BitAnd, BitOr};
use std::rc::Rc;
use std::sync::Arc;

use super::{Job, follow_up_operations, for_follow_up, in_namespaces, terms};
use crate::admission::names;
use crate::catalog::split_api_version;
use crate::compile::demand::{Origin, Stage};
use crate::compile::kinds::{Resolution, Targets};
use crate::compile::labels::{Filter, Selector};
use crate::compile::target::{Place, Target};
use crate::diagnostic::Diagnostic;
use crate::policy::classic::{GeneratedKind, Rule};
use crate::policy::controllers::{ANNOTATION, Derivation, lists_pod};
use crate::policy::filter::{Block, Form, Match};
use crate::policy::{ClassicPolicy, Operations, allowed_by_cel};

/// An exclusion that would cut a filter into more parts, or give one more terms, is passed over,
/// which only routes more.
const MAX_ALTERNATIVES: usize = 16;
const MAX_TERMS: usize = 16;

/// Every generated object has this label, whichever engine made it.
const GENERATED_LABEL: &str = "generate.kyverno.io/policy-name";

pub fn mutates(policy: &ClassicPolicy) -> bool {
    policy.rules.iter().any(|rule| rule.actions.mutates || rule.actions.verifies_images)
}

/// The operations that a rule needs on a target when its block lists none; `None` if the rule has
/// nothing to do at this stage.
pub fn default_operations(rule: &Rule, stage: Stage) -> Option<Operations> {
    let actions = rule.actions;
    let writes = Operations::ALL - Operations::DELETE;
    match stage {
        Stage::Validating if actions.validates || actions.mutates_existing || actions.requires_images => {
            Some(Operations::ALL)
        }
        Stage::Validating => rule.generate.as_ref().map(|_| writes),
        Stage::Mutating => {
            (actions.mutates || actions.verifies_images || actions.verifies_manifests).then_some(writes)
        }
    }
}

/// A rule as written, or as derived for Pod controllers.
#[derive(Clone, Copy)]
pub struct Variant<'a> {
    pub rule: &'a Rule,
    pub derivation: Option<&'a Derivation<'a>>,
    pub origin: Origin,
}

pub fn variants<'a>(
    policy: &'a ClassicPolicy,
    derivations: &'a [Derivation<'a>],
) -> impl Iterator<Item = Variant<'a>> {
    policy.rules.iter().zip(0..).flat_map(move |(rule, index)| {
        let derived = if !derivations.is_empty() && rule.has_derived_rules() { derivations } else { &[] };
        [None].into_iter().chain(derived.iter().map(Some)).map(move |derivation| Variant {
            rule,
            derivation,
            origin: Origin { index, derived: derivation.map(|it| it.template) },
        })
    })
}

impl<'a> Variant<'a> {
    /// The kinds of a block of `match`. One that a derived rule leaves alone is the written rule's.
    pub fn matched_kinds(&self, block: &'a Block) -> Vec<&'a str> {
        match self.derivation {
            Some(derived) if derived.replaces(self.rule.matches.form, block) => derived.kinds.clone(),
            _ => block.kinds.iter().map(String::as_str).collect(),
        }
    }

    pub fn excluded_kinds(&self, block: &'a Block) -> Vec<&'a str> {
        match self.derivation {
            Some(derived) if lists_pod(block) => derived.kinds.clone(),
            _ => block.kinds.iter().map(String::as_str).collect(),
        }
    }
}

/// Adds the policy's demands, and tells whether any of its kinds resolves.
pub fn demand(job: &mut Job<'_, '_>, policy: &ClassicPolicy) -> bool {
    let derivations = policy.derivations();
    let resolves = report_kinds(job, policy, &derivations);
    let conditions = job.policy.webhook.conditions.iter();
    let allowed = conditions.map(|it| allowed_by_cel(&it.expression)).fold(Operations::ALL, BitAnd::bitand);
    let stages: &[_] =
        if mutates(policy) { &[Stage::Validating, Stage::Mutating] } else { &[Stage::Validating] };
    for variant in variants(policy, &derivations) {
        for &stage in stages {
            if let Some(defaults) = default_operations(variant.rule, stage) {
                RuleJob { job, variant, stage, defaults, allowed: allowed & variant.rule.operations }.run();
            }
        }
        let generated = variant.rule.generate.iter().filter(|it| it.synchronize).flat_map(|it| &it.kinds);
        generated.for_each(|kind| demand_generated(job, kind, variant.origin));
    }
    resolves
}

fn report_kinds(job: &mut Job<'_, '_>, policy: &ClassicPolicy, derivations: &[Derivation<'_>]) -> bool {
    let mut resolves = false;
    for (index, Rule { matches, .. }) in policy.rules.iter().enumerate() {
        for (position, block) in matches.blocks.iter().enumerate() {
            for (item, kind) in block.kinds.iter().enumerate() {
                let resolution = job.kinds.resolve(kind);
                resolves |= !resolution.routed.is_empty();
                report(job, &resolution, || {
                    format!("spec.rules[{index}].match{}.resources.kinds[{item}]", matches.path_of(position))
                });
            }
        }
    }
    for kind in derivations.iter().filter(|_| policy.controllers.is_some()).flat_map(|it| &it.kinds) {
        let resolution = job.kinds.resolve(kind);
        report(job, &resolution, || format!("metadata.annotations.{ANNOTATION}"));
    }
    resolves
}

fn report(job: &mut Job<'_, '_>, resolution: &Resolution, field: impl FnOnce() -> String) {
    if let Some(diagnostic) = &resolution.diagnostic {
        job.report(diagnostic.clone().at(field()));
    }
}

/// One variant of a rule at one stage.
struct RuleJob<'j, 'a, 'b, 'r> {
    job: &'j mut Job<'a, 'b>,
    variant: Variant<'r>,
    stage: Stage,
    defaults: Operations,
    allowed: Operations,
}

/// Blocks of `exclude` that must all hold, with the targets that each names.
type Exclusion<'r> = Vec<(&'r Block, Vec<Rc<Resolution>>)>;

/// The groups of blocks of which one must hold in full.
fn alternatives(stated: &Match) -> std::slice::Chunks<'_, Block> {
    stated.blocks.chunks(if stated.form == Form::All { stated.blocks.len().max(1) } else { 1 })
}

impl<'r> RuleJob<'_, '_, '_, 'r> {
    fn run(mut self) {
        let rule = self.variant.rule;
        let exclusions = self.exclusions();
        let weigh = |(block, kinds): &(&Block, Vec<Rc<Resolution>>)| {
            terms::size(block) + kinds.iter().map(|it| it.named.len()).sum::<usize>()
        };
        let exclusions_size: usize = exclusions.iter().flatten().map(weigh).sum();
        let synchronizes =
            self.stage == Stage::Validating && rule.generate.as_ref().is_some_and(|it| it.synchronize);
        for blocks in alternatives(&rule.matches) {
            if self.job.is_full() {
                return;
            }
            let listed = blocks
                .iter()
                .map(|block| block.operations)
                .filter(|it| !it.is_empty())
                .reduce(BitAnd::bitand);
            let mut operations = listed.unwrap_or(self.defaults) & self.allowed;
            let targets = self.targets(blocks);
            if synchronizes {
                operations = operations - follow_up_operations();
            }
            let mut filters = [const { None }; 3];
            for target in &targets {
                let place = target.place();
                let Some(filter) =
                    filters[place as usize].get_or_insert_with(|| self.filter(blocks, place)).clone()
                else {
                    continue;
                };
                // The engine takes any kind called Namespace for a namespace, and tests its name.
                let is_namesake = target.resource == "namespaces" && place == Place::Namespaced;
                let keeps_filter = !is_namesake && self.job.affords(filter.size());
                let filter = if keeps_filter { filter } else { Arc::clone(&self.job.confinement) };
                // Each exclusion copies the filter as those before it left it.
                let effort = exclusions.len() * (exclusions_size + filter.size() + targets.len());
                let exclusions =
                    if keeps_filter && self.job.affords(effort) { exclusions.as_slice() } else { &[] };
                let applying: Vec<_> =
                    exclusions.iter().filter_map(|it| self.excluded(it, target, &targets)).collect();
                self.ask(target, operations, &filter, &applying, false);
                if synchronizes {
                    self.ask(target, follow_up_operations(), &filter, &applying, true);
                }
            }
        }
    }

    fn exclusions(&mut self) -> Vec<Exclusion<'r>> {
        let variant = self.variant;
        let mut resolve = |block: &'r Block| {
            (
                block,
                variant.excluded_kinds(block).into_iter().map(|kind| self.job.kinds.resolve(kind)).collect(),
            )
        };
        alternatives(&variant.rule.excludes).map(|blocks| blocks.iter().map(&mut resolve).collect()).collect()
    }

    /// The targets that all of the blocks name.
    fn targets(&mut self, blocks: &'r [Block]) -> Targets {
        let mut common: Option<Targets> = None;
        for block in blocks.iter().filter(|block| !block.kinds.is_empty()) {
            let mut named = Targets::new();
            for kind in self.variant.matched_kinds(block) {
                let resolution = self.job.kinds.resolve(kind);
                if !self.job.may_name(resolution.routed.len()) {
                    return Targets::new();
                }
                named.extend(resolution.routed.iter().cloned());
            }
            common = Some(match common {
                None => named,
                Some(so_far) if !self.job.affords(so_far.len() * named.len()) => so_far,
                Some(so_far) => {
                    let mut both: Vec<_> =
                        so_far.iter().flat_map(|a| named.iter().filter_map(|b| a.meet(b))).collect();
                    both.sort();
                    both.dedup();
                    both.into_iter().map(Arc::new).collect()
                }
            });
        }
        common.unwrap_or_default()
    }

    fn filter(&self, blocks: &[Block], place: Place) -> Option<Arc<Filter>> {
        let generates = self.variant.rule.generate.is_some();
        // Leaving a block's terms out only routes more.
        let mut filtering = blocks.iter().filter(|block| terms::has_filter(block)).take(MAX_ALTERNATIVES);
        filtering.try_fold(Arc::clone(&self.job.confinement), |so_far, block| {
            so_far.and(&terms::at_least(block, place, self.stage, generates)?).map(Arc::new)
        })
    }

    /// The operations and labels for which the exclusion surely holds on `target`.
    fn excluded(
        &self,
        exclusion: &Exclusion<'_>,
        target: &Target,
        matched: &Targets,
    ) -> Option<(Operations, Filter)> {
        exclusion.iter().try_fold(
            (Operations::ALL, Filter::default()),
            |(operations, filter), (block, kinds)| {
                let names =
                    |target: &Target| kinds.iter().flat_map(|it| &it.named).any(|it| it.covers(target));
                // With one version's rule gone, its requests would arrive converted to another's.
                let mut versions = matched.iter().filter(|other| other.class() == target.class());
                if !block.kinds.is_empty() && !versions.all(|version| names(version)) {
                    return None;
                }
                let listed = if block.operations.is_empty() { Operations::ALL } else { block.operations };
                Some((operations & listed, filter.and(&terms::at_most(block, target.place(), self.stage)?)?))
            },
        )
    }

    fn ask(
        &mut self,
        target: &Arc<Target>,
        operations: Operations,
        filter: &Arc<Filter>,
        excluded: &[(Operations, Filter)],
        follows_up: bool,
    ) {
        let (stage, origin) = (self.stage, self.variant.origin);
        let mut ask = |operations, filter: &Arc<Filter>| {
            let filter = if follows_up { &for_follow_up(filter, target.place()) } else { filter };
            self.job.ask(stage, target, operations, filter, origin);
        };
        if excluded.is_empty() {
            return ask(operations, filter);
        }
        let applying = |operation| {
            let needed = if follows_up { Operations::ALL } else { operation };
            let sees_labels = stage == Stage::Validating && operation != Operations::CONNECT;
            excluded
                .iter()
                .map(move |(listed, it)| listed.contains(needed) && (sees_labels || it.object.accepts_all()))
        };
        let mut left = operations;
        while let Some(first) = left.each().next() {
            let alike = left.each().filter(|&it| applying(it).eq(applying(first))).fold(first, BitOr::bitor);
            left = left - alike;
            let mut parts = vec![Filter::clone(filter)];
            for ((_, exclusion), _) in excluded.iter().zip(applying(first)).filter(|(_, applies)| *applies) {
                let rest: Vec<_> = parts.iter().flat_map(|part| part.minus(exclusion)).collect();
                if rest.len() <= MAX_ALTERNATIVES && rest.iter().all(|part| part.terms() <= MAX_TERMS) {
                    parts = rest;
                }
            }
            parts.into_iter().for_each(|part| ask(alike, &Arc::new(part)));
        }
    }
}

/// A synchronized rule follows what it generated, and what it clones. Neither need satisfy the
/// trigger's filter.
fn demand_generated(job: &mut Job<'_, '_>, generated: &GeneratedKind, origin: Origin) {
    let is_variable = |text: &str| text.contains("{{") || text.contains("$(");
    let has_group = !generated.api_version.is_empty() && !is_variable(&generated.api_version);
    let kind = if is_variable(&generated.kind) { "*" } else { &generated.kind };
    let group = split_api_version(&generated.api_version).0;
    let resolution =
        job.kinds.resolve(&if has_group { format!("{group}/*/{kind}") } else { kind.to_owned() });
    report(job, &resolution, || generated.field.clone());
    if !job.may_name(resolution.routed.len()) {
        return;
    }

    let confined = |job: &Job<'_, '_>, filter: Option<Filter>| job.confinement.and(&filter?).map(Arc::new);
    let generated_objects =
        confined(job, Selector::default().with(GENERATED_LABEL, "Exists", &[]).map(Filter::on_object));
    let source_namespace = generated.source_namespace.as_ref();
    let sources = source_namespace.map(|name| match names::is_dns_label(name) {
        true => in_namespaces(std::slice::from_ref(name)).map(Filter::on_namespace),
        false => Some(Filter::default()),
    });
    let sources = confined(job, sources.flatten());
    if source_namespace.is_some() && kind == "*" {
        let message = "the kind to clone is a variable, so every kind is routed to see the source change";
        job.report(Diagnostic::warning("variable-kind", message).at(generated.field.clone()));
    }
    let writes = Operations::ALL - Operations::CONNECT;
    for target in resolution.routed.iter().filter(|it| resolution.is_guessed || it.subresource.is_empty()) {
        let is_namespaced = target.place() == Place::Namespaced;
        let sources = if is_namespaced { sources.clone() } else { sources.as_ref().map(|_| Arc::default()) };
        for filter in generated_objects.iter().chain(&sources) {
            job.ask(Stage::Validating, target, writes, filter, origin);
        }
    }
}
