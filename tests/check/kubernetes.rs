use policyc::diagnostic::Severity::{self, Error, Warning};
use serde_json::{Value, json};

use crate::{check, configuration, only_if, outside, rule, validating, webhook, without};

fn worst(objects: &[Value]) -> Option<Severity> {
    check(objects).verdicts.iter().flat_map(|verdict| &verdict.diagnostics).map(|it| it.severity).max()
}

fn grade(rule: Value, fields: &str) -> Option<Severity> {
    worst(&[validating(webhook(&[rule], fields))])
}

fn pods() -> Value {
    rule("core", "pods", "CREATE")
}

#[test]
fn findings_are_graded_by_whether_the_cluster_recovers() {
    assert_eq!(grade(pods(), ""), Some(Error));
    assert_eq!(grade(rule("core", "pods", "DELETE"), ""), Some(Warning));
    assert_eq!(grade(pods(), "failurePolicy: Ignore"), None);
    assert_eq!(grade(pods(), "failurePolicy: Ignore, timeoutSeconds: 20"), Some(Warning));
    assert_eq!(grade(pods(), "failurePolicy: Ignore, timeoutSeconds: 30"), Some(Error));
    for (timeout, expected) in [(3, None), (4, Some(Warning)), (15, Some(Error))] {
        let fields = format!("failurePolicy: Ignore, timeoutSeconds: {timeout}, {}", outside("kube-system"));
        assert_eq!(grade(rule("coordination.k8s.io", "leases", "*"), &fields), expected, "{timeout} s");
    }
}

#[test]
fn workloads_outside_the_system_and_the_webhooks_own_namespace_are_no_risk() {
    let workloads = rule("core apps batch", "pods/* deployments/* daemonsets/* jobs configmaps secrets", "*");
    assert_eq!(grade(workloads, &outside("kube-system, hooks")), None);
}

#[test]
fn a_finding_names_the_request_the_harm_and_the_fix() {
    let verdict = check(&[validating(webhook(&[pods()], &outside("kube-system")))]).verdicts.remove(0);
    let [finding] = &verdict.diagnostics[..] else { panic!("{verdict:?}") };
    assert_eq!((finding.code, finding.field.as_str()), ("blocks-critical-request", "webhooks[0].rules[0]"));
    for part in ["CREATE of pods in hooks", "not replaced", "NotIn [hooks]"] {
        assert!(finding.message.contains(part), "{}", finding.message);
    }
    assert_eq!(verdict.matched, ["/v1/pods"]);
}

#[test]
fn conditions_are_decided_as_far_as_the_request_is_known() {
    let leases = || rule("coordination.k8s.io", "leases", "UPDATE");
    let not_nodes = only_if("!('system:nodes' in request.userInfo.groups)");
    assert_eq!(grade(leases(), &format!("{not_nodes}, {}", outside("kube-system, hooks"))), None);
    assert_eq!(grade(leases(), &not_nodes), Some(Error));
    assert_eq!(grade(pods(), &only_if("object.metadata.namespace == 'team'")), None);
    assert_eq!(grade(pods(), &only_if("has(object.spec.hostPID) && request.namespace == 'team'")), None);
    for undecided in [
        "has(object.spec.hostPID)",
        "has(object.metadata.annotations)",
        "request.?name.orValue('') == 'a'",
        "authorizer.path('/').check('get').allowed()",
        "((",
    ] {
        let verdict = check(&[validating(webhook(&[pods()], &only_if(undecided)))]).verdicts.remove(0);
        assert!(verdict.problematic && verdict.diagnostics[0].message.contains("Not certain"), "{verdict:?}");
    }
}

#[test]
fn a_webhooks_conditions_have_one_budget_for_all_critical_requests() {
    let costly = only_if("cel.bind(a, lists.range(300), a.exists(x, a.exists(y, x < 0)))");
    let judge = |rule| check(&[validating(webhook(&[rule], &costly))]).verdicts.remove(0);
    assert!(!judge(rule("", "nodes", "CREATE")).problematic);
    let verdict = judge(rule("*", "*/*", "*"));
    assert!(verdict.diagnostics.iter().any(|it| it.message.contains("limit of 5000000")), "{verdict:?}");
}

