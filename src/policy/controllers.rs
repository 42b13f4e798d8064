//! Which Pod controllers a policy about Pods also applies to (Kyverno's "autogen").

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use super::Family;
use super::cel::CelPolicy;
use super::classic::{ClassicPolicy, Rule};
use super::filter::{Block, Form};
use crate::admission::names::short_digest;
use crate::catalog::KindSelector;

pub const ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";
/// The start of a derived rule's name.
pub const PREFIX: &str = "autogen-";
const MAX_NAME_BYTES: usize = 63;

#[derive(Debug, PartialEq, Eq)]
pub struct Controller {
    pub group: &'static str,
    pub resource: &'static str,
    pub kind: &'static str,
    /// As a classic rule names it. Every controller is at version `v1`.
    pub selector: &'static str,
}

const fn controller(
    group: &'static str,
    resource: &'static str,
    kind: &'static str,
    selector: &'static str,
) -> Controller {
    Controller { group, resource, kind, selector }
}

/// Sorted by kind.
pub static CONTROLLERS: [Controller; 7] = [
    controller("batch", "cronjobs", "CronJob", "batch/v1/CronJob"),
    controller("apps", "daemonsets", "DaemonSet", "apps/v1/DaemonSet"),
    controller("apps", "deployments", "Deployment", "apps/v1/Deployment"),
    controller("batch", "jobs", "Job", "batch/v1/Job"),
    controller("apps", "replicasets", "ReplicaSet", "apps/v1/ReplicaSet"),
    controller("", "replicationcontrollers", "ReplicationController", "v1/ReplicationController"),
    controller("apps", "statefulsets", "StatefulSet", "apps/v1/StatefulSet"),
];

/// Where a controller keeps its Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Template {
    Default,
    CronJob,
}

impl Template {
    pub fn path(self) -> &'static str {
        match self {
            Self::Default => "spec.template",
            Self::CronJob => "spec.jobTemplate.spec.template",
        }
    }

    /// Kyverno's name for what is derived from `rule`.
    pub fn rule_name(self, rule: &str) -> String {
        let mut name = [PREFIX, if self == Self::CronJob { "cronjob-" } else { "" }, rule].concat();
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name
    }
}

impl Controller {
    pub fn template(&self) -> Template {
        if self.kind == "CronJob" { Template::CronJob } else { Template::Default }
    }
}

/// One rule to derive from each of a classic policy's Pod rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Derivation<'a> {
    pub template: Template,
    /// Kind selectors.
    pub kinds: Vec<&'a str>,
}

impl Derivation<'_> {
    /// Whether the derived rule has `kinds` in place of this block's own. Kyverno's CronJob rule
    /// takes over every block, whatever it named.
    pub fn replaces(&self, form: Form, block: &Block) -> bool {
        match form {
            Form::Bare => !block.kinds.is_empty(),
            Form::Any | Form::All => self.template == Template::CronJob || lists_pod(block),
        }
    }
}

/// The selector's subresource, if its kind is Pod.
fn pod_subresource(selector: &str) -> Option<String> {
    match selector {
        "Pod" => Some(String::new()),
        _ if !selector.contains("Pod") => None,
        _ => KindSelector::parse(selector)
            .ok()
            .filter(|it| it.kind == "Pod")
            .map(|it| it.subresource.to_string()),
    }
}

pub fn lists_pod(block: &Block) -> bool {
    block.kinds.iter().any(|kind| pod_subresource(kind).is_some())
}

