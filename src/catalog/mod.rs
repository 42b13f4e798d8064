//! An immutable table of kinds and resources.
//!
//! ```text
//! discovery documents, or the embedded ones -> listings -> Catalog <- CustomResourceDefinitions
//! ```
//!
//! A catalog holds one [`Resource`] for each resource and subresource at each served version, in the
//! server's order of preference. Literal names are looked up by index, so their cost does not grow
//! with the number of CRDs; only a wildcard kind walks the table.

pub mod crd;
pub mod discovery;
mod miss;
mod resolution;
mod resource;
mod selector;
mod spelling;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use foldhash::{HashMap, HashSet};
use serde_json::Value;

pub use self::crd::CrdError;
use self::discovery::Listing;
pub use self::resolution::Resolution;
pub use self::resource::{GroupVersion, Resource, split_api_version, storage_group};
pub use self::selector::{KindSelector, SelectorError};
use crate::glob;

/// Where a catalog's kinds came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The kinds of one Kubernetes release and of Kyverno; no cluster is configured.
    Embedded,
    Cluster,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    source: Source,
    kubernetes_version: String,
    resources: Vec<Resource>,
    stale: Vec<String>,
    unseen: Vec<GroupVersion>,
    fingerprint: u64,
    /// By the parent's kind, subresources included.
    kinds: Index,
    /// By the parent's plural name, subresources included.
    plurals: Index,
    /// Top-level resources by every word that kubectl takes for them.
    spellings: Index,
}

/// Positions in the table, ascending.
type Index = HashMap<String, Vec<usize>>;

