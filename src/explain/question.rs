//! The request to be explained, and what its author left open.

use serde_json::Value;

use crate::admission::conditions::Gaps;
use crate::admission::{Equivalent, Event, Operation, Request, RequestError};
use crate::catalog::{Catalog, Resource};

#[derive(Clone, Debug)]
pub enum Subject {
    /// If the operation was not stated, a subresource implies its own.
    Event { event: Box<Event>, states_operation: bool },
    /// An AdmissionReview or its `request`.
    Review(Value),
}

#[derive(Clone, Debug)]
pub struct Question {
    pub request: Request,
    pub gaps: Gaps,
}

impl Question {
    pub fn new(subject: Subject, catalog: &Catalog) -> Result<Self, RequestError> {
        match subject {
            Subject::Event { event, states_operation } => Self::of_event(*event, states_operation, catalog),
            Subject::Review(review) => Self::of_review(review, catalog),
        }
    }

    fn of_event(mut event: Event, states_operation: bool, catalog: &Catalog) -> Result<Self, RequestError> {
        let resource = event.resource(catalog)?;
        let refuse = |why: String| Err(RequestError::Invalid(format!("{} {why}", resource.name())));
        if resource.is_subresource() {
            match operation_of(resource) {
                None => return refuse("can only be read, and reads reach no webhook".into()),
                Some(own) if states_operation && own != event.operation => {
                    return refuse(format!("is admitted as {own}, never as {}", event.operation));
                }
                Some(own) => event.operation = own,
            }
        } else if event.operation == Operation::Connect {
            return refuse("has no CONNECT; name a subresource, such as exec".into());
        }
        let request = Request::for_resource(event, resource)?.with_equivalents(catalog);

        let mut gaps = Gaps { partial: vec!["request.options"], ..Gaps::default() };
        if request.user.username.is_empty() && request.user.groups.is_empty() {
            gaps.unknown.push("request.userInfo");
        } else {
            gaps.unknown.extend(["request.userInfo.uid", "request.userInfo.extra"]);
            gaps.unknown.extend(request.user.username.is_empty().then_some("request.userInfo.username"));
        }
        if request.operation == Operation::Update && request.old_object.is_null() {
            gaps.unknown.push("oldObject");
        }
        if resource.kind != resource.parent_kind {
            gaps.partial.extend(["object", "oldObject"]);
        }
        Ok(Self { request, gaps })
    }

    fn of_review(mut review: Value, catalog: &Catalog) -> Result<Self, RequestError> {
        // Under matchPolicy Equivalent a webhook is sent another version than the one that was asked for.
        let mut gaps = Gaps::default();
        let fields = if review.get("request").is_some() { &mut review["request"] } else { &mut review };
        if fields["requestResource"].is_object() && fields["requestResource"] != fields["resource"] {
            fields["resource"] = fields["requestResource"].take();
            fields["kind"] = fields["requestKind"].take();
            gaps.unknown.extend(["object", "oldObject"]);
        }
        let mut request = Request::from_review(review)?;
        if request.resource.resource.is_empty() {
            let event = Event {
                object: request.subject().clone(),
                subresource: request.subresource.clone(),
                ..Event::default()
            };
            let resource = event.resource(catalog)?;
            Equivalent { resource: request.resource, kind: request.kind } = resource.into();
            if resource.namespaced && request.namespace.is_empty() {
                request.namespace =
                    event.object["metadata"]["namespace"].as_str().unwrap_or("default").into();
            }
        }
        Ok(Self { request: request.with_equivalents(catalog), gaps })
    }
}

/// The one operation under which a subresource is admitted.
fn operation_of(subresource: &Resource) -> Option<Operation> {
    if subresource.kind.ends_with("Options") {
        Some(Operation::Connect)
    } else if subresource.allows("update") {
        Some(Operation::Update)
    } else {
        subresource.allows("create").then_some(Operation::Create)
    }
}
