//! One lane's demands as disjoint webhooks, in the form that the API server stores.

use std::collections::BTreeMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, ServiceReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::context::Context;
use super::demand::{Lane, Settings, Stage};
use super::labels::{Filter, Selector};
use super::lower::UNFILTERED;
use super::merged::Traffic;
use super::naming::filter_suffix;
use super::options::{Endpoint, Narrowing};
use super::regions::{Regions, keys};
use super::rules::Entries;
use super::target::{Place, Target};
use crate::admission::{ClientConfig, Webhook, selector};
use crate::policy::cel::Scope;
use crate::policy::{Family, Operations};

/// How much of the demands' detail the webhooks keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Detail {
    pub filters: Filters,
    /// Whether the rules name resources, rather than everything.
    pub resources: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filters {
    Kept,
    /// Filters that test the same namespace labels become one, across the lane's resources.
    Pooled,
    Dropped,
}

/// The lanes that are served at one path: one, unless a limit made others join it.
pub struct Path<'a> {
    pub lane: &'a Lane,
    pub traffic: Vec<&'a Traffic>,
    pub url_path: String,
    pub name: String,
    pub settings: Settings,
}

/// A webhook's filter, and whether it takes only CONNECT, to which no exemption by object applies.
type Slot = (Rc<Filter>, bool);

