//! Conversions between the library's types and the wire's, where more than one call needs them.

use std::fmt::Display;

use serde_json::Value;
use tonic::Status;

use super::pb;
use crate::admission::{Event, Operation, RequestError, User};
use crate::catalog::{Catalog, Source};
use crate::cluster::Unavailable;
use crate::diagnostic::{Diagnostic, ObjectRef, Severity};
use crate::manifest::{self, Document, MAX_TOTAL_BYTES};
use crate::quota::Quota;

/// The status for text that cannot be read; `field` names it, as in "manifests[2]".
pub fn unreadable(field: impl Display, error: &manifest::Error) -> Status {
    let message = format!("{field}: {error}");
    if error.is_limit() { Status::resource_exhausted(message) } else { Status::invalid_argument(message) }
}

/// Every object in the repeated request field of this name, for a caller that decodes them all.
pub fn documents<'a>(field: &str, texts: &'a [String]) -> Result<Vec<Document<'a>>, Status> {
    read_each(field, texts, Ok)
}

/// As [`documents`], decoded.
pub fn values(field: &str, texts: &[String]) -> Result<Vec<Value>, Status> {
    read_each(field, texts, |document| document.decode())
}

/// The one value in the request field of this name; null if it is empty.
pub fn value(field: &str, text: &str) -> Result<Value, Status> {
    manifest::value(text).map_err(|error| unreadable(field, &error))
}

fn read_each<'a, T>(
    field: &str,
    texts: &'a [String],
    convert: impl Fn(Document<'a>) -> Result<T, manifest::Error>,
) -> Result<Vec<T>, Status> {
    let (mut objects, memory) = (Vec::new(), Quota::new(MAX_TOTAL_BYTES));
    for (index, text) in texts.iter().enumerate() {
        let unreadable = |error| unreadable(format_args!("{field}[{index}]"), &error);
        for document in manifest::read(text).map_err(unreadable)? {
            if !memory.spend(manifest::weight(&document.json)) {
                return Err(unreadable(manifest::Error::too_heavy(document.line)));
            }
            objects.push(convert(document).map_err(unreadable)?);
        }
    }
    Ok(objects)
}

/// Converts each item, as for a repeated field.
pub fn each<T: Into<U>, U>(items: impl IntoIterator<Item = T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

impl From<ObjectRef> for pb::ObjectRef {
    fn from(ObjectRef { api_version, kind, namespace, name }: ObjectRef) -> Self {
        Self { api_version, kind, namespace, name }
    }
}

impl From<pb::ObjectRef> for ObjectRef {
    fn from(pb::ObjectRef { api_version, kind, namespace, name }: pb::ObjectRef) -> Self {
        Self { api_version, kind, namespace, name }
    }
}

impl From<Diagnostic> for pb::Diagnostic {
    fn from(Diagnostic { severity, code, message, object, field }: Diagnostic) -> Self {
        let severity = match severity {
            Severity::Info => pb::diagnostic::Severity::Info,
            Severity::Warning => pb::diagnostic::Severity::Warning,
            Severity::Error => pb::diagnostic::Severity::Error,
        };
        Self { severity: severity.into(), code: code.into(), message, object: object.map(Into::into), field }
    }
}

impl From<&Catalog> for pb::Discovery {
    fn from(catalog: &Catalog) -> Self {
        let source = match catalog.source() {
            Source::Embedded => pb::discovery::Source::Embedded,
            Source::Cluster => pb::discovery::Source::Cluster,
        };
        Self {
            source: source.into(),
            kubernetes_version: catalog.kubernetes_version().into(),
            stale_group_versions: catalog.stale_group_versions().into(),
        }
    }
}

impl From<Unavailable> for Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

impl TryFrom<pb::Event> for Event {
    type Error = Status;

    fn try_from(event: pb::Event) -> Result<Self, Status> {
        let pb::User { username, groups, roles, cluster_roles } = event.user.unwrap_or_default();
        Ok(Self {
            operation: if event.operation.is_empty() {
                Operation::Create
            } else {
                event.operation.parse()?
            },
            object: value("event.object", &event.object)?,
            old_object: value("event.old_object", &event.old_object)?,
            user: User { username, groups, roles, cluster_roles, ..User::default() },
            ..Self::default()
        })
    }
}
