//! What every compilation owes, under any narrowing: no route lost, and nothing that is refused.

mod routed;

use policyc::compile::{Endpoint, Exemptions, Narrowing, Options};
use routed::{Routed, cel, change, classic, denying, options, policy};
use serde_json::{Value, json};

const MUTATE: &str = "mutate: {patchStrategicMerge: {metadata: {labels: {seen: 'yes'}}}}";

fn under_both(policies: &[Value], check: impl Fn(Routed)) {
    check(Routed::new(policies));
    check(Routed::as_kyverno(policies));
}

#[test]
fn a_pod_policy_gets_debug_containers_and_controllers_and_a_service_policy_its_status() {
    under_both(&[denying("pods", "kinds: [Pod]"), denying("services", "kinds: [Service]")], |routed| {
        let sent = [
            "UPDATE v1/Pod:ephemeralcontainers a/x",
            "CREATE batch/v1/CronJob a/x",
            "CREATE v1/ReplicationController a/x",
            "UPDATE v1/Service:status a/x",
        ];
        routed.expect(&sent.map(change), &["UPDATE v1/Pod:status a/x", "CREATE v1/Secret a/x"].map(change));
    });
}

#[test]
fn operations_stay_with_their_own_resource() {
    let policies = [
        denying("a", "kinds: [Secret], operations: [DELETE]"),
        denying("b", "kinds: [Job, ConfigMap], operations: [CREATE]"),
    ];
    under_both(&policies, |routed| {
        let sent = ["DELETE v1/Secret a/x", "CREATE batch/v1/Job a/x", "CREATE v1/ConfigMap a/x"];
        routed.expect(&sent.map(change), &["CREATE v1/Secret a/x", "DELETE v1/ConfigMap a/x"].map(change));
    });
}

#[test]
fn a_false_condition_on_a_pod_deletion_skips_the_webhook_without_failing() {
    let conditions = "matchConditions: [{name: kept, expression: \"oldObject != null && has(oldObject.metadata.labels)\"}]";
    under_both(&[cel("ValidatingPolicy", "p", "pods", "", conditions)], |routed| {
        routed.expect(&[change("DELETE v1/Pod a/x").labelled("a: b")], &[change("DELETE v1/Pod a/x")]);
    });
}

#[test]
fn a_condition_follows_the_pod_into_its_controllers_but_the_name_and_namespace_do_not() {
    let conditions = "matchConditions: [{name: c, expression: \"object.metadata.namespace == 'a' && object.metadata.name == 'x' && object.spec.hostPID\"}]";
    let in_cron_job =
        |value| format!("{{jobTemplate: {{spec: {{template: {{spec: {{hostPID: {value}}}}}}}}}}}");
    under_both(&[cel("ValidatingPolicy", "p", "pods", "", conditions)], |routed| {
        let deployment =
            change("CREATE apps/v1/Deployment a/x").with_spec("{template: {spec: {hostPID: true}}}");
        let cron_job = |value| change("CREATE batch/v1/CronJob a/x").with_spec(&in_cron_job(value));
        routed.expect(&[deployment, cron_job(true)], &[cron_job(false)]);
    });
}

#[test]
fn namespaced_cel_policies_are_routed_their_controllers() {
    for (kind, spec) in [
        ("NamespacedValidatingPolicy", ""),
        ("NamespacedImageValidatingPolicy", "webhookConfiguration: {timeoutSeconds: 20}"),
    ] {
        under_both(&[cel(kind, "a/p", "pods", "", spec)], |routed| {
            assert!(!routed.paths(&change("CREATE apps/v1/StatefulSet a/x")).is_empty(), "{kind}");
            routed.expect(&[], &[change("CREATE apps/v1/StatefulSet b/x")]);
        });
    }
}

#[test]
fn a_mutation_of_an_exec_sees_the_connect() {
    under_both(
        &[classic("p", &format!("match: {{resources: {{kinds: [Pod/exec]}}}}, {MUTATE}"))],
        |routed| {
            assert_eq!(routed.paths(&change("CONNECT v1/Pod:exec a/x")), ["/mutate/fail"]);
        },
    );
}

#[test]
fn a_partial_wildcard_is_resolved_rather_than_copied() {
    under_both(&[denying("p", "kinds: ['*.k8s.io/v1/*', '*/sca*']")], |routed| {
        let sent = ["CREATE networking.k8s.io/v1/Ingress a/x", "UPDATE apps/v1/Deployment:scale a/x"];
        routed.expect(&sent.map(change), &[change("CREATE apps/v1/Deployment a/x")]);
    });
}

