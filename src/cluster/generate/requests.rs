//! UpdateRequests as stored objects.

use serde_json::{Value, json};

use super::{Error, Settings};
use crate::admission::Operation;
use crate::cluster::{self, Target};
use crate::generate::ownership::digest;
use crate::generate::{Instance, Live, UpdateRequest};

/// etcd refuses much more, and a request holds its object twice.
const MAX_REQUEST_BYTES: usize = 1 << 20;

pub fn collection(namespace: &str) -> Target {
    Target::new("kyverno.io/v2", "updaterequests").namespace(namespace)
}

/// Stores `request`, unless the same admission already has.
pub async fn store(settings: &Settings, request: &UpdateRequest) -> Result<(), Error> {
    let requests = collection(&settings.namespace);
    match settings.cluster.create(&requests, &to_store(request)).await {
        Ok(stored) => {
            // Kyverno waits for this status and policyc does not, so the request may be done by now.
            _ = set_status(settings, &Instance::of(&stored), &Live::of(&stored), json!({"state": "Pending"}))
                .await;
            Ok(())
        }
        Err(error) if error.is_conflict() => Ok(()),
        Err(error) => {
            let namespace = &settings.namespace;
            let hint = if error.is_not_found() { "; it needs Kyverno's CRD, and that namespace" } else { "" };
            Err(Error::Unavailable(format!("cannot store an UpdateRequest in {namespace}: {error}{hint}")))
        }
    }
}

/// Names the request after the change. The API server gives each webhook another uid for one admission, so
/// the uid counts only where equal admissions can be distinct events, such as two `exec`s.
fn to_store(request: &UpdateRequest) -> Value {
    const REVIEW: &str = "/spec/context/admissionRequestInfo/admissionRequest";
    let mut object = request.to_object();
    let repeats = request
        .admission
        .as_ref()
        .is_some_and(|it| it.operation == Operation::Connect || !it.subresource.is_empty());
    let uid = object.pointer_mut(&format!("{REVIEW}/uid")).filter(|_| !repeats).map(Value::take);
    let text = object["spec"].to_string();
    if let Some(review) = object.pointer_mut(REVIEW) {
        if let Some(uid) = uid {
            review["uid"] = uid;
        }
        if text.len() > MAX_REQUEST_BYTES
            && review["object"].is_object()
            && let Some(old) = review.get_mut("oldObject").and_then(Value::as_object_mut)
        {
            old.retain(|field, _| matches!(field.as_str(), "apiVersion" | "kind" | "metadata"));
        }
    }
    let name = format!("ur-{}", digest(text.as_bytes()));
    object["metadata"] = json!({"name": name, "labels": object["metadata"]["labels"]});
    object
}

/// Merges `status` into the request's, if the request is still as `live` says; an empty part is not checked.
pub async fn set_status(
    settings: &Settings,
    request: &Instance,
    live: &Live,
    status: Value,
) -> Result<(), cluster::Error> {
    let mut patch = json!({"metadata": {}, "status": status});
    for (field, value) in [("uid", &live.uid), ("resourceVersion", &live.resource_version)] {
        if !value.is_empty() {
            patch["metadata"][field] = value.as_str().into();
        }
    }
    settings.cluster.merge(&place(settings, request).subresource("status"), &patch).await.map(drop)
}

/// Sets the status of a request that a caller handed in, if that request is stored and says otherwise.
pub async fn record_status(settings: &Settings, request: &Instance, status: Value) {
    if request.object.name.is_empty() {
        return;
    }
    let record = async {
        let Some(stored) = settings.cluster.get(&place(settings, request)).await? else { return Ok(()) };
        if status.as_object().into_iter().flatten().all(|(field, value)| stored["status"][field] == *value) {
            return Ok(());
        }
        set_status(settings, request, &Live { uid: request.uid.clone(), ..Live::default() }, status).await
    };
    if let Err(error) = record.await {
        tracing::warn!(request = %request.object, %error, "cannot record the status");
    }
}

pub fn place(settings: &Settings, request: &Instance) -> Target {
    let namespace = Some(request.object.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    collection(namespace.unwrap_or(&settings.namespace)).name(&request.object.name)
}