impl ClassicPolicy {
    /// What is derived from each rule that [`Rule::has_derived_rules`], in order.
    pub fn derivations(&self) -> Cow<'_, [Derivation<'_>]> {
        static FOR_ALL: LazyLock<Vec<Derivation>> =
            LazyLock::new(|| ClassicPolicy::derivations_for(CONTROLLERS.iter().map(|it| it.kind)));
        match self.controllers.as_deref() {
            _ if !self.suits_controllers() => Cow::default(),
            None | Some("all") => FOR_ALL.as_slice().into(),
            Some(list) => {
                let listed = list.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "none"));
                Self::derivations_for(listed).into()
            }
        }
    }

    fn derivations_for<'a>(controllers: impl Iterator<Item = &'a str>) -> Vec<Derivation<'a>> {
        let mut listed: Vec<_> = controllers.collect();
        listed.sort_unstable();
        listed.dedup();
        let (cron, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(|name| *name == "CronJob");
        let qualify = |names: Vec<_>| {
            let known = |name: &&str| CONTROLLERS.iter().find(|it| it.kind == *name).map(|it| it.selector);
            let built_in: Vec<_> = names.iter().filter_map(known).collect();
            // Custom controllers count only when they are listed without built-in ones.
            if built_in.is_empty() { names } else { built_in }
        };
        [(Template::Default, qualify(others)), (Template::CronJob, qualify(cron))]
            .into_iter()
            .filter(|(_, kinds)| !kinds.is_empty())
            .map(|(template, kinds)| Derivation { template, kinds })
            .collect()
    }

    /// Each derived rule: the index of the written one, its derivation and its name. A name that cutting
    /// has made another's ends in a hash instead.
    pub fn derived_rules<'d>(
        &self,
        derivations: &'d [Derivation<'d>],
    ) -> impl Iterator<Item = (usize, &'d Derivation<'d>, String)> {
        let written = self.rules.iter().enumerate().filter(|(_, rule)| rule.has_derived_rules());
        let pairs =
            written.flat_map(move |(index, rule)| derivations.iter().map(move |it| (index, rule, it)));
        let mut taken = HashSet::new();
        pairs.map(move |(index, rule, derivation)| {
            let mut name = derivation.template.rule_name(&rule.name);
            if !taken.insert(name.clone()) {
                let hash = short_digest(&[derivation.template.path(), &rule.name].concat());
                name =
                    format!("{}-{hash}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - hash.len() - 1)]);
            }
            (index, derivation, name)
        })
    }

    /// A term about the Pod's own name or labels has no counterpart on its controller.
    fn suits_controllers(&self) -> bool {
        let blocks =
            || self.rules.iter().flat_map(|rule| rule.matches.blocks.iter().chain(&rule.excludes.blocks));
        let is_about_the_pod_itself = |block: &Block| {
            !block.names.is_empty()
                || block.selector.is_some()
                || block.annotations.is_some()
                || (block.kinds.len() > 1 && lists_pod(block))
        };
        let is_workload = |kind: &String| {
            pod_subresource(kind).is_some_and(|sub| sub.is_empty())
                || CONTROLLERS.iter().any(|it| it.kind == kind)
        };
        !self.rules.iter().any(|rule| rule.generate.is_some() || rule.actions.uses_json_patch)
            && !blocks().any(is_about_the_pod_itself)
            && blocks().flat_map(|block| &block.kinds).any(is_workload)
    }
}

impl Rule {
    /// Whether the policy's derivations apply to this rule.
    pub fn has_derived_rules(&self) -> bool {
        self.actions.fits_controllers
            && !self.name.starts_with(PREFIX)
            && self.matches.blocks.iter().any(lists_pod)
            && (self.excludes.kinds().next().is_none() || self.excludes.blocks.iter().any(lists_pod))
    }
}

impl CelPolicy {
    /// The controllers that the policy also applies to, sorted by kind.
    pub fn pod_controllers(&self, family: Family) -> Vec<&'static Controller> {
        let selects_objects =
            self.object_selector.as_ref().is_some_and(|selector| *selector != Default::default());
        let is_about_pods = matches!(self.rules.as_slice(), [rule]
            if rule.groups == [""] && rule.versions == ["v1"] && rule.resources == ["pods"] && rule.names.is_empty());
        if family == Family::Generating || !is_about_pods || selects_objects || !self.excluded.is_empty() {
            return Vec::new();
        }
        let is_listed =
            |resource| self.controllers.as_ref().is_none_or(|listed| listed.iter().any(|it| it == resource));
        // These policy kinds never apply to a ReplicationController.
        CONTROLLERS.iter().filter(|it| !it.group.is_empty() && is_listed(it.resource)).collect()
    }
}