impl Catalog {
    /// The kinds of Kubernetes and Kyverno that were built in.
    pub fn embedded() -> Arc<Self> {
        static EMBEDDED: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
            let (version, listings) = discovery::embedded();
            Arc::new(Catalog::from_listings(Source::Embedded, version, listings, None))
        });
        Arc::clone(&EMBEDDED)
    }

    /// The catalog of what a server lists. A group version that it cannot list now, or suddenly lists
    /// as empty, is stale and keeps the resources that it had in `previous`.
    pub fn from_listings(
        source: Source,
        kubernetes_version: String,
        listings: Vec<Listing>,
        previous: Option<&Self>,
    ) -> Self {
        let (mut resources, mut stale, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
        for Listing { group_version, resources: mut listed, stale: mut is_stale } in listings {
            if listed.is_empty() {
                let known = previous.into_iter().flat_map(Self::resources);
                listed.extend(known.filter(|resource| group_version.holds(resource)).cloned());
                is_stale |= !listed.is_empty();
            }
            if is_stale {
                stale.push(group_version.to_string());
                if listed.is_empty() {
                    unseen.push(group_version);
                }
            }
            resources.append(&mut listed);
        }
        stale.sort();
        unseen.sort();
        Self::index(source, kubernetes_version, resources, stale, unseen)
    }

    /// This catalog as it would be with `crds` installed. Each replaces the resource of its name.
    pub fn with_crds(&self, crds: &[Value]) -> Result<Self, CrdError> {
        let definitions: Vec<_> = crds.iter().map(crd::Definition::read).collect::<Result<_, _>>()?;
        Ok(self.with_definitions(&definitions))
    }

    #[must_use]
    pub fn with_definitions<'d>(&self, definitions: impl IntoIterator<Item = &'d crd::Definition>) -> Self {
        let mut added = definitions.into_iter().flat_map(|it| &it.resources).cloned().collect();
        crd::sort(&mut added);
        let replaced: HashSet<_> = added.iter().map(|new| (&new.group, &new.resource)).collect();
        let kept = self.resources.iter().filter(|old| !replaced.contains(&(&old.group, &old.resource)));
        let resources = kept.chain(&added).cloned().collect();
        let version = self.kubernetes_version.clone();
        Self::index(self.source, version, resources, self.stale.clone(), self.unseen.clone())
    }

    fn index(
        source: Source,
        kubernetes_version: String,
        mut resources: Vec<Resource>,
        stale: Vec<String>,
        unseen: Vec<GroupVersion>,
    ) -> Self {
        let mut first_versions = HashMap::default();
        let preferred: Vec<bool> = resources
            .iter()
            .map(|it| *first_versions.entry((&it.group, &it.resource)).or_insert(&it.version) == &it.version)
            .collect();
        let (mut kinds, mut plurals, mut spellings) = <(Index, Index, Index)>::default();
        for (position, (resource, preferred)) in resources.iter_mut().zip(preferred).enumerate() {
            resource.preferred = preferred;
            kinds.entry(resource.parent_kind.clone()).or_default().push(position);
            plurals.entry(resource.resource.clone()).or_default().push(position);
            for word in spelling::words(resource) {
                spellings.entry(word).or_default().push(position);
            }
        }
        let mut hasher = DefaultHasher::new();
        (source, &kubernetes_version, &resources, &stale, &unseen).hash(&mut hasher);
        let fingerprint = hasher.finish();
        Self { source, kubernetes_version, resources, stale, unseen, fingerprint, kinds, plurals, spellings }
    }

    /// Equal for catalogs of equal content, within one process.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// Such as `v1.34.3`.
    pub fn kubernetes_version(&self) -> &str {
        &self.kubernetes_version
    }

    /// The group versions that the cluster cannot list now, such as `metrics.k8s.io/v1beta1`.
    pub fn stale_group_versions(&self) -> &[String] {
        &self.stale
    }

    /// The stale group versions whose resources were never seen and that could hold `selector`'s kind.
    pub fn unseen_groups(&self, selector: &KindSelector) -> Vec<&GroupVersion> {
        self.unseen.iter().filter(|it| selector.matches_group_version(&it.group, &it.version)).collect()
    }

    /// Every resource and subresource, preferred versions first.
    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// What a policy's kind selects, in every group and served version that has it.
    pub fn resolve_kind(&self, selector: &KindSelector) -> Vec<&Resource> {
        let selected = |resource: &&Resource| selector.selects(resource);
        if glob::is_pattern(&selector.kind) {
            return self.resources.iter().filter(selected).collect();
        }
        let option_parent = selector.option_kind().map(|(parent, _)| parent);
        let kinds = [Some(selector.kind.as_str()), option_parent].into_iter().flatten();
        kinds.flat_map(|kind| self.find(&self.kinds, kind)).filter(selected).collect()
    }

    /// The top-level resource that stores objects of this `apiVersion` and `kind`.
    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        let (group, version) = split_api_version(api_version);
        self.find(&self.kinds, kind)
            .find(|it| it.group == group && it.version == version && !it.is_subresource())
    }

    pub fn by_resource(
        &self,
        group: &str,
        version: &str,
        resource: &str,
        subresource: &str,
    ) -> Option<&Resource> {
        self.find(&self.plurals, resource)
            .find(|it| it.group == group && it.version == version && it.subresource == subresource)
    }

    /// The other resources that serve the same objects, as `matchPolicy: Equivalent` sees them.
    pub fn equivalents(&self, resource: &Resource) -> Vec<&Resource> {
        self.find(&self.plurals, &resource.resource)
            .filter(|it| it.subresource == resource.subresource)
            .filter(|it| storage_group(&it.group) == storage_group(&resource.group))
            .filter(|it| it.group != resource.group || it.version != resource.version)
            .collect()
    }

    /// Whether every resource of `other` is here too.
    pub fn covers(&self, other: &Self) -> bool {
        let is_here = |it: &Resource| self.by_resource(&it.group, &it.version, &it.resource, &it.subresource);
        other.resources.iter().all(|resource| is_here(resource).is_some())
    }

    fn find<'a>(&'a self, index: &'a Index, key: &str) -> impl Iterator<Item = &'a Resource> + use<'a> {
        index.get(key).into_iter().flatten().map(|&position| &self.resources[position])
    }
}
