//! What a set of manifests says about admission: its webhooks, and the objects that decide their reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::webhook::{API_VERSION, Configuration, MUTATING, VALIDATING};
use crate::catalog::{Catalog, CrdError, crd};
use crate::diagnostic::nearest;
use crate::manifest::{Document, Error};
use crate::quota::Quota;

pub type LabelMap = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub configurations: Vec<Configuration>,
    pub surroundings: Surroundings,
    pub crds: Vec<Value>,
}

/// What is known of the cluster around the webhooks.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The labels of namespaces, by name.
    pub namespaces: BTreeMap<String, LabelMap>,
    /// The Pod selectors of Services, by namespace and name. A chart may leave the namespace empty.
    pub services: BTreeMap<(String, String), LabelMap>,
    /// All versions of CRDs, by name. Discovery lists only those that are served.
    pub crd_versions: BTreeMap<String, Vec<String>>,
}

/// What one document adds to an inventory. Reading it is the costly step, and needs no other document.
pub enum Part {
    Configuration(Configuration),
    Surrounding(Value),
    Crd(Value),
    Nothing,
}

/// Any object with webhooks.
#[derive(Deserialize)]
struct Shape {
    #[serde(rename = "webhooks")]
    _webhooks: Vec<IgnoredAny>,
}

impl Part {
    /// What was meant as a configuration and cannot be read as one is an error, since passing it over
    /// would clear it.
    pub fn read(document: &Document, memory: &Quota) -> Result<Self, Error> {
        match (document.api_version.as_str(), document.kind.as_str()) {
            (_, MUTATING | VALIDATING) => configuration(document, memory).map(Self::Configuration),
            ("v1", "Namespace" | "Service") => document.keep(memory).map(Self::Surrounding),
            (api_version, kind) if crd::is_crd(api_version, kind) => document.keep(memory).map(Self::Crd),
            (api_version, "") if api_version.starts_with("admissionregistration.") => {
                Err(document.error("the object has no kind; the field's name is in lower case"))
            }
            (api_version, kind) => {
                let ours = api_version.is_empty() || api_version.starts_with("admission");
                let has_webhooks = || !kind.is_empty() && document.decode::<Shape>().is_ok();
                let meant = match nearest(kind, [MUTATING, VALIDATING]) {
                    Some(meant) if ours => meant.to_owned(),
                    None if ours && has_webhooks() => format!("{VALIDATING} or {MUTATING}"),
                    _ => return Ok(Self::Nothing),
                };
                Err(document.error(format!("{kind:?} is not a kind; did you mean {meant}?")))
            }
        }
    }
}

impl Inventory {
    /// Takes the document if it bears on admission.
    pub fn add(&mut self, document: &Document, memory: &Quota) -> Result<(), Error> {
        Part::read(document, memory).map(|part| self.take(part))
    }

    pub fn take(&mut self, part: Part) {
        match part {
            Part::Configuration(configuration) => self.configurations.push(configuration),
            Part::Surrounding(object) => self.surroundings.add(&object),
            Part::Crd(definition) => {
                self.surroundings.add(&definition);
                self.crds.push(definition);
            }
            Part::Nothing => {}
        }
    }

    /// `catalog` with these manifests' CRDs installed.
    pub fn catalog(&self, catalog: Arc<Catalog>) -> Result<Arc<Catalog>, CrdError> {
        if self.crds.is_empty() { Ok(catalog) } else { catalog.with_crds(&self.crds).map(Arc::new) }
    }
}

fn configuration(document: &Document, memory: &Quota) -> Result<Configuration, Error> {
    let Document { api_version, kind, .. } = document;
    if api_version != API_VERSION {
        return Err(document.error(format!("a {kind} needs apiVersion {API_VERSION}, not {api_version:?}")));
    }
    let configuration: Configuration = document.keep(memory).map_err(|mut error| {
        error.message = format!("in this {kind}: {}", error.message);
        error
    })?;
    match configuration.unknown.keys().find(|key| nearest(key, ["webhooks"]).is_some()) {
        Some(key) => {
            Err(document.error(format!("{key:?} is not a field of a {kind}; did you mean webhooks?")))
        }
        None => Ok(configuration),
    }
}

impl Surroundings {
    /// Notes a Namespace, a Service or a CRD. What is known already keeps its value, so manifests that
    /// are added first lie over the cluster's objects, as they would after `kubectl apply`.
    pub fn add(&mut self, object: &Value) {
        let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default().to_owned();
        if object["kind"] == "CustomResourceDefinition" {
            let versions = object["spec"]["versions"].as_array().into_iter().flatten();
            let names = versions.filter_map(|version| version["name"].as_str()).map(String::from);
            self.crd_versions.entry(text("name")).or_insert(names.collect());
            return;
        }
        let (known, labels) = if object["kind"] == "Namespace" {
            (self.namespaces.entry(text("name")).or_default(), &object["metadata"]["labels"])
        } else {
            (self.services.entry((text("namespace"), text("name"))).or_default(), &object["spec"]["selector"])
        };
        for (key, value) in labels.as_object().into_iter().flatten() {
            known.entry(key.clone()).or_insert_with(|| value.as_str().unwrap_or_default().into());
        }
    }

    /// Labels that the Pods behind a Service surely have.
    pub fn pod_labels(&self, namespace: &str, service: &str) -> Option<&LabelMap> {
        [namespace, ""]
            .into_iter()
            .find_map(|namespace| self.services.get(&(namespace.into(), service.into())))
    }
}
