//! The targets that a classic policy's kinds stand for.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::target::Target;
use crate::catalog::{Catalog, KindSelector, Source};
use crate::diagnostic::{Diagnostic, Severity};
use crate::glob;
use crate::policy::cel::Scope;

pub type Targets = Vec<Arc<Target>>;

#[derive(Default)]
pub struct Resolution {
    /// As Kyverno writes them: a cluster-scoped resource has scope `*`.
    pub as_kyverno: Targets,
    /// Exactly what the kind names, each target in one scope.
    pub named: Targets,
    /// Those, what they imply, and all of any unlisted group that may hold the kind.
    pub routed: Targets,
    /// Whether `routed` holds such a guess.
    pub is_guessed: bool,
    /// Without a policy or a field yet.
    pub diagnostic: Option<Diagnostic>,
}

/// Resolves each spelling once: a thousand policies name a few dozen kinds.
pub struct Kinds<'a> {
    catalog: &'a Catalog,
    known: HashMap<String, Rc<Resolution>>,
}

impl<'a> Kinds<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, known: HashMap::default() }
    }

    pub fn resolve(&mut self, text: &str) -> Rc<Resolution> {
        if let Some(known) = self.known.get(text) {
            return Rc::clone(known);
        }
        let resolution = Rc::new(match KindSelector::parse(text) {
            Ok(selector) => self.resolve_selector(text, &selector),
            Err(error) => Resolution {
                diagnostic: Some(Diagnostic::error("invalid-kind", error.to_string())),
                ..Resolution::default()
            },
        });
        self.known.insert(text.to_owned(), Rc::clone(&resolution));
        resolution
    }

    fn resolve_selector(&self, text: &str, selector: &KindSelector) -> Resolution {
        let (named, guessed) = match as_wildcard(selector) {
            Some(wildcard) => (vec![wildcard], Vec::new()),
            None => {
                let unseen = self.catalog.unseen_groups(selector).into_iter();
                (
                    self.served(selector),
                    unseen.map(|it| Target::new(&it.group, "*", "*/*", Scope::Any)).collect(),
                )
            }
        };
        let diagnostic = if let Some(first) = guessed.first() {
            let message = format!(
                "{text:?} may be in {}, which cannot be listed now, so all of it is routed",
                first.group
            );
            Some(Diagnostic::warning("stale-discovery", message))
        } else if named.is_empty() {
            // Only a cluster can confirm that the kind is absent, and so that nothing is lost.
            let severity =
                if self.catalog.source() == Source::Cluster { Severity::Warning } else { Severity::Error };
            Some(Diagnostic::new(severity, "unknown-kind", self.catalog.explain_miss(text)))
        } else {
            None
        };

        let implied: Vec<_> = named.iter().filter_map(implied_subresource).collect();
        let as_kyverno = (named.iter().chain(&implied).chain(&guessed))
            .map(|it| if it.scope == Scope::Cluster { it.in_scope(Scope::Any) } else { it.clone() });
        let as_kyverno = shared(as_kyverno);

        let mut exact: Vec<_> = named.iter().flat_map(in_each_scope).collect();
        if selector.subresource == "*" && selector.kind != "*" {
            // The engine's `Pod/*` matches a Pod itself too.
            exact.extend(self.served(&KindSelector { subresource: String::new(), ..selector.clone() }));
        }
        // Unlike other cluster-scoped objects, a Namespace can match `namespaces`.
        let namespaces = Target::new("", "v1", "namespaces/*", Scope::Cluster);
        let also: Vec<_> = exact.iter().filter_map(|target| target.meet(&namespaces)).collect();
        exact.extend(also);
        let in_core = |target: &Target| Target::new("", "v1", &target.entry(), Scope::Namespaced);
        let routed = exact.iter().cloned().chain(implied.iter().map(in_core));
        let routed = shared(routed.chain(guessed.iter().flat_map(in_each_scope)));
        // The engine takes a debug container for its Pod, but a Service's status for no Service.
        exact.extend(implied.iter().filter(|it| it.resource == "pods").map(in_core));
        Resolution { as_kyverno, named: shared(exact), routed, is_guessed: !guessed.is_empty(), diagnostic }
    }

    fn served(&self, selector: &KindSelector) -> Vec<Target> {
        self.catalog.resolve_kind(selector).into_iter().map(Target::of).collect()
    }
}

/// A rule's `*` also covers kinds that do not exist yet, but a rule knows no other wildcard.
fn as_wildcard(selector: &KindSelector) -> Option<Target> {
    let KindSelector { group, version, kind, subresource } = selector.clone();
    let fits_a_rule =
        [&group, &version, &subresource].iter().all(|part| *part == "*" || !glob::is_pattern(part));
    (kind == "*" && fits_a_rule && !version.is_empty()).then_some(Target {
        group,
        version,
        resource: kind,
        subresource,
        scope: Scope::Any,
    })
}

/// A subresource through which a policy on the resource could otherwise be bypassed.
fn implied_subresource(target: &Target) -> Option<Target> {
    let is_core = matches!(target.group.as_str(), "" | "*") && matches!(target.version.as_str(), "v1" | "*");
    let entry = match target.resource.as_str() {
        _ if !is_core || !target.subresource.is_empty() => return None,
        "pods" | "*" => "pods/ephemeralcontainers",
        "services" => "services/status",
        _ => return None,
    };
    Some(Target::new(&target.group, &target.version, entry, target.scope))
}

pub fn in_each_scope(target: &Target) -> Vec<Target> {
    match target.scope {
        Scope::Any => vec![target.in_scope(Scope::Namespaced), target.in_scope(Scope::Cluster)],
        _ => vec![target.clone()],
    }
}

fn shared(targets: impl IntoIterator<Item = Target>) -> Targets {
    targets.into_iter().collect::<BTreeSet<_>>().into_iter().map(Arc::new).collect()
}
