//! The API server's discovery documents, read into one listing for each group version.
//!
//! The aggregated form holds everything in one document. The older form names the group versions, each
//! of which has a document of its own; the embedded table is a list of those.

use serde::Deserialize;

use super::{GroupVersion, Resource};

/// What a server says of one group version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub group_version: GroupVersion,
    pub resources: Vec<Resource>,
    /// The server cannot list it now, so no resources means unknown rather than none.
    pub stale: bool,
}

/// The answer to `/api` or `/apis`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    Aggregated(Vec<Listing>),
    /// Preferred versions first.
    Legacy(Vec<GroupVersion>),
}

impl Root {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        let root: RootDocument = serde_json::from_slice(json)?;
        Ok(match root.kind {
            RootKind::Aggregated => {
                Self::Aggregated(root.items.into_iter().flatten().flat_map(listings).collect())
            }
            RootKind::Core => Self::Legacy(root.versions.iter().map(|it| GroupVersion::parse(it)).collect()),
            RootKind::Groups => {
                let versions = root.groups.iter().flat_map(|group| &group.versions);
                Self::Legacy(versions.map(|it| GroupVersion::parse(&it.group_version)).collect())
            }
        })
    }
}

impl Listing {
    /// Reads the older document of one group version.
    pub fn read(group_version: GroupVersion, json: &[u8]) -> serde_json::Result<Self> {
        Ok(serde_json::from_slice::<ResourceList>(json)?.into_listing(group_version))
    }

    pub fn unavailable(group_version: GroupVersion) -> Self {
        Self { group_version, resources: Vec::new(), stale: true }
    }

    fn new(group_version: GroupVersion, mut resources: Vec<Resource>, stale: bool) -> Self {
        // A parent without a kind only holds subresources.
        resources.retain(|resource| resource.is_subresource() || !resource.kind.is_empty());
        resources.sort();
        Self { group_version, resources, stale }
    }
}

/// The Kubernetes version and the listings that `scripts/update-embedded-kinds` wrote.
pub(super) fn embedded() -> (String, Vec<Listing>) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Table {
        kubernetes_version: String,
        listings: Vec<ResourceList>,
    }
    let table: Table = serde_json::from_str(include_str!("embedded.json")).expect("the table is generated");
    let listings = table.listings.into_iter().map(|list| {
        let group_version = GroupVersion::parse(&list.group_version);
        list.into_listing(group_version)
    });
    (table.kubernetes_version, listings.collect())
}

/// Go writes an empty list as `null`.
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
struct RootDocument {
    kind: RootKind,
    items: List<AggregatedGroup>,
    #[serde(default)]
    versions: Vec<String>,
    #[serde(default)]
    groups: Vec<LegacyGroup>,
}

#[derive(Deserialize)]
enum RootKind {
    #[serde(rename = "APIGroupDiscoveryList")]
    Aggregated,
    #[serde(rename = "APIVersions")]
    Core,
    #[serde(rename = "APIGroupList")]
    Groups,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedGroup {
    metadata: Named,
    versions: List<AggregatedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedVersion {
    version: String,
    resources: List<AggregatedResource>,
    freshness: String,
}

/// A resource or, nested in one, a subresource.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregatedResource {
    resource: String,
    subresource: String,
    response_kind: Option<Kind>,
    scope: String,
    singular_resource: String,
    verbs: List<String>,
    short_names: List<String>,
    categories: List<String>,
    subresources: List<AggregatedResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kind {
    group: String,
    version: String,
    kind: String,
}

impl Kind {
    /// `resource` with this kind. A kind without a version is in the resource's own group version.
    fn of(self, resource: Resource) -> Resource {
        let (kind_group, kind_version) = match self.version.as_str() {
            "" => (resource.group.clone(), resource.version.clone()),
            _ => (self.group, self.version),
        };
        let parent_kind = if resource.is_subresource() { resource.parent_kind } else { self.kind.clone() };
        Resource { kind: self.kind, kind_group, kind_version, parent_kind, ..resource }
    }
}

fn listings(group: AggregatedGroup) -> impl Iterator<Item = Listing> {
    group.versions.into_iter().flatten().map(move |listed| {
        let group_version = GroupVersion { group: group.metadata.name.clone(), version: listed.version };
        let mut resources = Vec::new();
        for entry in listed.resources.into_iter().flatten() {
            let parent = entry.response_kind.unwrap_or_default().of(Resource {
                namespaced: entry.scope == "Namespaced",
                singular: entry.singular_resource,
                short_names: entry.short_names.unwrap_or_default(),
                categories: entry.categories.unwrap_or_default(),
                ..named(&group_version, entry.resource, entry.verbs)
            });
            resources.extend(entry.subresources.into_iter().flatten().map(|child| {
                let resource = parent.child(child.subresource, child.verbs.unwrap_or_default());
                child.response_kind.unwrap_or_default().of(resource)
            }));
            resources.push(parent);
        }
        Listing::new(group_version, resources, listed.freshness == "Stale")
    })
}

fn named(group_version: &GroupVersion, resource: String, verbs: List<String>) -> Resource {
    let GroupVersion { group, version } = group_version.clone();
    let mut verbs = verbs.unwrap_or_default();
    verbs.sort();
    Resource { group, version, resource, verbs, ..Resource::default() }
}

#[derive(Deserialize)]
struct LegacyGroup {
    versions: Vec<LegacyVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LegacyVersion {
    group_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceList {
    group_version: String,
    resources: List<LegacyResource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LegacyResource {
    name: String,
    group: String,
    version: String,
    kind: String,
    namespaced: bool,
    singular_name: String,
    verbs: List<String>,
    short_names: List<String>,
    categories: List<String>,
}

impl ResourceList {
    fn into_listing(self, group_version: GroupVersion) -> Listing {
        let entries = self.resources.unwrap_or_default();
        // Pairing within one listing keeps a subresource from taking a namesake for its parent.
        let kinds: foldhash::HashMap<_, _> =
            entries.iter().map(|it| (it.name.clone(), it.kind.clone())).collect();
        let resources = entries.into_iter().map(|entry| {
            let (parent, subresource) = entry.name.split_once('/').unwrap_or((&entry.name, ""));
            Kind { group: entry.group, version: entry.version, kind: entry.kind }.of(Resource {
                subresource: subresource.to_owned(),
                parent_kind: kinds.get(parent).cloned().unwrap_or_default(),
                namespaced: entry.namespaced,
                singular: entry.singular_name,
                short_names: entry.short_names.unwrap_or_default(),
                categories: entry.categories.unwrap_or_default(),
                ..named(&group_version, parent.to_owned(), entry.verbs)
            })
        });
        let resources = resources.collect();
        Listing::new(group_version, resources, false)
    }
}
