//! An admission request: one change, with all that the API server knows about it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::diagnostic::nearest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Connect];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Case-sensitive, as the API server is.
impl FromStr for Operation {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        Self::ALL.into_iter().find(|operation| operation.as_str() == text).ok_or_else(|| {
            RequestError::Invalid(match nearest(text, Self::ALL.map(Self::as_str)) {
                Some(meant) => format!("{text:?} is not an operation; did you mean {meant}?"),
                None => format!("{text:?} is not an operation: use CREATE, UPDATE, DELETE or CONNECT"),
            })
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl GroupVersionKind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.into(), version: version.into(), kind: kind.into() }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupVersionResource {
    pub group: String,
    pub version: String,
    pub resource: String,
}

impl GroupVersionResource {
    pub fn new(group: &str, version: &str, resource: &str) -> Self {
        Self { group: group.into(), version: version.into(), resource: resource.into() }
    }

    /// The name of the CRD that would define it; the groups without a dot are built in.
    pub fn crd_name(&self) -> Option<String> {
        self.group.contains('.').then(|| format!("{}.{}", self.resource, self.group))
    }
}

/// Another group or version under which the same objects are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Equivalent {
    pub resource: GroupVersionResource,
    pub kind: GroupVersionKind,
}

/// Who made a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
    /// As `namespace:name`. A review does not carry roles; Kyverno looks them up.
    #[serde(skip)]
    pub roles: Vec<String>,
    #[serde(skip)]
    pub cluster_roles: Vec<String>,
}

/// A change as a caller states it, before its resource is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub operation: Operation,
    /// Null for DELETE. For a subresource, the parent object.
    pub object: Value,
    /// Null for CREATE.
    pub old_object: Value,
    /// Empty for the resource itself.
    pub subresource: String,
    pub user: User,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The event or review is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The catalog lacks the object's kind; a fresher one may have it.
    #[error("{0}")]
    UnknownKind(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub uid: String,
    pub operation: Operation,
    /// Of the object that is sent: `Scale` for `deployments/scale`.
    pub kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    /// Empty for the resource itself.
    pub subresource: String,
    /// What `matchPolicy: Equivalent` also tries.
    pub equivalents: Vec<Equivalent>,
    pub name: String,
    /// Empty for a cluster-scoped object, except that a Namespace has its own name here.
    pub namespace: String,
    /// Null for DELETE.
    pub object: Value,
    /// Null for CREATE and CONNECT.
    pub old_object: Value,
    /// Such as `CreateOptions`; null for CONNECT.
    pub options: Value,
    pub user: User,
    pub dry_run: bool,
}

impl Request {
    /// Reads an AdmissionReview or its `request`, as it stands: `equivalents` stays empty.
    pub fn from_review(mut review: Value) -> Result<Self, RequestError> {
        let invalid = |cause: String| RequestError::Invalid(format!("not an admission request: {cause}"));
        if let Some(request) = review.get_mut("request") {
            review = request.take();
        }
        let Value::Object(mut fields) = review else { return Err(invalid("it is not an object".into())) };
        let mut take = |key: &str| fields.remove(key).unwrap_or_default();
        let (object, old_object, options) = (take("object"), take("oldObject"), take("options"));
        // Clients in some languages write null for what Go leaves out.
        if let Some(Value::Object(user)) = fields.get_mut("userInfo") {
            user.retain(|_, value| !value.is_null());
        }
        fields.retain(|_, value| !value.is_null());
        let header =
            Header::deserialize(Value::Object(fields)).map_err(|error| invalid(error.to_string()))?;
        if header.operation.is_empty() {
            return Err(invalid("it has no operation".into()));
        }
        Ok(Self {
            uid: header.uid,
            operation: header.operation.parse()?,
            kind: header.kind,
            resource: header.resource,
            subresource: header.sub_resource,
            equivalents: Vec::new(),
            name: header.name,
            namespace: header.namespace,
            object,
            old_object,
            options,
            user: header.user_info,
            dry_run: header.dry_run,
        })
    }

    /// The `request` of an AdmissionReview.
    pub fn to_json(&self) -> Value {
        let mut request = self.attributes();
        request["uid"] = self.uid.as_str().into();
        request["object"] = self.object.clone();
        request["oldObject"] = self.old_object.clone();
        request
    }

    /// CEL's `request`: the review's, without its uid and objects. Empty fields are absent.
    pub fn attributes(&self) -> Value {
        let mut request = json!({
            "kind": self.kind,
            "resource": self.resource,
            "requestKind": self.kind,
            "requestResource": self.resource,
            "operation": self.operation,
            "userInfo": self.user,
            "dryRun": self.dry_run,
            "options": self.options,
        });
        for (key, text) in [
            ("name", &self.name),
            ("namespace", &self.namespace),
            ("subResource", &self.subresource),
            ("requestSubResource", &self.subresource),
        ] {
            if !text.is_empty() {
                request[key] = text.as_str().into();
            }
        }
        request
    }

    /// The new object, or the old one of a DELETE.
    pub fn subject(&self) -> &Value {
        if self.object.is_null() { &self.old_object } else { &self.object }
    }

    /// Whether the request is for a Namespace or one of its subresources.
    pub fn is_for_namespace(&self) -> bool {
        self.resource.group.is_empty() && self.resource.resource == "namespaces"
    }

    /// Whether the object lives in a namespace.
    pub fn is_namespaced(&self) -> bool {
        !self.namespace.is_empty() && !self.is_for_namespace()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    uid: String,
    operation: String,
    kind: GroupVersionKind,
    resource: GroupVersionResource,
    sub_resource: String,
    name: String,
    namespace: String,
    user_info: User,
    dry_run: bool,
}