#[test]
fn a_pod_with_its_version_gets_controllers_too() {
    under_both(&[denying("p", "kinds: [v1/Pod]")], |routed| {
        routed.expect(&[change("CREATE batch/v1/Job a/x")], &[])
    });
}

#[test]
fn the_annotation_chooses_the_controllers() {
    let mut chosen = denying("p", "kinds: [Pod]");
    chosen["metadata"]["annotations"] =
        json!({"pod-policies.kyverno.io/autogen-controllers": "Deployment,CronJob"});
    let sent = ["CREATE apps/v1/Deployment a/x", "CREATE batch/v1/CronJob a/x"];
    Routed::new(&[chosen]).expect(&sent.map(change), &[change("CREATE batch/v1/Job a/x")]);
}

#[test]
fn every_version_of_a_subresource_is_routed() {
    under_both(&[denying("p", "kinds: [HorizontalPodAutoscaler/status]")], |routed| {
        let versions: Vec<_> =
            routed.all().flat_map(|it| &it.rules).flat_map(|it| it.api_versions.clone().unwrap()).collect();
        assert_eq!(versions, ["v1", "v2"]);
    });
}

#[test]
fn reinvocation_and_an_exact_match_policy_reach_the_mutating_webhook() {
    let again = cel("MutatingPolicy", "again", "secrets", "", "reinvocationPolicy: IfNeeded");
    let exact = cel("MutatingPolicy", "exact", "secrets", "matchPolicy: Exact", "");
    under_both(&[again, exact, cel("MutatingPolicy", "once", "secrets", "", "")], |routed| {
        let mut found: Vec<_> = routed
            .all()
            .map(|it| {
                (it.path(), it.reinvocation_policy.as_deref().unwrap(), it.match_policy.as_deref().unwrap())
            })
            .collect();
        found.sort_unstable();
        let expected = [
            ("/mpol/fail", "Never", "Equivalent"),
            ("/mpol/fail/finegrained/exact", "Never", "Exact"),
            ("/mpol/fail/reinvoked", "IfNeeded", "Equivalent"),
        ];
        assert_eq!(found, expected);
    });
}

#[test]
fn a_shared_webhook_has_the_largest_timeout_of_its_policies() {
    let with_timeout = |name, seconds: i32| {
        let mut policy = denying(name, "kinds: [Secret]");
        policy["spec"]["webhookConfiguration"] = json!({"timeoutSeconds": seconds});
        policy
    };
    let timeout = |policies: &[Value]| Routed::new(policies).webhooks[0][0].timeout();
    assert_eq!(timeout(&[with_timeout("a", 3)]), 3);
    assert_eq!(timeout(&[with_timeout("a", 3), denying("b", "kinds: [Secret]")]), 10);
    assert_eq!(timeout(&[with_timeout("a", 3), with_timeout("b", 25)]), 25);
}

#[test]
fn fail_and_ignore_policies_never_share_a_path() {
    let policies = [
        cel("ValidatingPolicy", "hard", "secrets", "", ""),
        cel("ValidatingPolicy", "soft", "secrets", "", "failurePolicy: Ignore"),
    ];
    let request = change("CREATE v1/Secret a/x");
    under_both(&policies, |routed| assert_eq!(routed.paths(&request), ["/vpol/fail", "/vpol/ignore"]));
    let named = Routed::with(&policies, &Options { policy_names_in_paths: true, ..options(Narrowing::Full) });
    assert_eq!(named.paths(&request), ["/vpol/hard", "/vpol/soft"]);
    assert_eq!(named.compiled.policies[1].1.paths, ["/vpol/soft"]);
    let open = Routed::with(&policies, &Options { force_ignore: true, ..options(Narrowing::Full) });
    assert_eq!(open.paths(&request), ["/vpol/ignore"]);
}

#[test]
fn rules_that_differ_only_in_a_missing_scope_are_both_routed() {
    let rule = |scope| {
        format!("{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [secrets], {scope}}}")
    };
    let spec = format!("matchConstraints: {{resourceRules: [{}, {}]}}", rule(""), rule("scope: Namespaced"));
    under_both(&[policy("ValidatingPolicy", "p", &spec)], |routed| {
        routed.expect(&[change("CREATE v1/Secret a/x")], &[])
    });
}

