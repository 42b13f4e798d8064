//! Does a webhook get a critical request? Such a request is a class and not one object, so the answer
//! may be "perhaps", which counts as yes and carries its reason.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::table::{ObjectLabels, Place, PossibleLabels, Probe, TABLE};
use crate::admission::conditions::{Conditions, Decision, Gaps};
use crate::admission::inventory::{LabelMap, Surroundings};
use crate::admission::names::{NAMESPACE_NAME_LABEL, is_dns_label};
use crate::admission::selector::{self, LabelSelector, NamespaceLabels, Term};
use crate::admission::{Equivalent, Operation, Request, Webhook};
use crate::glob;

const NO_LABELS: &LabelMap = &LabelMap::new();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    No,
    Yes,
    Perhaps(String),
    /// A matchCondition fails, which refuses the request even while the webhook is up.
    Denied(String),
}

impl Reach {
    fn when(reached: bool) -> Self {
        if reached { Self::Yes } else { Self::No }
    }

    /// Both must let the request through; the first doubt stays.
    fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::No => Self::No,
            Self::Yes => next(),
            doubt if next() != Self::No => doubt,
            _ => Self::No,
        }
    }
}

/// A webhook's selectors and conditions, ready for many probes.
pub struct Filters<'a> {
    webhook: &'a Webhook,
    surroundings: &'a Surroundings,
    /// The namespace of its Service, or empty.
    pub own_namespace: &'a str,
    conditions: OnceCell<Conditions<'a>>,
    system_objects: OnceCell<Reach>,
    system_pods: OnceCell<Reach>,
    own_pods: OnceCell<Reach>,
}

impl<'a> Filters<'a> {
    pub fn new(webhook: &'a Webhook, surroundings: &'a Surroundings) -> Self {
        Self {
            webhook,
            surroundings,
            own_namespace: own_namespace(webhook).unwrap_or_default(),
            conditions: OnceCell::new(),
            system_objects: OnceCell::new(),
            system_pods: OnceCell::new(),
            own_pods: OnceCell::new(),
        }
    }

    /// For a probe that a rule covers, perhaps as `equivalent`.
    pub fn reach(&self, probe: &Probe, equivalent: Option<&Equivalent>, place: &Place, name: &str) -> Reach {
        let objects = || match &self.webhook.object_selector {
            Some(wanted) if !selector::is_empty(wanted) => self.objects(wanted, probe, place),
            _ => Reach::Yes,
        };
        let namespace = match &self.webhook.namespace_selector {
            Some(wanted) if !selector::is_empty(wanted) => self.namespace("namespaceSelector", wanted, place),
            _ => Reach::Yes,
        };
        namespace.and(objects).and(|| self.conditions(probe, equivalent, place, name))
    }

    fn namespace(&self, field: &str, wanted: &LabelSelector, place: &Place) -> Reach {
        let name = place.name(self.own_namespace);
        let known = match place {
            Place::Cluster => return Reach::Yes,
            Place::Anywhere => {
                return Reach::Perhaps(format!("its {field} clears no namespace of unknown labels"));
            }
            Place::Labelled(labels) => Some(labels),
            Place::Named(_) | Place::Own => self.surroundings.namespaces.get(name),
        };
        let labels = NamespaceLabels { name, labels: known.unwrap_or(NO_LABELS) };
        Reach::when(selector::matches(wanted, &labels)).and(|| {
            match selector::terms(wanted).find(|term| known.is_none() && term.key != NAMESPACE_NAME_LABEL) {
                Some(term) => Reach::Perhaps(format!("the namespace is taken to have no label {}", term.key)),
                None => Reach::Yes,
            }
        })
    }

    fn objects(&self, wanted: &LabelSelector, probe: &Probe, place: &Place) -> Reach {
        let guess = |sure: bool, known: &LabelMap, possible: &[PossibleLabels]| match sure {
            true => Reach::Yes,
            false if may_select(wanted, known, possible) => {
                Reach::Perhaps("the labels that its objectSelector reads are not known".into())
            }
            false => Reach::No,
        };
        let cached = |cell: &OnceCell<Reach>, decide: &dyn Fn() -> Reach| cell.get_or_init(decide).clone();
        match &probe.row.labels {
            ObjectLabels::None => Reach::when(selector::matches(wanted, NO_LABELS)),
            ObjectLabels::Exactly(labels) => Reach::when(selector::matches(wanted, labels)),
            ObjectLabels::Any => {
                Reach::Perhaps("its objectSelector clears no object of unknown labels".into())
            }
            ObjectLabels::System if probe.request.is_for_namespace() => {
                self.namespace("objectSelector", wanted, place)
            }
            ObjectLabels::System => cached(&self.system_objects, &|| {
                guess(selector::matches(wanted, NO_LABELS), NO_LABELS, &TABLE.labels.system)
            }),
            ObjectLabels::Pod if *place == Place::Own => cached(&self.own_pods, &|| {
                let service = self.webhook.client_config.service.as_ref();
                let known = service.and_then(|it| self.surroundings.pod_labels(&it.namespace, &it.name));
                let known = known.unwrap_or(NO_LABELS);
                let decided = selector::terms(wanted).all(|term| known.contains_key(term.key));
                guess(decided && selector::matches(wanted, known), known, &TABLE.labels.pod)
            }),
            ObjectLabels::Pod => cached(&self.system_pods, &|| {
                let sure = TABLE.system_pods.iter().any(|labels| selector::matches(wanted, labels));
                guess(sure, NO_LABELS, &TABLE.labels.pod)
            }),
        }
    }

