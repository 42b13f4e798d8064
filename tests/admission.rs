//! Names, selectors, requests and a CEL policy's constraints. Routing is tested with Explain.

use policyc::admission::{Event, Operation, Request, RequestError, names, rule, selector};
use policyc::catalog::Catalog;
use policyc::manifest;
use serde_json::{Value, json};

fn yaml(text: &str) -> Value {
    manifest::value(text).unwrap()
}

fn request(operation: Operation, object: &str, subresource: &str) -> Request {
    let event =
        Event { operation, object: yaml(object), subresource: subresource.into(), ..Event::default() };
    Request::from_event(event, &Catalog::embedded()).unwrap()
}

#[test]
fn names_follow_kubernetes_syntax() {
    let long = "a".repeat(64);
    // A DNS label, a subdomain, a label key, a label value.
    for (text, expected) in [
        ("a-1", [true, true, true, true]),
        ("a.b", [false, true, true, true]),
        ("A_b", [false, false, true, true]),
        ("example.com/A", [false, false, true, false]),
        ("", [false, false, false, true]),
        (&long, [false, true, false, false]),
    ] {
        let tests =
            [names::is_dns_label, names::is_dns_subdomain, names::is_label_key, names::is_label_value];
        assert_eq!(tests.map(|test| test(text)), expected, "{text}");
    }
    for key in ["-a", "a-", "/a", "a/", "a/b/c", "A.com/b", "a..b/c", "a*", "é"] {
        assert!(!names::is_label_key(key), "{key}");
    }
}

#[test]
fn kubectls_selector_syntax_is_read_and_written() {
    for (typed, normal) in [
        ("", ""),
        ("a=b, c == d,e!=f", "a=b,c=d,e!=f"),
        ("a in (b, c),d notin(e,f) , g, ! h", "a in (b,c),d notin (e,f),g,!h"),
        ("a=,b in ()", "a=,b="),
        ("in in (in)", "in=in"),
    ] {
        assert_eq!(selector::parse(typed).as_ref().map(selector::format), Ok(normal.into()), "{typed}");
    }
    for typed in
        ["a,", "=b", "a b", "a in b", "a in (b", "a In (b)", "a>1", "a=b c", "!a=b", "a=b*", "a in ((b))"]
    {
        assert!(selector::parse(typed).is_err(), "{typed}");
    }
}

#[test]
fn negative_terms_accept_an_absent_label() {
    let selects = |text, labels| selector::matches(&selector::parse(text).unwrap(), &yaml(labels));
    assert!(selects("a!=b,!c", "{}") && selects("a in (b,c),d", "{a: c, d: ''}"));
    assert!(!selects("a!=b", "{a: b}") && !selects("a=", "{}"));
}

#[test]
fn an_event_becomes_the_request_that_the_server_would_admit() {
    let deleted = request(Operation::Delete, "{apiVersion: v1, kind: Pod, metadata: {name: a}}", "");
    assert_eq!(
        (&deleted.object, &deleted.old_object["metadata"]["namespace"]),
        (&Value::Null, &json!("default"))
    );

    let node =
        request(Operation::Create, "{apiVersion: v1, kind: Node, metadata: {name: a, namespace: b}}", "");
    assert!(node.attributes().get("namespace").is_none());
    let namespace = request(Operation::Create, "{apiVersion: v1, kind: Namespace, metadata: {name: a}}", "");
    assert!(namespace.namespace == "a" && !namespace.is_namespaced());

    let labelled = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: {a: b}}}";
    let scale = request(Operation::Update, labelled, "scale");
    assert_eq!(
        (scale.kind.api_version().as_str(), scale.resource.group.as_str()),
        ("autoscaling/v1", "apps")
    );
    assert!(scale.object["metadata"].get("labels").is_none());
    assert_eq!(Request::from_review(json!({"request": scale.to_json()})), Ok(scale));
}

#[test]
fn a_malformed_event_or_review_is_refused() {
    let of_object = |object| {
        Request::from_event(Event { object: yaml(object), ..Event::default() }, &Catalog::embedded())
    };
    assert!(matches!(of_object("{apiVersion: v1, kind: Pood}"), Err(RequestError::UnknownKind(_))));
    for object in ["", "3", "[]", "{kind: Pod}"] {
        assert!(matches!(of_object(object), Err(RequestError::Invalid(_))), "{object}");
    }
    for review in ["3", "{}", "{request: []}", "{operation: create}", "{operation: CREATE, name: 3}"] {
        assert!(Request::from_review(yaml(review)).is_err(), "{review}");
    }
}

#[test]
fn constraints_take_rules_less_exclusions_within_selectors() {
    let autoscaler =
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a, labels: {b: c}}}";
    let request = request(Operation::Create, autoscaler, "");
    let rules = |more: &str| {
        format!("[{{apiGroups: ['*'], apiVersions: [v1], resources: ['*'], operations: ['*'], {more}}}]")
    };
    for (more, expected) in [
        (String::new(), true),
        ("matchPolicy: Exact".into(), false),
        (format!("excludeResourceRules: {}", rules("resourceNames: [a]")), false),
        (format!("excludeResourceRules: {}", rules("resourceNames: [z]")), true),
        ("objectSelector: {matchLabels: {b: z}}".into(), false),
        ("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default, tier: gold}}".into(), true),
        ("namespaceSelector: {matchLabels: {tier: iron}}".into(), false),
    ] {
        let constraints =
            serde_json::from_value(yaml(&format!("{{resourceRules: {}, {more}}}", rules("")))).unwrap();
        assert_eq!(rule::constraints_match(&constraints, &request, &yaml("tier: gold")), expected, "{more}");
    }
}