#[test]
fn another_selector_renames_no_webhook() {
    let with = |name, resource, selector| cel("ValidatingPolicy", name, resource, selector, "");
    let first = with("first", "secrets", "namespaceSelector: {matchLabels: {plan: gold}}");
    let before = Routed::new(std::slice::from_ref(&first));
    for second in [
        with("second", "secrets", "namespaceSelector: {matchLabels: {plan: trial}}"),
        with("second", "secrets", "namespaceSelector: {matchLabels: {audit: 'on'}}"),
        with("second", "configmaps", "namespaceSelector: {matchLabels: {plan: gold}}"),
        with("second", "configmaps", "objectSelector: {matchLabels: {app: web}}"),
        with("second", "configmaps", ""),
    ] {
        let after = Routed::new(&[first.clone(), second.clone()]);
        assert!(after.names().contains(&before.names()[0]), "{second} gave {:?}", after.names());
    }
}

#[test]
fn the_name_kyverno_gives_kyvernos_names_and_paths() {
    let mut conditional = denying("team-a/own", "kinds: [Secret]");
    conditional["spec"]["webhookConfiguration"] =
        json!({"matchConditions": [{"name": "c", "expression": "true"}]});
    let policies = [conditional, cel("MutatingPolicy", "m", "secrets", "", "")];
    let routed = Routed::with(
        &policies,
        &Options { narrowing: Narrowing::Kyverno, policy_names_in_paths: true, ..Options::named("kyverno") },
    );
    assert_eq!(
        routed.names(),
        ["validate.kyverno.svc-fail-finegrained-team-a-own", "mpol.validate.kyverno.svc-fail"]
    );
    assert_eq!(
        routed.all().map(|it| it.path()).collect::<Vec<_>>(),
        ["/validate/fail/finegrained/team-a/own", "/mpol/m"]
    );
    let metadata = json!({"name": "kyverno-resource-mutating-webhook-cfg", "labels": {"webhook.kyverno.io/managed-by": "kyverno"}});
    assert_eq!(routed.configurations()[1]["metadata"], metadata);
}

#[test]
fn conditions_that_the_api_server_cannot_take_are_left_out_one_by_one() {
    let conditions = "matchConditions: [{name: a, expression: variables.x}, {name: b, expression: \"'k' in namespaceObject.metadata.labels\"}, {name: c, expression: \"request.namespace != 'spared'\"}]";
    let routed = Routed::new(&[cel("ValidatingPolicy", "p", "secrets", "", conditions)]);
    routed.expect(&[change("CREATE v1/Secret a/x")], &[change("CREATE v1/Secret spared/x")]);
    assert_eq!(routed.codes(0), ["condition-left-out"; 2]);
    assert!(routed.is_ready(0));
}

#[test]
fn a_condition_that_relied_on_one_left_out_cannot_deny_the_request() {
    let conditions = "matchConditions: [{name: a, expression: variables.isTls}, {name: b, expression: \"object.data['tls.crt'] != ''\"}]";
    Routed::new(&[cel("ValidatingPolicy", "p", "secrets", "", conditions)])
        .expect(&[change("CREATE v1/Secret a/x")], &[]);
}

#[test]
fn a_condition_on_the_namespace_does_not_deny_cluster_scoped_objects() {
    let conditions = "matchConditions: [{name: c, expression: \"request.namespace != 'spared'\"}]";
    under_both(&[cel("ValidatingPolicy", "p", "secrets, nodes", "", conditions)], |routed| {
        routed.expect(&[change("CREATE v1/Node n")], &[change("CREATE v1/Secret spared/x")]);
    });
}

#[test]
fn by_default_kube_system_and_the_services_namespace_are_exempt() {
    let options =
        Options { endpoint: Endpoint::service("policyc", "guard", "hook", 8443), ..Options::default() };
    let routed = Routed::with(&[denying("p", "kinds: [Secret]")], &options);
    routed.expect(
        &[change("CREATE v1/Secret policyc/x")],
        &["CREATE v1/Secret kube-system/x", "CREATE v1/Secret guard/x"].map(change),
    );
    let service = json!({"namespace": "guard", "name": "hook", "port": 8443, "path": "/validate/fail"});
    assert_eq!(routed.configurations()[0]["webhooks"][0]["clientConfig"], json!({"service": service}));
}