    /// The worst outcome among the row's senders.
    fn conditions(&self, probe: &Probe, equivalent: Option<&Equivalent>, place: &Place, name: &str) -> Reach {
        if self.webhook.match_conditions.is_empty() {
            return Reach::Yes;
        }
        let conditions = self.conditions.get_or_init(|| Conditions::of(self.webhook));
        let (mut request, gaps) = sketch(probe, place.name(self.own_namespace), name);
        let mut users: Vec<_> = probe.row.by.iter().map(|sender| TABLE.users.get(sender)).collect();
        users.resize(users.len().max(1), None);
        let mut worst = Reach::No;
        for user in users {
            request.user = user.cloned().unwrap_or_default();
            match conditions.decide(&request, equivalent, &gaps) {
                Decision::Hold => return Reach::Yes,
                Decision::Failed(name, cause) if !self.webhook.fails_open() => {
                    return Reach::Denied(format!("matchCondition {name} fails ({cause})"));
                }
                Decision::Unknown(name, cause) => {
                    worst = Reach::Perhaps(format!("matchCondition {name} cannot be decided ({cause})"));
                }
                Decision::False(_) | Decision::Failed(..) => {}
            }
        }
        worst
    }
}

/// The namespace of the webhook's Service, if one of that name can exist.
pub fn own_namespace(webhook: &Webhook) -> Option<&str> {
    webhook.client_config.service.as_ref().map(|it| it.namespace.as_str()).filter(|name| is_dns_label(name))
}

/// As much of a probe's request as is known.
fn sketch(probe: &Probe, namespace: &str, name: &str) -> (Request, Gaps) {
    let mut request = Request { namespace: namespace.into(), name: name.into(), ..probe.request.clone() };
    let mut unknown = vec!["request.options", "request.userInfo.uid", "request.userInfo.extra"];
    let mut metadata = json!({});
    if request.is_for_namespace() {
        request.name = namespace.into();
    } else if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    if namespace.is_empty() && (probe.request.is_namespaced() || request.is_for_namespace()) {
        unknown.push("request.namespace");
    }
    match request.name.as_str() {
        "" => unknown.push("request.name"),
        name => metadata["name"] = name.into(),
    }
    if probe.row.by.is_empty() {
        unknown.push("request.userInfo");
    }
    let mut object = json!({"metadata": metadata});
    if request.kind.kind.is_empty() {
        unknown.extend(["request.kind", "request.requestKind"]);
    } else {
        object["apiVersion"] = request.kind.api_version().into();
        object["kind"] = request.kind.kind.as_str().into();
    }
    if request.operation != Operation::Create {
        request.old_object = object.clone();
    }
    if request.operation != Operation::Delete {
        request.object = object;
    }
    let partial = vec!["object", "object.metadata", "oldObject", "oldObject.metadata"];
    (request, Gaps { unknown, partial, versions: false })
}

/// Whether the selector accepts some object that has the `known` labels and any of the `possible` ones.
fn may_select(wanted: &LabelSelector, known: &LabelMap, possible: &[PossibleLabels]) -> bool {
    let mut by_key: BTreeMap<&str, Vec<Term>> = BTreeMap::new();
    selector::terms(wanted).for_each(|term| by_key.entry(term.key).or_default().push(term));
    by_key.into_iter().all(|(key, terms)| {
        let value = known.get(key).map(String::as_str);
        if terms.iter().all(|term| term.accepts(value)) {
            return true;
        }
        let globs =
            possible.iter().find(|labels| labels.keys.iter().any(|pattern| glob::matches(pattern, key)));
        value.is_none() && globs.is_some_and(|globs| has_value(&terms, &globs.values))
    })
}

/// Whether a value that fits one of `globs` meets all `terms`.
fn has_value(terms: &[Term], globs: &[String]) -> bool {
    let with = |operator: &'static str| terms.iter().filter(move |term| term.operator == operator);
    let sets = with("In").map(|term| term.values.iter().collect::<BTreeSet<_>>());
    let excluded: BTreeSet<_> = with("NotIn").flat_map(|term| term.values).collect();
    let fits = |value: &&String| globs.iter().any(|pattern| glob::matches(pattern, value));
    with("DoesNotExist").next().is_none()
        && sets.reduce(|a, b| &a & &b).is_none_or(|listed| listed.difference(&excluded).any(fits))
}
