//! `generator`, `resource`, `globalContext` and `http`: every spelling and overload, brought to one
//! call of the host each.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{Answer, Context, OrFail};
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::host::HttpRequest;
use crate::expr::cel::value::Value::{self, HttpClient, List, Map, Str};

/// So that one policy can ask for 5,000 reads at most.
const STEPS_PER_CALL: usize = 1000;

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let Some((library, method)) = name.split_once('.') else { return Ok(None) };
    let (host, method) = (context.host, || method.to_ascii_lowercase());
    let answer = match (library, arguments) {
        ("generator", _) => return apply(context, arguments),
        ("resource", _) => resource(context, &method(), arguments)?,
        ("globalContext", [Str(name)]) => Some(host.global_context(name, "")),
        ("globalContext", [Str(name), Str(projection)]) => Some(host.global_context(name, projection)),
        ("http", [Str(ca_bundle)]) if method() == "client" => return Ok(Some(HttpClient(ca_bundle.clone()))),
        ("http", _) => http(context, &method(), "", arguments)?,
        ("", [HttpClient(ca_bundle), arguments @ ..]) => http(context, &method(), ca_bundle, arguments)?,
        _ => None,
    };
    let Some(answer) = answer else { return Ok(None) };
    context.budget.step(STEPS_PER_CALL)?;
    context.budget.import(&answer.map_err(Error::failed)?, Value::number).map(Some)
}

/// What the host said, if the arguments fit any overload.
type Reply = Result<Option<Result<Json, String>>>;

fn apply(context: &Context, arguments: &[Value]) -> Answer<'static> {
    let (namespace, objects) = match (arguments, context.host.namespace()) {
        ([Str(namespace), List(objects)], _) => (&**namespace, objects),
        ([List(objects)], Some(namespace)) => (namespace, objects),
        _ => return Ok(None),
    };
    let export = |object| {
        Some(context.budget.export(&object))
            .filter(|_| matches!(object, Map(_)))
            .or_fail("expected objects")?
    };
    context
        .host
        .apply(namespace, objects.iter().map(export).collect::<Result<_>>()?)
        .map_err(Error::failed)?;
    Ok(Some(Value::Bool(true)))
}

fn resource(context: &Context, method: &str, arguments: &[Value]) -> Reply {
    let host = context.host;
    let (api_version, resource, rest) = match arguments {
        [Str(api_version), Str(resource), rest @ ..] => (api_version.clone(), resource.clone(), rest),
        // What toGVR gave.
        [Map(gvr), rest @ ..] => match (gvr.field("apiVersion"), gvr.field("resource")) {
            (Some(Str(api_version)), Some(Str(resource))) => (api_version, resource, rest),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let (api_version, resource) = (&*api_version, &*resource);
    let (namespace, rest) = match (method, rest) {
        ("get", [Str(namespace), _]) | ("list" | "post", [Str(namespace), ..]) => {
            (Some(&**namespace), &rest[1..])
        }
        _ => (host.namespace(), rest),
    };
    Ok(Some(match (method, namespace, rest) {
        ("togvr", _, []) => host
            .resource_of(api_version, resource)
            .map(|plural| json!({"apiVersion": api_version, "resource": plural})),
        ("get", Some(namespace), [Str(name)]) => host.get(api_version, resource, namespace, name),
        ("list", Some(namespace), [] | [Map(_)]) => {
            host.list(api_version, resource, namespace, &string_map(rest.first())?).map(|items| {
                Json::from_iter([
                    ("apiVersion", json!(api_version)),
                    ("kind", json!("List")),
                    ("items", items.into()),
                ])
            })
        }
        ("post", _, [body @ Map(_)]) => {
            host.post(api_version, resource, namespace.unwrap_or_default(), context.budget.export(body)?)
        }
        _ => return Ok(None),
    }))
}

fn http(context: &Context, method: &str, ca_bundle: &str, arguments: &[Value]) -> Reply {
    let (method, url, body, headers) = match (method, arguments) {
        ("get", [Str(url), headers @ ..]) if headers.len() <= 1 => ("GET", url, None, headers),
        ("post", [Str(url), body, headers @ ..]) if headers.len() <= 1 => ("POST", url, Some(body), headers),
        _ => return Ok(None),
    };
    let request = HttpRequest {
        method,
        url: url.to_string(),
        headers: string_map(headers.first())?,
        body: body.map(|body| context.budget.export(body)).transpose()?,
        ca_bundle: ca_bundle.to_owned(),
    };
    Ok(Some(context.host.http(request).map(|(status, body)| {
        let mut response = if body.is_object() { body } else { Json::from_iter([("body", body)]) };
        response["statusCode"] = status.into();
        response
    })))
}

fn string_map(map: Option<&Value>) -> Result<BTreeMap<String, String>> {
    let entries = match map {
        None => Some(BTreeMap::new()),
        Some(Map(map)) => map
            .iter()
            .map(|(key, value)| Some((Value::from(key).as_str()?.to_owned(), value.as_str()?.to_owned())))
            .collect(),
        Some(_) => None,
    };
    entries.or_fail("expected a map of strings")
}
