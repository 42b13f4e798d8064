//! The names that a classic rule has without declaring them. Each is built when it is first read.

use std::cell::OnceCell;

use serde_json::{Map, Value, json};

use crate::expr::{Error, Scope, image};
use crate::generate::plan::{items, text};
use crate::generate::trigger::Trigger;

const NAMES: [&str; 4] = ["request", "images", "serviceAccountName", "serviceAccountNamespace"];

pub struct Builtins<'a> {
    trigger: &'a Trigger,
    images: OnceCell<Option<Value>>,
    /// Its namespace and name.
    service_account: OnceCell<[Value; 2]>,
}

impl<'a> Builtins<'a> {
    pub fn new(trigger: &'a Trigger) -> Self {
        Self { trigger, images: OnceCell::new(), service_account: OnceCell::new() }
    }

    fn service_account(&self) -> &[Value; 2] {
        self.service_account.get_or_init(|| {
            let account = self.trigger.request.user.username.strip_prefix("system:serviceaccount:");
            let (namespace, name) = account.and_then(|rest| rest.split_once(':')).unwrap_or_default();
            [namespace.into(), name.into()]
        })
    }
}

impl Scope for Builtins<'_> {
    fn get(&self, name: &str) -> Result<Option<&Value>, Error> {
        Ok(match name {
            "request" => Some(self.trigger.classic_view.get_or_init(|| request(self.trigger))),
            "images" => self.images.get_or_init(|| images(self.trigger.object())).as_ref(),
            "serviceAccountNamespace" => Some(&self.service_account()[0]),
            "serviceAccountName" => Some(&self.service_account()[1]),
            _ => None,
        })
    }

    fn names(&self) -> Vec<String> {
        NAMES.map(String::from).into()
    }
}

fn request(trigger: &Trigger) -> Value {
    let request = &trigger.request;
    let mut view = request.to_json();
    if request.object.is_null() {
        view["object"] = request.old_object.clone();
    }
    view["namespace"] = request.namespace.as_str().into();
    if trigger.admitted {
        view["roles"] = json!(request.user.roles);
        view["clusterRoles"] = json!(request.user.cluster_roles);
    } else {
        view["operation"] = "".into();
    }
    view
}

/// By the list and the name of each container; None for an object that has none.
fn images(object: &Value) -> Option<Value> {
    let path = match object["kind"].as_str()? {
        "Pod" => "/spec",
        "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet" | "ReplicationController" | "Job" => {
            "/spec/template/spec"
        }
        "CronJob" => "/spec/jobTemplate/spec/template/spec",
        _ => return None,
    };
    let pod = object.pointer(path)?;
    let mut lists = Map::new();
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        let described = items(&pod[list]).iter().enumerate().filter_map(|(index, container)| {
            let mut info = json!(image::Info::parse(container["image"].as_str()?)?);
            info["jsonPointer"] = format!("{path}/{list}/{index}/image").into();
            Some((text(&container["name"]), info))
        });
        let described: Map<_, _> = described.collect();
        if !described.is_empty() {
            lists.insert(list.into(), described.into());
        }
    }
    (!lists.is_empty()).then(|| lists.into())
}

/// One element of a `foreach` list, over the rule's own names.
pub struct Element<'a> {
    pub value: Value,
    pub index: Value,
    pub outer: &'a dyn Scope,
}

impl Scope for Element<'_> {
    fn get(&self, name: &str) -> Result<Option<&Value>, Error> {
        match name {
            "element" | "element0" => Ok(Some(&self.value)),
            "elementIndex" | "elementIndex0" => Ok(Some(&self.index)),
            _ => self.outer.get(name),
        }
    }

    fn names(&self) -> Vec<String> {
        [self.outer.names(), vec!["element".into(), "elementIndex".into()]].concat()
    }
}
