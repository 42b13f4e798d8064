//! The critical requests of any cluster: `kubernetes.yaml`, which explains its fields, and callers' rows.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::embedded_table;
use super::matcher::{Matcher, resource_name};
use crate::admission::inventory::LabelMap;
use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::admission::rule::Target;
use crate::admission::{Operation, Request, User};
use crate::catalog::{Catalog, Resource, split_api_version};
use crate::diagnostic::Severity;

pub static TABLE: LazyLock<Table> = LazyLock::new(|| embedded_table(include_str!("kubernetes.yaml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Table {
    rows: Vec<Arc<Row>>,
    pub users: BTreeMap<Sender, User>,
    pub labels: Vocabularies,
    pub system_pods: Vec<LabelMap>,
}

impl Table {
    /// The namespaces that rows name, some of them many times.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .flat_map(|row| &row.places)
            .map(|place| place.name(""))
            .filter(|name| !name.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabularies {
    pub system: Vec<PossibleLabels>,
    pub pod: Vec<PossibleLabels>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PossibleLabels {
    pub keys: Vec<String>,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sender {
    ApiServer,
    Controller,
    ControllerManager,
    Kubelet,
    Scheduler,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Row {
    api_version: String,
    resources: Vec<String>,
    operations: Vec<Operation>,
    #[serde(rename = "namespaces")]
    pub places: Vec<Place>,
    pub names: Vec<String>,
    pub labels: ObjectLabels,
    pub by: Vec<Sender>,
    severity: Grade,
    pub patience: i32,
    pub deadline: i32,
    pub breaks: String,
}

impl Default for Row {
    fn default() -> Self {
        Self {
            api_version: String::new(),
            resources: Vec::new(),
            operations: Matcher::OPERATIONS.into(),
            places: vec![Place::Cluster],
            names: vec![String::new()],
            labels: ObjectLabels::System,
            by: Vec::new(),
            severity: Grade::Error,
            patience: 15,
            deadline: 30,
            breaks: "a request that was declared critical fails".into(),
        }
    }
}

impl Row {
    pub fn severity(&self) -> Severity {
        match self.severity {
            Grade::Error => Severity::Error,
            Grade::Warning => Severity::Warning,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Error,
    Warning,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum Place {
    Cluster,
    Named(String),
    /// The namespace of the webhook's Service.
    Own,
    /// A namespace that has just these labels.
    Labelled(LabelMap),
    /// Any namespace.
    Anywhere,
}

impl From<String> for Place {
    fn from(name: String) -> Self {
        if name == "$own" { Self::Own } else { Self::Named(name) }
    }
}

/// What an `objectSelector` sees.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectLabels {
    System,
    Pod,
    None,
    #[serde(skip)]
    Exactly(LabelMap),
    #[serde(skip)]
    Any,
}

/// One operation on one resource of a row.
#[derive(Debug)]
pub struct Probe {
    pub row: Arc<Row>,
    /// Its namespace is a stand-in, which tells rules the scope.
    pub request: Request,
    /// As a verdict lists it.
    pub resource_name: String,
    /// All that can happen to the resource.
    pub possible: Vec<Operation>,
}

/// The probes of the table's rows that `catalog` serves, and of all `matchers`.
pub fn probes(catalog: &Catalog, matchers: &[Matcher]) -> Vec<Arc<Probe>> {
    let mut probes = Vec::new();
    let mut add = |row: &Arc<Row>, resource: &Resource| {
        let possible = possible_operations(resource);
        for &operation in row.operations.iter().filter(|operation| possible.contains(operation)) {
            let mut request = Request::blank(operation, resource).with_equivalents(catalog);
            request.namespace = if resource.namespaced { "-".into() } else { String::new() };
            let resource_name = resource_name(&Target::of(&request));
            probes.push(Arc::new(Probe {
                row: row.clone(),
                request,
                resource_name,
                possible: possible.clone(),
            }));
        }
    };
    for row in &TABLE.rows {
        for resource in row.resources.iter().filter_map(|entry| served(catalog, &row.api_version, entry)) {
            add(row, resource);
        }
    }
    for matcher in matchers {
        add(&Arc::new(row_of(matcher)), &resource_of(matcher, catalog));
    }
    probes
}

/// An older cluster may serve the resource in another version only.
fn served<'c>(catalog: &'c Catalog, api_version: &str, entry: &str) -> Option<&'c Resource> {
    let (group, version) = split_api_version(api_version);
    let (resource, subresource) = entry.split_once('/').unwrap_or((entry, ""));
    catalog.by_resource(group, version, resource, subresource).or_else(|| {
        let mut all = catalog.resources().iter();
        all.find(|it| it.group == group && it.resource == resource && it.subresource == subresource)
    })
}

fn possible_operations(resource: &Resource) -> Vec<Operation> {
    let verbs = [("create", Operation::Create), ("update", Operation::Update), ("delete", Operation::Delete)];
    let allowed = verbs.into_iter().filter(|(verb, _)| resource.verbs.is_empty() || resource.allows(verb));
    allowed.map(|(_, operation)| operation).collect()
}

fn row_of(matcher: &Matcher) -> Row {
    let place = match &matcher.namespace_labels {
        _ if matcher.cluster_scoped && !matcher.is_for_namespaces() => Place::Cluster,
        Some(labels) => Place::Labelled(labels.clone()),
        None => Place::Anywhere,
    };
    let labels = matcher.object_labels.clone().map_or(ObjectLabels::Any, ObjectLabels::Exactly);
    Row { places: vec![place], labels, ..Row::default() }
}

/// A caller's row counts even if the catalog lacks it: its CRD may come later.
fn resource_of(matcher: &Matcher, catalog: &Catalog) -> Resource {
    let Target { group, version, resource, subresource, namespaced, .. } = matcher.target(Operation::Create);
    let known = catalog.by_resource(group, version, resource, subresource).cloned();
    known.unwrap_or_else(|| Resource {
        group: group.into(),
        version: version.into(),
        resource: resource.into(),
        subresource: subresource.into(),
        namespaced,
        ..Resource::default()
    })
}

impl Place {
    /// The namespace's name, if it has one here.
    pub fn name<'a>(&'a self, own: &'a str) -> &'a str {
        match self {
            Self::Named(name) => name,
            Self::Own => own,
            Self::Labelled(labels) => labels.get(NAMESPACE_NAME_LABEL).map_or("", String::as_str),
            Self::Cluster | Self::Anywhere => "",
        }
    }
}
