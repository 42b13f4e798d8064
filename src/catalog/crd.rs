//! The resources that a CustomResourceDefinition makes an API server serve.

use std::cmp::Reverse;

use serde_json::Value;

use super::Resource;
use super::selector::version_priority;
use crate::diagnostic::{Diagnostic, ObjectRef};

const VERBS: [&str; 8] = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
const SUBRESOURCE_VERBS: [&str; 3] = ["get", "patch", "update"];
/// Each version copies the names, so neither may be many.
const MAX_VERSIONS: usize = 1000;
const MAX_NAMES_BYTES: usize = 2048;

/// A definition that no API server would accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {field} {problem}")]
pub struct CrdError {
    pub object: ObjectRef,
    pub field: String,
    pub problem: &'static str,
}

impl From<CrdError> for Diagnostic {
    fn from(CrdError { object, field, problem }: CrdError) -> Self {
        Self::error("invalid-crd", format!("{field} {problem}")).about(object).at(field)
    }
}

pub fn is_crd(api_version: &str, kind: &str) -> bool {
    kind == "CustomResourceDefinition" && api_version.starts_with("apiextensions.k8s.io/")
}

/// All that a catalog needs of a definition.
#[derive(Debug)]
pub struct Definition {
    pub name: String,
    /// Those of each served version, and their subresources.
    pub(super) resources: Vec<Resource>,
}

impl Definition {
    pub fn read(crd: &Value) -> Result<Self, CrdError> {
        Ok(Self { name: ObjectRef::of(crd).name, resources: resources(crd)? })
    }

    /// About what it takes in memory, here and in a catalog.
    pub fn bytes(&self) -> usize {
        let of =
            |it: &Resource| 2048 + 8 * it.group.len() + 256 * (it.short_names.len() + it.categories.len());
        self.name.len() + self.resources.iter().map(of).sum::<usize>()
    }
}

fn resources(crd: &Value) -> Result<Vec<Resource>, CrdError> {
    let fault =
        |field: &str, problem| CrdError { object: ObjectRef::of(crd), field: field.to_owned(), problem };
    // These names end up in URLs and webhook rules, where `*` and `/` have a meaning.
    let name = |value: &Value, field: &str| match value.as_str() {
        None | Some("") => Err(fault(field, "is required")),
        Some(name) if name.len() <= 253 && name.bytes().all(is_name_byte) => Ok(name.to_owned()),
        Some(_) => Err(fault(field, "must be at most 253 letters, digits, '-' and '.'")),
    };
    if crd["kind"] != "CustomResourceDefinition" {
        return Err(fault("kind", "must be CustomResourceDefinition"));
    }
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let group = name(&spec["group"], "spec.group")?;
    if !group.contains('.') {
        return Err(fault("spec.group", "must be a domain with at least one dot"));
    }
    if names.to_string().len() > MAX_NAMES_BYTES {
        return Err(fault("spec.names", "is over the limit of 2048 bytes"));
    }
    let kind = name(&names["kind"], "spec.names.kind")?;
    let unversioned = Resource {
        resource: name(&names["plural"], "spec.names.plural")?,
        namespaced: match spec["scope"].as_str() {
            Some("Namespaced") => true,
            Some("Cluster") => false,
            _ => return Err(fault("spec.scope", "must be Namespaced or Cluster")),
        },
        singular: names["singular"].as_str().map_or_else(|| kind.to_lowercase(), str::to_owned),
        short_names: strings(&names["shortNames"]),
        categories: strings(&names["categories"]),
        verbs: VERBS.map(str::to_owned).into(),
        kind_group: group.clone(),
        parent_kind: kind.clone(),
        group,
        kind,
        ..Resource::default()
    };
    let versions = spec["versions"].as_array().filter(|versions| !versions.is_empty());
    let versions = versions.ok_or_else(|| fault("spec.versions", "must list at least one version"))?;
    if versions.len() > MAX_VERSIONS {
        return Err(fault("spec.versions", "is over the limit of 1000"));
    }
    let mut served = Vec::new();
    for (index, entry) in versions.iter().enumerate() {
        let version = name(&entry["name"], &format!("spec.versions[{index}].name"))?;
        if entry["served"] != true {
            continue;
        }
        let parent = Resource { kind_version: version.clone(), version, ..unversioned.clone() };
        let child = |name: &str| {
            let is_enabled = entry["subresources"][name].is_object();
            is_enabled.then(|| parent.child(name.to_owned(), SUBRESOURCE_VERBS.map(str::to_owned).into()))
        };
        served.extend(child("status"));
        served.extend(child("scale").map(|scale| Resource {
            kind: "Scale".to_owned(),
            kind_group: "autoscaling".to_owned(),
            kind_version: "v1".to_owned(),
            ..scale
        }));
        served.push(parent);
    }
    Ok(served)
}

/// Puts the resources of several definitions in the server's order, whichever order they came in.
pub(super) fn sort(resources: &mut Vec<Resource>) {
    fn rank(it: &Resource) -> impl Ord {
        (&it.group, Reverse(version_priority(&it.version)), it)
    }
    resources.sort_by(|a, b| rank(a).cmp(&rank(b)));
    resources.dedup();
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.')
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
