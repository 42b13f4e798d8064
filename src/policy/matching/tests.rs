use serde_json::json;

use super::Verdict::{No, Unknown, Yes};
use super::*;

fn filter(value: Value) -> Match {
    Match::read(&value.to_string()).unwrap().0
}

fn resources(terms: Value) -> Matcher {
    Matcher::new(&filter(json!({"resources": terms})), &Match::default())
}

fn pod(object: &Value) -> Candidate<'_> {
    Candidate {
        group: "",
        version: "v1",
        kind: "Pod",
        subresource: "",
        object,
        namespace: "shop",
        namespace_labels: None,
        operations: Operations::CREATE,
        user: None,
    }
}

#[test]
fn terms_on_the_object_take_globs() {
    let object = json!({"metadata": {
        "name": "web-1", "labels": {"example.com/tier": "gold"}, "annotations": {"owner": "team-a"},
    }});
    let absent = json!([{"key": "app", "operator": "DoesNotExist"}]);
    let present = json!([{"key": "app", "operator": "Exists"}]);
    for (terms, expected) in [
        (json!({"kinds": ["v1/Pod"], "names": ["db", "web-?"]}), Yes),
        (json!({"kinds": ["apps/v1/Pod"]}), No),
        (json!({"kinds": ["Pod"], "name": "db"}), No),
        (json!({"namespaces": ["sh*"], "annotations": {"own*": "team-*"}}), Yes),
        (json!({"annotations": {"owner": "team-a", "other": "*"}}), No),
        (json!({"selector": {"matchLabels": {"*/tier": "g*"}, "matchExpressions": absent}}), Yes),
        (json!({"selector": {"matchLabels": {"*/tier": "g*"}, "matchExpressions": present}}), No),
        (json!({"selector": {"matchLabels": {"app": "*"}}}), No),
        (json!({}), No),
    ] {
        assert_eq!(resources(terms.clone()).verdict(&pod(&object)), expected, "{terms}");
    }
}

#[test]
fn a_pod_covers_its_ephemeral_containers_and_no_other_subresource() {
    for (kind, subresource, expected) in [
        ("Pod", "ephemeralcontainers", Yes),
        ("Pod", "exec", No),
        ("Pod/exec", "exec", Yes),
        ("Pod/exec", "", No),
        ("PodExecOptions", "exec", Yes),
    ] {
        let candidate = Candidate { subresource, ..pod(&Value::Null) };
        assert_eq!(resources(json!({"kinds": [kind]})).verdict(&candidate), expected, "{kind} {subresource}");
    }
}

#[test]
fn a_namespace_is_in_itself_but_has_no_namespace_labels() {
    let object = json!({"metadata": {"name": "shop"}});
    let namespace = Candidate { kind: "Namespace", namespace: "", ..pod(&object) };
    let by_name = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    assert_eq!(resources(json!({"namespaces": ["shop"]})).verdict(&namespace), Yes);
    assert_eq!(resources(json!({"selector": by_name})).verdict(&namespace), Yes);
    assert_eq!(resources(json!({"namespaceSelector": by_name})).verdict(&namespace), No);
    let exception = Matcher::of_exception(&filter(json!({"resources": {"namespaceSelector": by_name}})));
    assert_eq!(exception.verdict(&namespace), Yes);
}

#[test]
fn what_is_not_known_never_gives_no() {
    let matcher = Matcher::new(
        &filter(json!({"all": [
            {"resources": {"kinds": ["Pod"], "operations": ["CREATE"]}},
            {"resources": {"namespaceSelector": {"matchLabels": {"env": "prod"}}}},
        ]})),
        &filter(json!({"any": [
            {"clusterRoles": ["admin"]},
            {"subjects": [{"kind": "ServiceAccount", "namespace": "ci", "name": "*"}]},
        ]})),
    );
    let (prod, test) = (json!({"env": "prod"}), json!({"env": "test"}));
    let alice = User { username: "alice".into(), ..User::default() };
    let admin = User { cluster_roles: vec!["admin".into()], ..alice.clone() };
    let robot = User { username: "system:serviceaccount:ci:deploy".into(), ..User::default() };
    let known = Candidate { namespace_labels: Some(&prod), user: Some(&alice), ..pod(&Value::Null) };
    for (candidate, expected) in [
        (known, Yes),
        (Candidate { user: Some(&admin), ..known }, No),
        (Candidate { user: Some(&robot), ..known }, No),
        (Candidate { operations: Operations::UPDATE, ..known }, No),
        (Candidate { operations: Operations::NONE, ..known }, No),
        (Candidate { namespace_labels: None, ..known }, Unknown),
        (known.object_alone(), Unknown),
        (Candidate { namespace_labels: Some(&test), ..known }.object_alone(), No),
    ] {
        assert_eq!(matcher.verdict(&candidate), expected, "{candidate:?}");
    }
}