#[test]
fn namespaces_and_services_among_the_manifests_decide_selectors() {
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"skip": "it"}}});
    let negative = validating(webhook(&[pods()], &without("namespaceSelector", "skip", "it")));
    assert_eq!(worst(&[negative.clone(), namespace("kube-system")]), Some(Error));
    assert_eq!(worst(&[negative, namespace("kube-system"), namespace("hooks")]), None);

    let opt_in = validating(webhook(&[pods()], "namespaceSelector: {matchLabels: {skip: it}}"));
    assert_eq!(worst(std::slice::from_ref(&opt_in)), None);
    assert_eq!(worst(&[opt_in, namespace("hooks")]), Some(Error));

    let fields = format!("{}, {}", outside("kube-system"), without("objectSelector", "app", "hook"));
    let spares_itself = validating(webhook(&[pods()], &fields));
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook"}, "spec": {"selector": {"app": "hook"}}});
    assert_eq!(worst(std::slice::from_ref(&spares_itself)), Some(Error));
    assert_eq!(worst(&[spares_itself, service]), None);
}

#[test]
fn an_object_selector_is_a_risk_if_system_objects_may_have_its_labels() {
    for (resource, labels, expected) in [
        ("pods", "sidecar.example.com/inject: 'true'", None),
        ("pods", "app: anything", Some(Error)),
        ("configmaps", "app.kubernetes.io/name: shop", None),
        ("configmaps", "app.kubernetes.io/name: coredns", Some(Error)),
        ("nodes", "kubernetes.io/os: linux", Some(Error)),
        ("namespaces", "kubernetes.io/metadata.name: team", None),
    ] {
        let fields = format!("objectSelector: {{matchLabels: {{{labels}}}}}");
        assert_eq!(grade(rule("core", resource, "CREATE"), &fields), expected, "{resource} {labels}");
    }
}

#[test]
fn a_network_plugins_rows_count_where_its_crds_are_served() {
    let checked = validating(webhook(&[rule("cilium.io", "*", "*")], &outside("kube-system")));
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "ciliumnodes.cilium.io"},
        "spec": {
            "group": "cilium.io",
            "scope": "Cluster",
            "names": {"kind": "CiliumNode", "plural": "ciliumnodes"},
            "versions": [{"name": "v2", "served": true, "storage": true}, {"name": "v3", "served": true}],
        },
    });
    assert_eq!(worst(std::slice::from_ref(&checked)), None);
    assert_eq!(worst(&[checked, crd.clone()]), Some(Error));

    let mut other_version = rule("cilium.io", "ciliumnodes", "*");
    other_version["apiVersions"] = json!(["v3"]);
    for (policy, expected) in [("Equivalent", Some(Error)), ("Exact", None)] {
        let checked = webhook(std::slice::from_ref(&other_version), &format!("matchPolicy: {policy}"));
        assert_eq!(worst(&[validating(checked), crd.clone()]), expected);
    }
}

#[test]
fn only_mutating_timeouts_add_up() {
    let pair = ["a.example.com", "b.example.com"]
        .map(|name| webhook(&[pods()], &format!("failurePolicy: Ignore, name: {name}")));
    assert_eq!(worst(&[configuration("Validating", &pair)]), None);
    let report = check(&[configuration("Mutating", &pair)]);
    assert!(report.verdicts.iter().all(|verdict| verdict.diagnostics[0].code == "timeouts-add-up"));
    assert!(report.remediated[0].webhooks.iter().all(|webhook| webhook.timeout_seconds == Some(7)));
}

#[test]
fn mistakes_are_findings_that_name_them() {
    let widgets = |operation| rule("example.com", "widgets", operation);
    for (rule, fields, code, named) in [
        (widgets("*"), "objectSelector: {matchLabels: {a: 'b*'}}", "invalid-selector", "b*"),
        (widgets("*"), "failurePolicy: ignore", "invalid-webhook", "ignore"),
        (widgets("*"), "failurepolicy: Ignore", "unknown-field", "did you mean failurePolicy"),
        (widgets("create"), "", "invalid-webhook", "create"),
        (rule("", "Pods", "*"), "", "unknown-resource", "Pods"),
    ] {
        let finding = check(&[validating(webhook(&[rule], fields))]).verdicts.remove(0).diagnostics.remove(0);
        assert!(finding.code == code && finding.message.contains(named), "{finding:?}");
    }
}