impl Path<'_> {
    /// The webhooks, each with the name that it would like.
    pub fn webhooks(&self, context: &Context, detail: Detail) -> Vec<Webhook> {
        let everything = [Scope::Cluster, Scope::Namespaced, Scope::Any].map(Target::everything);
        let widened = |target| {
            let target: &Target = target;
            everything.iter().find(|it| !detail.resources && it.scope == target.scope).unwrap_or(target)
        };
        let spares_connect =
            |target: &Target| !context.not_exempt.object.accepts_all() && target.may_connect();
        let all_wanted = || self.traffic.iter().flat_map(|traffic| &traffic.targets);
        let mut slots: BTreeMap<Slot, Entries<'_>> = BTreeMap::new();
        if context.options.narrowing == Narrowing::Full {
            let pools = if detail.filters == Filters::Pooled { self.pools() } else { HashMap::default() };
            let mut regions = Regions::default();
            for operation in Operations::ALL.each() {
                let mut wanted = Vec::new();
                for (target, asked) in all_wanted() {
                    let filters: Vec<&Filter> = match detail.filters {
                        _ if asked.unfiltered().contains(operation) => vec![&UNFILTERED],
                        Filters::Kept if detail.resources => asked.filters(operation).collect(),
                        Filters::Pooled if target.place() == Place::Namespaced => asked
                            .filters(operation)
                            .filter_map(|it| pools.get(&keys(&it.namespace)))
                            .collect(),
                        _ => asked.filters(operation).take(1).map(|_| &**UNFILTERED).collect(),
                    };
                    wanted.extend((!filters.is_empty()).then(|| (widened(target), filters)));
                }
                for (target, region) in regions.assign(wanted) {
                    let is_apart = operation == Operations::CONNECT && spares_connect(target);
                    for cell in region.iter() {
                        slots.entry((Rc::clone(cell), is_apart)).or_default().add(target, operation);
                    }
                }
            }
            return self.write(context, slots);
        }
        for (target, asked) in all_wanted() {
            let target = widened(target);
            let apart = if spares_connect(target) {
                asked.unfiltered() & Operations::CONNECT
            } else {
                Operations::NONE
            };
            if !apart.is_empty() {
                slots.entry((Rc::default(), true)).or_default().add(target, apart);
            }
            let entries = slots.entry((Rc::default(), false)).or_default();
            if apart.is_empty() && asked.any_operation() {
                entries.add_for_any_operation(target);
                entries.add(target, asked.spelt_out());
            } else {
                entries.add(target, asked.unfiltered() - apart);
            }
        }
        self.write(context, slots)
    }

    /// For each set of namespace labels that filters test, one filter that covers them all.
    fn pools(&self) -> HashMap<Vec<&str>, Filter> {
        let mut groups: HashMap<_, Vec<&Selector>> = HashMap::default();
        for (_, asked) in
            self.traffic.iter().flat_map(|it| &it.targets).filter(|(it, _)| it.place() == Place::Namespaced)
        {
            for filter in asked.filters_that_count() {
                groups.entry(keys(&filter.namespace)).or_default().push(&filter.namespace);
            }
        }
        groups.into_iter().map(|(keys, group)| (keys, Filter::on_namespace(Selector::hull(group)))).collect()
    }

    fn write(&self, context: &Context, slots: BTreeMap<Slot, Entries<'_>>) -> Vec<Webhook> {
        let copies_rules =
            context.options.narrowing == Narrowing::Kyverno && self.lane.family != Family::Classic;
        let mut slots: Vec<_> = slots.into_iter().collect();
        // Namesakes are numbered in this order, which the namespaces that they list do not change.
        slots.sort_by_key(|(_, entries)| entries.first());
        let webhook = |((filter, is_connect), mut entries): (Slot, Entries<'_>)| {
            if !copies_rules {
                entries.prune();
            }
            let rules = Some(entries.rules()).filter(|rules| !rules.is_empty())?;
            let name = format!(
                "{}{}{}",
                self.name,
                filter_suffix(&filter),
                if is_connect { "-connect" } else { "" }
            );
            let (namespace_selector, object_selector) = self.selectors(context, &filter, is_connect);
            Some(Webhook { name, rules, namespace_selector, object_selector, ..self.blank(context) })
        };
        slots.into_iter().filter_map(webhook).collect()
    }

    fn selectors(
        &self,
        context: &Context,
        filter: &Filter,
        is_connect: bool,
    ) -> (Option<LabelSelector>, Option<LabelSelector>) {
        let written =
            self.settings.written_selectors.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let (namespace, object): (Option<LabelSelector>, Option<LabelSelector>) = written.unwrap_or_default();
        let complete = |written: Option<LabelSelector>, own: &Selector, exemption: Option<&LabelSelector>| {
            let mut selector = written.unwrap_or_default();
            let mut terms = selector.match_expressions.take().unwrap_or_default();
            terms.extend(own.requirements());
            for term in exemption.into_iter().flat_map(selector::terms) {
                terms.push(selector::requirement(term.key, term.operator, term.values));
            }
            Some(LabelSelector { match_expressions: (!terms.is_empty()).then_some(terms), ..selector })
        };
        (
            complete(namespace, &filter.namespace, Some(&context.namespace_selector)),
            complete(object, &filter.object, (!is_connect).then_some(&context.object_selector)),
        )
    }

    /// All that the lane's webhooks have in common, with the API server's defaults filled in.
    fn blank(&self, context: &Context) -> Webhook {
        let Self { lane, settings, url_path, .. } = self;
        let ca_bundle = &context.options.ca_bundle;
        let mut client_config = ClientConfig {
            ca_bundle: (!ca_bundle.is_empty()).then(|| BASE64_STANDARD.encode(ca_bundle)),
            ..Default::default()
        };
        match context.options.endpoint.clone() {
            Endpoint::Url(base) => {
                client_config.url = Some(format!("{}{url_path}", base.trim_end_matches('/')))
            }
            Endpoint::Service { namespace, name, port } => {
                client_config.service = Some(ServiceReference {
                    namespace,
                    name,
                    path: Some(url_path.clone()),
                    port: Some(port),
                });
            }
        }
        let own = settings.conditions.iter().map(|(name, expression)| (name, expression));
        let conditions: Vec<_> = (context.conditions().chain(own))
            .map(|(name, expression)| MatchCondition { name: name.clone(), expression: expression.clone() })
            .collect();
        let is_reinvoked = lane.sharing.is_reinvoked() || lane.family == Family::Classic;
        Webhook {
            admission_review_versions: Some(vec!["v1".to_owned()]),
            client_config,
            failure_policy: Some(lane.failure_policy.as_str().to_owned()),
            match_conditions: conditions,
            match_policy: Some(if settings.exact { "Exact" } else { "Equivalent" }.to_owned()),
            reinvocation_policy: (lane.stage == Stage::Mutating)
                .then(|| if is_reinvoked { "IfNeeded" } else { "Never" }.to_owned()),
            side_effects: Some("NoneOnDryRun".to_owned()),
            timeout_seconds: Some(settings.timeout_seconds),
            ..Default::default()
        }
    }
}
