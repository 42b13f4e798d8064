//! Explain: its reasons, what it cannot know, the call and the command.

mod cluster;
mod random;
#[path = "../support/mod.rs"]
mod support;

use policyc::grpc::pb;
use policyc::grpc::pb::explain_request::Request::{AdmissionRequest, Event};
use serde_json::{Value, json};
use support::{Outcome, Sidecar, run};
use tonic::Code;

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}}";

const POLICY: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: labelled}
spec:
  rules:
    - name: pods
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate: {pattern: {metadata: {labels: {app: '?*'}}}}
    - name: secrets
      match: {any: [{resources: {kinds: [Secret]}}]}
      validate: {pattern: {metadata: {labels: {app: '?*'}}}}
";

/// A configuration of webhooks on everything about Pods, each changed by the fields of one YAML map.
fn configuration(prefix: &str, name: &str, changes: &[&str]) -> String {
    let webhook = |(number, change): (usize, &&str)| {
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/*"], "operations": ["*"]});
        let mut webhook = json!({"name": format!("{name}{number}.example.com"), "rules": [rule]});
        json_patch::merge(&mut webhook, &random::yaml(&format!("{{{change}}}")));
        webhook
    };
    let webhooks: Value = changes.iter().enumerate().map(webhook).collect();
    let (version, kind) = ("admissionregistration.k8s.io/v1", format!("{prefix}WebhookConfiguration"));
    format!(
        "---\n{}\n",
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "webhooks": webhooks})
    )
}

fn only_if(expression: &str) -> String {
    format!("matchConditions: [{{name: own, expression: {}}}]", json!(expression))
}

fn explain(manifests: &str, object: &str, flags: &[&str]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, object).unwrap();
    run(&[&["explain", "-", "--object", file.path().to_str().unwrap()], flags].concat(), manifests)
}

fn routes(manifests: &str, object: &str, flags: &[&str]) -> Vec<Value> {
    let printed = explain(manifests, object, &[flags, &["-o", "json"]].concat()).success();
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()["routes"].take()).unwrap()
}

#[test]
fn the_reason_names_what_decided() {
    let rule = |fields: &str| {
        format!(
            "rules: [{{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: ['*'], {fields}}}]"
        )
    };
    let exempt = "namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]}]}";
    let cases = [
        (String::new(), "reached", "rules[0] covers CREATE pods"),
        (rule("resources: [secrets]"), "skipped", "no rule has pods"),
        (rule("operations: [DELETE]"), "skipped", "only for DELETE"),
        (rule("scope: Cluster"), "skipped", "only with scope Cluster"),
        (rule("apiVersions: [v2]"), "skipped", "only in version v2"),
        (exempt.into(), "skipped", "kubernetes.io/metadata.name!=shop"),
        ("objectSelector: {matchLabels: {app: db}}".into(), "skipped", "objectSelector wants app=db"),
        (only_if("object.metadata.name == 'db'"), "skipped", "matchCondition own is false"),
        (only_if("object.spec.x == 1") + ", failurePolicy: Ignore", "skipped", "Ignore passes over"),
        (
            "namespaceSelector: {matchLabels: {tier: gold}}".into(),
            "uncertain",
            "labels of namespace shop are not known",
        ),
        (only_if("authorizer.path('/').check('get').allowed()"), "uncertain", "authorizer"),
        (only_if("request.userInfo.username != 'root'"), "uncertain", "request.userInfo"),
    ];
    let changes: Vec<_> = cases.iter().map(|(change, ..)| change.as_str()).collect();
    let routes = routes(&configuration("Validating", "a", &changes), POD, &[]);
    assert_eq!(routes.len(), cases.len());
    for (route, (_, outcome, reason)) in routes.iter().zip(&cases) {
        assert!(
            route["outcome"] == *outcome && route["reason"].as_str().unwrap().contains(reason),
            "{route}"
        );
    }
}

#[test]
fn what_is_supplied_is_no_longer_uncertain() {
    let outcome = |change: &str, more: &str, flags: &[&str]| {
        routes(&(configuration("Validating", "a", &[change]) + more), POD, flags)[0]["outcome"].clone()
    };
    let namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: gold}}}";
    assert_eq!(outcome("namespaceSelector: {matchLabels: {tier: gold}}", namespace, &[]), "reached");
    let not_ours = only_if("!('system:serviceaccounts:ci' in request.userInfo.groups)");
    assert_eq!(outcome(&not_ours, "", &["--user", "system:serviceaccount:ci:runner"]), "skipped");
    assert_eq!(outcome(&not_ours, "", &["--user", "alice"]), "reached");
    let other_label = "objectSelector: {matchLabels: {app: db}}";
    assert_eq!(outcome(other_label, "", &["--operation", "update"]), "uncertain");
    assert_eq!(outcome(other_label, "", &["--operation", "DELETE"]), "skipped");
    assert_eq!(outcome(&only_if("'sh' in object.command"), "", &["--subresource", "exec"]), "uncertain");
}

#[test]
fn a_version_that_is_not_served_counts_if_the_crd_has_it() {
    let rule = |group, version| {
        format!(
            "rules: [{{apiGroups: [{group}], apiVersions: [{version}], resources: ['*'], operations: ['*']}}]"
        )
    };
    let outcomes = |manifests: String, api_version: &str, kind: &str| -> Vec<Value> {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
        routes(&manifests, &object.to_string(), &[]).iter().map(|route| route["outcome"].clone()).collect()
    };
    let widgets = configuration("Validating", "a", &[&rule("example.com", "v3"), &rule("example.com", "v4")]);
    assert_eq!(
        outcomes(format!("{widgets}---{}", random::CRD), "example.com/v1", "Widget"),
        ["reached", "skipped"]
    );
    let unread = configuration("Validating", "a", &[&rule("kyverno.io", "v9")]);
    assert_eq!(outcomes(unread, "kyverno.io/v1", "Policy"), ["uncertain"]);
}

#[test]
fn webhooks_come_in_the_servers_order_and_a_denial_ends_the_request() {
    let manifests = configuration("Validating", "a", &["", &only_if("object.spec.x == 1")])
        + &configuration("Mutating", "c", &[""])
        + &configuration("Mutating", "b", &[""]);
    let summary = |route: &Value| {
        format!("{} {}", &route["webhook"].as_str().unwrap()[..2], route["outcome"].as_str().unwrap())
    };
    let routes: Vec<_> = routes(&manifests, POD, &[]).iter().map(summary).collect();
    assert_eq!(routes, ["b0 reached", "c0 reached", "a0 skipped", "a1 denied"]);
}

#[test]
fn policy_rules_are_named_where_they_ask() {
    let asking = |object: &str, flags: &[&str]| -> Vec<String> {
        let routes = routes(POLICY, object, flags);
        let rules = routes
            .iter()
            .flat_map(|route| route["rules"].as_array().unwrap().iter().map(move |rule| (route, rule)));
        rules.map(|(route, rule)| format!("{} {}", route["outcome"], rule["rule"]).replace('"', "")).collect()
    };
    assert_eq!(asking(POD, &[]), ["reached pods"]);
    assert_eq!(asking(POD, &["--url", "https://example.com/base/"]), ["reached pods"]);
    assert_eq!(
        asking(&POD.replace("v1, kind: Pod", "apps/v1, kind: Deployment"), &[]),
        ["reached autogen-pods"]
    );
    assert_eq!(asking(&POD.replace("shop", "kube-system"), &[]), ["skipped pods"]);
    assert!(asking(&POD.replace("Pod", "Service"), &[]).is_empty());

    let table = explain(POLICY, POD, &[]).success();
    assert!(table.starts_with("CREATE pods shop/web reaches 1 of"), "{table}");
    assert!(table.contains("for ClusterPolicy labelled, rule pods"), "{table}");
}

#[test]
fn derived_rules_have_the_names_that_default_gives_them() {
    let long = "x".repeat(60);
    let policy = POLICY
        .replace("name: pods", &format!("name: {long}a"))
        .replace("name: secrets", &format!("name: {long}b"))
        .replace("Secret", "Pod");
    let routes = routes(&policy, &POD.replace("v1, kind: Pod", "apps/v1, kind: Deployment"), &[]);
    let named: Vec<_> =
        routes[0]["rules"].as_array().unwrap().iter().map(|it| it["rule"].as_str().unwrap()).collect();
    let defaulted = run(&["default", "-", "--inline-autogen", "-o", "json"], &policy).success();
    assert_eq!(named.len(), 2);
    assert!(
        named.iter().all(|name| name.len() == 63 && defaulted.contains(&format!("{name:?}"))),
        "{named:?}"
    );
}

#[test]
fn input_without_webhooks_is_refused() {
    for manifests in ["", POD] {
        let outcome = explain(manifests, POD, &[]);
        assert!(outcome.code == 2 && outcome.stderr.contains("holds no policy"), "{outcome:?}");
    }
}

#[test]
fn a_request_that_cannot_happen_is_refused() {
    let two = format!("{POD}\n---\n{POD}");
    for (object, flags, named) in [
        (POD, &["--subresource", "log"][..], "reads reach no webhook"),
        (POD, &["--subresource", "exec", "--operation", "UPDATE"], "admitted as CONNECT"),
        (POD, &["--operation", "CONNECT"], "name a subresource"),
        (POD, &["--operation", "CRAETE"], "did you mean CREATE"),
        (POD, &["--namespace", "other"], "is in namespace shop"),
        (&POD.replace("Pod", "Pood"), &[], "Pod"),
        (&two, &[], "holds 2 objects"),
    ] {
        let outcome = explain(POLICY, object, flags);
        assert!(
            outcome.code == 2 && outcome.stdout.is_empty() && outcome.stderr.contains(named),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn the_call_takes_an_event_or_a_review() {
    let sidecar = Sidecar::start(&[]).await;
    let ask = async |manifest: String, request| {
        let request = pb::ExplainRequest { manifests: vec![manifest], request, ..Default::default() };
        sidecar.client().explain(request).await.map(tonic::Response::into_inner)
    };
    let pod = random::yaml(POD);
    let review = json!({"kind": "AdmissionReview", "request": {"operation": "CREATE", "object": pod}});
    for request in
        [Event(pb::Event { object: POD.into(), ..Default::default() }), AdmissionRequest(review.to_string())]
    {
        let routes = ask(POLICY.into(), Some(request)).await.unwrap().routes;
        let [route] = &routes.iter().filter(|route| route.reached).collect::<Vec<_>>()[..] else {
            panic!("{routes:?}")
        };
        assert_eq!((route.path.as_str(), route.rules[0].rule.as_str()), ("/validate/fail", "pods"));
    }
    assert_eq!(ask(POLICY.into(), None).await.unwrap_err().code(), Code::InvalidArgument);

    // This review was sent in v1 to a webhook that asked for that, but the user wrote v2.
    let versioned =
        |version| json!({"group": "autoscaling", "version": version, "resource": "horizontalpodautoscalers"});
    let converted =
        json!({"operation": "CREATE", "resource": versioned("v1"), "requestResource": versioned("v2")});
    let exact = "matchPolicy: Exact, failurePolicy: fail,
        rules: [{apiGroups: ['*'], apiVersions: [v1], resources: ['*'], operations: ['*']}]";
    let answer =
        ask(configuration("Validating", "a", &[exact]), Some(AdmissionRequest(converted.to_string())))
            .await
            .unwrap();
    assert!(answer.routes[0].reason.contains("matchPolicy is Exact"), "{answer:?}");
    assert_eq!(answer.diagnostics[0].field, "webhooks[0].failurePolicy");
}
