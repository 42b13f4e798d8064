//! A set of policies that changes, and its configurations kept current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::compiler::{Error, MAX_POLICIES, with_crds};
use super::context::Context;
use super::demand::Lowered;
use super::drafts::Drafts;
use super::input::{Entry, Item};
use super::live::Live;
use super::lower::Lowerer;
use super::merged::{Change, Merged};
use super::options::{Options, OptionsError};
use super::routing::{Configurations, Routing, baseline};
use super::status::PolicyStatus;
use crate::catalog::Catalog;
use crate::catalog::crd::Definition;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::policy::PolicyKind;

/// Kind, group, namespace and name: a policy is the same one in every version.
type Key = (&'static str, &'static str, String, String);

/// How many objects that are passed over one update tells of.
const MAX_PASSED_OVER: usize = 1000;

pub struct PolicySet {
    context: Context,
    /// Without the set's own definitions.
    catalog: Arc<Catalog>,
    crds: BTreeMap<String, Arc<Definition>>,
    live: Live,
    members: BTreeMap<Key, Member>,
    merged: Merged,
    routing: Routing,
    drafts: Drafts,
    pending: Pending,
}

struct Member {
    entry: Arc<Entry>,
    /// What `merged` counts for this policy.
    counted: Option<Arc<Lowered>>,
    reported: Option<PolicyStatus>,
}

/// What the next [`PolicySet::update`] has to see to.
#[derive(Default)]
struct Pending {
    policies: BTreeSet<Key>,
    /// Uncounted only after the new demands are counted, so that equal ones never reach zero.
    retired: Vec<Arc<Lowered>>,
    catalog: bool,
    routing: bool,
    diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct Update {
    pub configurations: Arc<Configurations>,
    /// Whether they differ from the last update's.
    pub changed: bool,
    /// By [`super::Stage`]: whether the live configuration needs no write.
    pub up_to_date: [bool; 2],
    /// The statuses that are new or differ from the last one given.
    pub policies: Vec<PolicyStatus>,
    /// What holds for the configurations now, and objects passed over since the last update.
    pub diagnostics: Vec<Diagnostic>,
}

fn key(kind: &'static PolicyKind, object: &ObjectRef) -> Key {
    (
        kind.kind,
        kind.group,
        if kind.namespaced { object.namespace.clone() } else { String::new() },
        object.name.clone(),
    )
}

impl PolicySet {
    pub fn new(options: Options, catalog: Arc<Catalog>) -> Result<Self, OptionsError> {
        let context = Context::new(options, Arc::clone(&catalog))?;
        Ok(Self {
            merged: baseline(&context),
            context,
            catalog,
            crds: BTreeMap::new(),
            live: Live::default(),
            members: BTreeMap::new(),
            routing: Routing::default(),
            drafts: Drafts::default(),
            pending: Pending { routing: true, ..Pending::default() },
        })
    }

    pub fn options(&self) -> &Options {
        &self.context.options
    }

    /// Adds an object, in place of any of the same kind, namespace and name.
    pub fn upsert(&mut self, item: Item) -> Result<(), Error> {
        match item {
            Item::Policy(entry) => {
                let key = key(entry.policy.kind, &entry.policy.reference);
                let is_full = self.members.len() >= MAX_POLICIES;
                match self.members.get_mut(&key) {
                    Some(member) => member.entry = entry,
                    None if is_full => return Err(Error::TooManyPolicies),
                    None => drop(
                        self.members.insert(key.clone(), Member { entry, counted: None, reported: None }),
                    ),
                }
                self.pending.policies.insert(key);
            }
            Item::Crd(definition) => {
                self.crds.insert(definition.name.clone(), definition);
                self.pending.catalog = true;
            }
            Item::PassedOver(why) => {
                let has_room = self.pending.diagnostics.len() < MAX_PASSED_OVER;
                self.pending.diagnostics.extend(has_room.then_some(*why));
            }
        }
        Ok(())
    }

    /// Tells whether the set held the object. Its version plays no part.
    pub fn remove(&mut self, object: &ObjectRef) -> bool {
        if object.kind == "CustomResourceDefinition" {
            let was_held = self.crds.remove(&object.name).is_some();
            self.pending.catalog |= was_held;
            return was_held;
        }
        let kind =
            PolicyKind::find(&object.api_version, &object.kind).or_else(|| PolicyKind::nearest(&object.kind));
        let member = kind.and_then(|kind| self.members.remove(&key(kind, object)));
        member.map(|member| self.pending.retired.extend(member.counted)).is_some()
    }

    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        self.pending.catalog |= catalog.fingerprint() != self.catalog.fingerprint();
        self.catalog = catalog;
    }

    pub fn set_live(&mut self, live: Live) {
        self.pending.routing |= live != self.live;
        self.live = live;
    }

    /// Takes all changes since the last call into account.
    pub fn update(&mut self) -> Update {
        let Pending { mut policies, mut retired, catalog, routing: mut is_stale, mut diagnostics } =
            std::mem::take(&mut self.pending);
        if catalog {
            let crds: Vec<_> = self.crds.values().cloned().collect();
            self.context.set_catalog(with_crds(&self.catalog, &crds));
            policies = self.members.keys().cloned().collect();
            is_stale = true;
        }
        if is_stale {
            self.drafts = Drafts::default();
        }
        let names_matter = self.context.options.policy_names_in_paths;
        let mut lowerer = Lowerer::new(&self.context);
        for key in &policies {
            let Some(member) = self.members.get_mut(key) else { continue };
            let (lowered, _) = member.entry.lowered(&mut lowerer);
            is_stale |= self.merged.count(&lowered, Change::Add, names_matter);
            retired.extend(member.counted.replace(lowered));
        }
        for lowered in retired {
            is_stale |= self.merged.count(&lowered, Change::Remove, names_matter);
        }

        let (mut changed, mut concerns_all) = (false, false);
        if is_stale {
            let routing = Routing::new(&self.merged, &self.context, &self.live, &mut self.drafts);
            let before = std::mem::replace(&mut self.routing, routing);
            changed = before.configurations.digest != self.routing.configurations.digest;
            let has_moved = |(lane, path)| self.routing.paths.get(lane).is_some_and(|now| now != path);
            concerns_all = before.risks != self.routing.risks || before.paths.iter().any(has_moved);
        }
        let routing = &self.routing;
        let statuses = if concerns_all {
            self.members.values_mut().filter_map(|member| member.news(routing)).collect()
        } else {
            policies.iter().filter_map(|key| self.members.get_mut(key)?.news(routing)).collect()
        };
        diagnostics.extend(routing.diagnostics.iter().cloned());
        let configurations = Arc::clone(&routing.configurations);
        Update { configurations, changed, up_to_date: routing.up_to_date, policies: statuses, diagnostics }
    }

    /// Every policy's status as of the last update.
    pub fn statuses(&self) -> impl Iterator<Item = &PolicyStatus> {
        self.members.values().filter_map(|member| member.reported.as_ref())
    }
}

impl Member {
    /// The policy's status, unless it is the one last reported.
    fn news(&mut self, routing: &Routing) -> Option<PolicyStatus> {
        let status = PolicyStatus::new(&self.entry.policy, self.counted.as_ref()?, routing);
        (self.reported.as_ref() != Some(&status)).then(|| self.reported.insert(status).clone())
    }
}
