//! The object that fires a rule, with the admission that changed it if there was one.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;

use super::access::Access;
use super::plan::{Failure, Instance, items, meta, text};
use super::reads::{Kind, Query};
use super::session::Session;
use super::usage::Usage;
use crate::admission::{Event, Operation, Request, User};
use crate::catalog::Catalog;
use crate::expr::World;
use crate::policy::matching::Candidate;

pub struct Trigger {
    /// Without an admission: a CREATE by nobody.
    pub request: Request,
    pub admitted: bool,
    pub instance: Instance,
    /// Why the requester's roles are not known, for the rules that test them.
    pub roles_failure: Option<Failure>,
    /// `request` as classic rules see it, and as CEL does.
    pub classic_view: OnceCell<Value>,
    pub cel_view: OnceCell<Value>,
}

/// All that matching and rendering one rule for one trigger can see.
#[derive(Clone, Copy)]
pub struct Evaluation<'a> {
    pub trigger: &'a Trigger,
    pub access: &'a Access<'a>,
    pub world: &'a dyn World,
    /// What the exceptions that do not exempt a GeneratingPolicy allow it.
    pub allowances: &'a Value,
}

/// How much of what a condition reads is taken as known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The request as it is.
    Everything,
    /// Other objects, but not who asks or by which operation.
    Surroundings,
    ObjectAlone,
}

impl Trust {
    pub fn covers(self, usage: Usage) -> bool {
        match self {
            Self::Everything => true,
            Self::Surroundings => !usage.admission,
            Self::ObjectAlone => !usage.admission && !usage.outside,
        }
    }
}

impl Trigger {
    pub fn admitted(request: Request, catalog: &Catalog) -> Self {
        let instance = instance_of(&request, catalog);
        let (classic_view, cel_view) = Default::default();
        Self { request, admitted: true, instance, roles_failure: None, classic_view, cel_view }
    }

    /// An object as it stands in the cluster.
    pub fn existing(object: Arc<Value>, session: &Session) -> Result<Self, Failure> {
        let resource = session.resource(&text(&object["apiVersion"]), &text(&object["kind"]))?;
        let event = Event { object: Arc::unwrap_or_clone(object), ..Event::default() };
        let request = Request::for_resource(event, resource)
            .map_err(|error| Failure::lasting("invalid-trigger", error.to_string()))?;
        Ok(Self {
            admitted: false,
            ..Self::admitted(request.with_equivalents(session.catalog), session.catalog)
        })
    }

    pub fn object(&self) -> &Value {
        self.request.subject()
    }

    pub fn is_terminating(&self) -> bool {
        !meta(self.object(), "deletionTimestamp").is_empty()
    }

    pub fn candidate<'a>(&'a self, catalog: &'a Catalog, namespace: Option<&'a Value>) -> Candidate<'a> {
        Candidate::of(&self.request, catalog, namespace.map(|namespace| &namespace["metadata"]["labels"]))
    }

    /// The Namespace that the trigger is in, if it is namespaced and that is known.
    pub fn namespace(&self, session: &Session) -> Result<Option<Arc<Value>>, Failure> {
        if !self.request.is_namespaced() {
            return Ok(None);
        }
        session.get(&Kind::new("v1", "Namespace").named("", &self.request.namespace))
    }

    /// Looks the requester's roles up in the bindings, unless the request names some.
    pub fn resolve_roles(&mut self, session: &Session) {
        let user = &self.request.user;
        if !user.roles.is_empty() || !user.cluster_roles.is_empty() || *user == User::default() {
            return;
        }
        let (mut roles, mut cluster_roles) = (Vec::new(), Vec::new());
        let read = ["RoleBinding", "ClusterRoleBinding"].into_iter().try_for_each(|kind| {
            session.each_page(&Query::all(Kind::new("rbac.authorization.k8s.io/v1", kind), ""), |bindings| {
                for binding in bindings.iter().filter(|binding| binds(binding, user)) {
                    let (namespace, role) = (meta(binding, "namespace"), text(&binding["roleRef"]["name"]));
                    if binding["roleRef"]["kind"] == "Role" {
                        roles.push(format!("{namespace}:{role}"));
                    } else if namespace.is_empty() || namespace == self.request.namespace {
                        cluster_roles.push(role);
                    }
                }
                Ok(true)
            })
        });
        for list in [&mut roles, &mut cluster_roles] {
            list.sort();
            list.dedup();
        }
        self.roles_failure = read.err().map(|failure| failure.within("the requester's roles"));
        (self.request.user.roles, self.request.user.cluster_roles) = (roles, cluster_roles);
    }
}

fn binds(binding: &Value, user: &User) -> bool {
    items(&binding["subjects"]).iter().any(|subject| {
        let name = subject["name"].as_str().unwrap_or_default();
        match subject["kind"].as_str() {
            Some("User") => name == user.username,
            Some("Group") => user.groups.iter().any(|group| group == name),
            Some("ServiceAccount") => {
                let namespace = subject["namespace"].as_str().unwrap_or(meta(binding, "namespace"));
                user.username == format!("system:serviceaccount:{namespace}:{name}")
            }
            _ => false,
        }
    })
}

/// Whether the request's object is the stored one, and not the likes of a Scale or an exec's options.
pub fn carries_the_object(request: &Request, catalog: &Catalog) -> bool {
    request.operation != Operation::Connect && Candidate::of(request, catalog, None).kind == request.kind.kind
}

/// The stored object that a request is about; for a subresource, its parent.
pub fn instance_of(request: &Request, catalog: &Catalog) -> Instance {
    let Candidate { group, version, kind, namespace, object, .. } = Candidate::of(request, catalog, None);
    let api_version = if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") };
    let name = if request.name.is_empty() { meta(object, "name") } else { &request.name };
    let uid = if carries_the_object(request, catalog) { meta(object, "uid") } else { "" };
    Instance { object: Kind::new(api_version, kind).named(namespace, name), uid: uid.into() }
}

/// The request with the live object in place of its own, once the cluster shows the change.
///
/// An admission comes before its change is stored, and the change may yet be denied.
pub fn as_stored(request: &Request, session: &Session) -> Result<Request, Failure> {
    if !carries_the_object(request, session.catalog) {
        return Ok(request.clone());
    }
    let instance = instance_of(request, session.catalog);
    let pending = || {
        let message = format!("the cluster does not show this {} of {}", request.operation, instance.object);
        Err(Failure::retryable(Failure::NOT_STORED_YET, message))
    };
    let live = match (request.operation, session.locate(&instance, &[])?) {
        (Operation::Delete, Some(live)) if meta(&live, "deletionTimestamp").is_empty() => return pending(),
        (Operation::Delete, _) => return Ok(request.clone()),
        (Operation::Create, None) => return pending(),
        (_, None) => return Err(gone(&instance)),
        (_, Some(live)) => live,
    };
    let unchanged = match meta(&request.old_object, "resourceVersion") {
        "" => *live == request.old_object,
        version => version == meta(&live, "resourceVersion"),
    };
    if unchanged && request.object != request.old_object {
        return pending();
    }
    let name = meta(&live, "name").to_owned();
    Ok(Request { name, object: Arc::unwrap_or_clone(live), ..request.clone() })
}

pub fn gone(trigger: &Instance) -> Failure {
    Failure::lasting("trigger-gone", format!("the trigger, {}, does not exist any more", trigger.object))
}