#[test]
fn exemptions_apply_to_every_webhook_but_by_object_never_to_connect() {
    let exemptions = Exemptions {
        namespace_selector: "!free".into(),
        object_selector: "skip!=yes".into(),
        match_conditions: [("named".to_owned(), "request.?name.orValue('') != 'spared'".to_owned())].into(),
        ..Exemptions::default()
    };
    let own_path = cel("ValidatingPolicy", "q", "secrets", "matchPolicy: Exact", "");
    for narrowing in [Narrowing::Full, Narrowing::Kyverno] {
        let options = Options { narrowing, exemptions: Some(exemptions.clone()), ..Options::default() };
        let routed =
            Routed::with(&[denying("p", "kinds: [Pod/exec, ConfigMap]"), own_path.clone()], &options);
        let sent = ["CONNECT v1/Pod:exec a/x", "CREATE v1/ConfigMap a/x", "CREATE v1/Secret a/x"].map(change);
        let in_free = sent.clone().map(|it| it.in_namespace_with("free: 'yes'"));
        routed.expect(&sent, &in_free);
        routed.expect(
            &[],
            &[
                sent[1].clone().labelled("skip: 'yes'"),
                sent[2].clone().labelled("skip: 'yes'"),
                change("CREATE v1/Secret a/spared"),
            ],
        );
    }
}

#[test]
fn without_narrowing_every_request_goes_to_the_shared_webhooks() {
    let conditional =
        cel("ValidatingPolicy", "p", "secrets", "", "matchConditions: [{name: c, expression: 'false'}]");
    let routed = Routed::with(&[conditional], &Options { narrowing: Narrowing::None, ..Options::default() });
    let shared = ["/validate/fail", "/validate/ignore", "/vpol/fail", "/mutate/fail", "/mutate/ignore"];
    for request in ["CREATE v1/Node n", "CONNECT v1/Pod:exec a/x", "DELETE apps/v1/Deployment a/x"] {
        assert_eq!(routed.paths(&change(request)), shared);
    }
    routed.expect(&[], &[change("CREATE v1/Secret kube-system/x")]);
}

#[test]
fn each_action_goes_to_its_own_configuration() {
    let paths = |action: &str| {
        let routed =
            Routed::new(&[classic("p", &format!("match: {{resources: {{kinds: [Secret]}}}}, {action}"))]);
        routed.compiled.policies[0].1.paths.clone()
    };
    assert_eq!(paths(MUTATE), ["/mutate/fail"]);
    assert_eq!(paths("mutate: {targets: [{kind: Pod}], patchStrategicMerge: {a: b}}"), ["/validate/fail"]);
    assert_eq!(paths("verifyImages: [{imageReferences: ['*']}]"), ["/validate/fail", "/mutate/fail"]);
    assert_eq!(
        paths("verifyImages: [{imageReferences: ['*'], required: false, verifyDigest: false}]"),
        ["/mutate/fail"]
    );
}

#[test]
fn every_version_of_every_kind_is_compiled() {
    for full_name in policyc::policy::supported_kinds() {
        let (api_version, kind) = full_name.rsplit_once('/').unwrap();
        let is_classic = matches!(kind, "Policy" | "ClusterPolicy");
        let mut policy =
            if is_classic { denying("a/p", "kinds: [Secret]") } else { cel(kind, "a/p", "secrets", "", "") };
        (policy["apiVersion"], policy["kind"]) = (api_version.into(), kind.into());
        let routed = Routed::new(&[policy]);
        assert!(
            routed.codes(0).is_empty() && !routed.paths(&change("CREATE v1/Secret a/x")).is_empty(),
            "{full_name}"
        );
    }
}

#[test]
fn a_policy_that_is_not_for_admission_is_ready_and_has_no_webhook() {
    let mut background = denying("a", "kinds: [Secret]");
    background["spec"]["admission"] = false.into();
    let mut native = cel("ValidatingPolicy", "b", "secrets", "", "");
    native["status"] = json!({"generated": true});
    let routed =
        Routed::new(&[background, native, policy("ValidatingPolicy", "c", "evaluation: {mode: JSON}")]);
    assert!(routed.names().is_empty() && (0..3).all(|index| routed.is_ready(index)));
    assert_eq!(routed.configurations()[0].get("webhooks"), None);
}
