//! Defaults, retired fields, derived rules and reviews.

mod support;

use base64::Engine;
use policyc::grpc::pb::{self, default_request::Subject};
use policyc::manifest;
use policyc::policy::Policy;
use policyc::policy::defaults::{self, Defaulted, Options};
use serde_json::{Value, json};
use support::{Sidecar, run};

const INLINE: Options = Options { inline_autogen: true };
const ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";

fn classic(rules: Value) -> Value {
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": rules}})
}

/// A rule about Pods with the fields of this YAML.
fn pod_rule(name: &str, fields: &str) -> Value {
    let mut rule = json!({"name": name, "match": {"any": [{"resources": {"kinds": ["Pod"]}}]}});
    json_patch::merge(&mut rule, &manifest::value(fields).unwrap());
    rule
}

fn team_policy() -> Value {
    classic(json!([pod_rule("team", "validate: {pattern: {metadata: {labels: {team: '?*'}}}}")]))
}

fn cel_policy(kind: &str, fields: &str) -> Value {
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]});
    let mut spec = manifest::value(fields).unwrap();
    spec["matchConstraints"] = json!({"resourceRules": [pods]});
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": "p"}, "spec": spec})
}

fn try_default(object: &Value, options: Options) -> Result<Defaulted, defaults::Unreadable> {
    defaults::apply(&Policy::read(&object.to_string()).unwrap(), object.clone(), options)
}

/// Also holds that the patch makes the changes, and that a second pass finds none.
fn default(object: &Value, options: Options) -> Defaulted {
    let defaulted = try_default(object, options).unwrap();
    let mut patched = object.clone();
    json_patch::patch(&mut patched, &serde_json::from_value::<json_patch::Patch>(defaulted.patch()).unwrap())
        .unwrap();
    assert_eq!(patched, defaulted.object);
    let again = try_default(&patched, options).unwrap();
    assert_eq!((again.patch(), &again.autogen), (json!([]), &defaulted.autogen));
    defaulted
}

/// The rule for Deployments and the like.
fn derived(fields: &str) -> Value {
    default(&classic(json!([pod_rule("r", fields)])), Options::default()).autogen["rules"][0].take()
}

fn names(rules: &Value) -> Vec<&str> {
    rules.as_array().unwrap().iter().map(|rule| rule["name"].as_str().unwrap()).collect()
}

#[test]
fn fills_what_is_missing_and_keeps_the_rest() {
    let mut policy = team_policy();
    policy["spec"]["background"] = false.into();
    policy["spec"]["future"] = json!({"big": 9007199254740993_u64});
    let defaulted = default(&policy, Options::default());
    assert_eq!(
        defaulted.messages(),
        [
            "spec.admission: set to true",
            "spec.emitWarning: set to false",
            "spec.validationFailureAction: set to \"Audit\"",
            "spec.rules[0].skipBackgroundRequests: set to true",
            "spec.rules[0].validate.allowExistingViolations: set to true",
        ]
    );
    assert_eq!(defaulted.object["spec"]["future"], policy["spec"]["future"]);
}

#[test]
fn causes_no_gitops_drift() {
    let defaulted = default(&team_policy(), Options::default());
    assert_eq!(names(&defaulted.object["spec"]["rules"]), ["team"]);
    assert_eq!(defaulted.object["metadata"], json!({"name": "p"}));
    assert_eq!(names(&defaulted.autogen["rules"]), ["autogen-team", "autogen-cronjob-team"]);
    let keys = |rule: &Value| rule.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    for rule in [&defaulted.object["spec"]["rules"][0], &defaulted.autogen["rules"][0]] {
        assert_eq!(keys(rule), ["match", "name", "skipBackgroundRequests", "validate"]);
    }
    for kind in ["ValidatingPolicy", "MutatingPolicy", "GeneratingPolicy"] {
        assert_eq!(default(&cel_policy(kind, "{}"), INLINE).patch(), json!([]));
    }
}

#[test]
fn drops_nulls_except_in_the_authors_own_json() {
    let mut rule = pod_rule("r", "{}");
    rule["exclude"] = Value::Null;
    rule["skipBackgroundRequests"] = Value::Null;
    rule["mutate"] = json!({"patchStrategicMerge": {"spec": {"nodeName": null}}});
    let after = default(&classic(json!([rule])), Options::default()).object["spec"]["rules"][0].take();
    assert_eq!((after.get("exclude"), &after["skipBackgroundRequests"]), (None, &json!(true)));
    assert_eq!(after["mutate"], rule["mutate"]);
}

#[test]
fn converts_the_retired_mutations() {
    let patches = json!([{"op": "add", "path": "/metadata/labels", "value": {"a": "1", "b": "x: 'y'\n"}}]);
    let mut old = pod_rule("r", "mutate: {overlay: {spec: {hostPID: false}}}");
    let defaulted = default(&classic(json!([old])), INLINE);
    assert_eq!(
        defaulted.object["spec"]["rules"][0]["mutate"],
        json!({"patchStrategicMerge": {"spec": {"hostPID": false}}})
    );
    assert_eq!(
        defaulted.autogen["rules"][0]["mutate"]["patchStrategicMerge"]["spec"]["template"]["spec"]["hostPID"],
        false
    );

    old["mutate"] = json!({"patches": patches});
    let mutate = default(&classic(json!([old])), INLINE).object["spec"]["rules"][0]["mutate"].take();
    assert_eq!(manifest::value(mutate["patchesJson6902"].as_str().unwrap()).unwrap(), patches);
    assert_eq!(mutate.get("patches"), None);

    old["mutate"]["patchesJson6902"] = "- op: remove".into();
    assert_eq!(
        try_default(&classic(json!([old])), INLINE).unwrap_err().field,
        "spec.rules[0].mutate.patches"
    );
}

#[test]
fn inlining_adds_replaces_and_removes_derived_rules() {
    let mut policy = default(&team_policy(), INLINE).object;
    assert_eq!(names(&policy["spec"]["rules"]), ["team", "autogen-team", "autogen-cronjob-team"]);
    assert!(policy["metadata"]["annotations"][ANNOTATION].as_str().unwrap().contains("Deployment"));

    policy["metadata"]["annotations"][ANNOTATION] = "Deployment".into();
    let defaulted = default(&policy, INLINE);
    assert_eq!(
        defaulted.messages(),
        [
            "spec.rules[2]: removed the rule autogen-cronjob-team, which is no longer derived",
            "spec.rules[1]: replaced the derived rule autogen-team",
        ]
    );
    assert_eq!(
        defaulted.object["spec"]["rules"][1]["match"]["any"][0]["resources"]["kinds"],
        json!(["apps/v1/Deployment"])
    );

    policy["metadata"]["annotations"][ANNOTATION] = "none".into();
    policy["spec"]["rules"][2]["name"] = "autogen-of-my-own".into();
    assert_eq!(names(&default(&policy, INLINE).object["spec"]["rules"]), ["team", "autogen-of-my-own"]);

    policy["metadata"]["annotations"] = json!({"mine": "kept"});
    assert_eq!(default(&policy, INLINE).object["metadata"]["annotations"]["mine"], "kept");
}

#[test]
fn derived_names_fit_and_never_collide() {
    let long = "a".repeat(60);
    let rules = [format!("{long}-1"), format!("{long}-2"), "x".into(), "cronjob-x".into(), "é".repeat(31)];
    let policy = classic(rules.iter().map(|name| pod_rule(name, "validate: {deny: {}}")).collect());
    let autogen = default(&policy, INLINE).autogen;
    let names = names(&autogen["rules"]);
    assert_eq!(names[0], format!("autogen-{}", &long[..55]));
    assert!(names.iter().all(|name| name.len() <= 63));
    assert_eq!(std::collections::HashSet::<_>::from_iter(names).len(), 10);
}

#[test]
fn rewrites_variables_and_nothing_that_only_looks_like_one() {
    // `~` marks where the template's path belongs.
    for case in [
        "{{ request.object~.spec.a }} and {{request.oldObject~.metadata.labels.\"a/b\"}}",
        "{{- request.object~.\"spec\".a || request.object~.metadata }}",
        "{{ request.object.metadata.name }} in {{ request.object.metadata.namespace }}",
        "{{ request.object~.metadata.namespaces }} {{ request.object.specs }} {{ request.object.kind }}",
        "it's request.object.spec, {{ 'request.object.spec' }} {{ `\"request.object.spec\"` }} {{ request.object~.spec }}",
        "{{ myrequest.object.spec }} {{ a.request.object.spec }} {{ request.objects.spec }}",
        "{{ contains('a{{ request.object~.spec.a }}', request.object~.spec.b) }}",
        "{{ a.{b: request.object~.spec.b}}} request.object.spec \\{{ request.object.spec }}",
        "é{{ 'é\\'' || request.object~.spec }}",
    ] {
        let rule = derived(&json!({"validate": {"deny": {}, "message": case.replace('~', "")}}).to_string());
        assert_eq!(rule["validate"]["message"], case.replace('~', ".spec.template"));
    }
}

#[test]
fn nests_patterns_and_shifts_references_to_them() {
    let rule = derived(
        "validate: {message: 'not $(./../anyPattern/1/spec/a)', anyPattern: [{a: 1}, {'{{request.object.spec.k}}': 2}]}",
    );
    assert_eq!(rule["validate"]["message"], "not $(./../anyPattern/1/spec/template/spec/a)");
    assert_eq!(
        rule["validate"]["anyPattern"],
        json!([{"spec": {"template": {"a": 1}}}, {"spec": {"template": {"{{request.object.spec.template.spec.k}}": 2}}}])
    );
}

#[test]
fn nests_each_patch_of_a_foreach_but_none_for_targets() {
    let rule = derived(
        "mutate: {foreach: [{list: request.object.spec.containers, order: Descending,
                             foreach: [{list: element.env, patchStrategicMerge: {a: 1}}]}]}",
    );
    let inner = json!({"list": "element.env", "patchStrategicMerge": {"spec": {"template": {"a": 1}}}});
    let outer = json!({"list": "request.object.spec.template.spec.containers", "order": "Descending", "foreach": [inner]});
    assert_eq!(rule["mutate"]["foreach"][0], outer);

    let rule = derived("mutate: {targets: [{kind: Secret}], patchStrategicMerge: {data: {}}}");
    assert_eq!(rule["mutate"], json!({"targets": [{"kind": "Secret"}], "patchStrategicMerge": {"data": {}}}));
}

#[test]
fn an_exclusion_of_another_kind_does_not_become_one_of_cronjobs() {
    let exclude =
        "exclude: {any: [{resources: {kinds: [Pod], namespaces: [a]}}, {resources: {kinds: [Service]}}]}";
    let policy = classic(json!([pod_rule("r", &format!("{exclude}\nvalidate: {{deny: {{}}}}"))]));
    let blocks = default(&policy, INLINE).autogen["rules"][1]["exclude"]["any"].take();
    assert_eq!([0, 1].map(|index| &blocks[index]["resources"]["kinds"][0]), ["batch/v1/CronJob", "Service"]);
}

#[test]
fn a_cel_policy_gets_a_spec_for_each_place_of_the_template() {
    let fields = "autogen: {podControllers: {controllers: [jobs, cronjobs, deployments]}}
validations: [{expression: object.spec.a, messageExpression: \"'object.spec' + object.spec.b\", message: object.spec}]";
    let configs =
        default(&cel_policy("ValidatingPolicy", fields), Options::default()).autogen["configs"].take();
    assert_eq!(
        configs["defaults"]["targets"],
        json!([
            {"group": "apps", "version": "v1", "resource": "deployments", "kind": "Deployment"},
            {"group": "batch", "version": "v1", "resource": "jobs", "kind": "Job"},
        ])
    );
    let spec = &configs["cronjobs"]["spec"];
    let cronjobs = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["cronjobs"], "operations": ["UPDATE"]});
    assert_eq!(spec["matchConstraints"], json!({"resourceRules": [cronjobs]}));
    assert_eq!(
        spec["validations"][0],
        json!({
            "expression": "object.spec.jobTemplate.spec.template.spec.a",
            "messageExpression": "'object.spec' + object.spec.jobTemplate.spec.template.spec.b",
            "message": "object.spec",
        })
    );
    assert_eq!(default(&cel_policy("GeneratingPolicy", "{}"), Options::default()).autogen, json!({}));
}

#[test]
fn no_wrong_type_anywhere_makes_it_panic() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        let keys = value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, inner)| (index.to_string(), inner));
        keys.chain(items).for_each(|(key, inner)| pointers(inner, format!("{at}/{key}"), all));
        all.push(at);
    }
    let rule = "exclude: {all: [{resources: {kinds: [Pod]}}]}
validate: {message: m, anyPattern: [{a: 1}], cel: {expressions: [{expression: object.spec}]}}
mutate: {foreach: [{list: a, patchStrategicMerge: {a: 1}}], targets: [], overlay: {a: 1}}";
    let mutating =
        cel_policy("MutatingPolicy", "mutations: [{applyConfiguration: {expression: 'Object{a: 1}'}}]");
    for policy in [classic(json!([pod_rule("r", rule)])), mutating] {
        let mut all = Vec::new();
        pointers(&policy, String::new(), &mut all);
        for (pointer, wrong) in
            all.iter().flat_map(|at| [json!(null), json!("x"), json!([1]), json!({})].map(|it| (at, it)))
        {
            let mut broken = policy.clone();
            *broken.pointer_mut(pointer).unwrap() = wrong;
            let reviewed = defaults::review(&json!({"object": broken}), INLINE).unwrap();
            let patch: json_patch::Patch = serde_json::from_value(reviewed.patch).unwrap();
            json_patch::patch(&mut broken, &patch).unwrap_or_else(|error| panic!("{pointer}: {error}"));
        }
    }
}

#[test]
fn a_review_is_answered_in_its_own_version() {
    let request = json!({"uid": "1", "operation": "CREATE", "object": team_policy()});
    let in_version =
        |version| json!({"apiVersion": format!("admission.k8s.io/{version}"), "request": request});
    for (asked, version) in
        [(in_version("v1"), "v1"), (in_version("v1beta1"), "v1beta1"), (request.clone(), "v1")]
    {
        let reviewed = defaults::review(&asked, Options::default()).unwrap();
        let patch = base64::prelude::BASE64_STANDARD
            .encode(default(&team_policy(), Options::default()).patch().to_string());
        let response = json!({"uid": "1", "allowed": true, "patchType": "JSONPatch", "patch": patch});
        let api_version = format!("admission.k8s.io/{version}");
        assert_eq!(
            reviewed.review,
            json!({"apiVersion": api_version, "kind": "AdmissionReview", "response": response})
        );
    }
}

#[test]
fn a_status_update_or_a_deletion_gets_no_patch() {
    let (old, mut with_status, mut relabelled) = (team_policy(), team_policy(), team_policy());
    with_status["status"] = json!({"ready": true});
    relabelled["metadata"]["labels"] = json!({"a": "b"});
    let response = |request: Value| defaults::review(&request, INLINE).unwrap().review["response"].take();
    for request in [
        json!({"uid": "1", "operation": "UPDATE", "object": with_status, "oldObject": old}),
        json!({"uid": "1", "operation": "UPDATE", "subResource": "status", "object": relabelled, "oldObject": old}),
        json!({"uid": "1", "operation": "DELETE", "oldObject": old}),
    ] {
        assert_eq!(response(request), json!({"uid": "1", "allowed": true}));
    }
    assert_eq!(
        response(json!({"operation": "UPDATE", "object": relabelled, "oldObject": old}))["patchType"],
        "JSONPatch"
    );
}

#[test]
fn an_unreadable_policy_is_allowed_with_only_a_message() {
    for object in [json!("text"), json!({"apiVersion": "v1", "kind": "Pod"}), classic(json!("text"))] {
        let reviewed =
            defaults::review(&json!({"uid": "1", "operation": "CREATE", "object": object}), INLINE).unwrap();
        let response = &reviewed.review["response"];
        assert_eq!(
            (&response["allowed"], response.get("patch"), &reviewed.patch),
            (&json!(true), None, &json!([]))
        );
        assert_eq!(json!(reviewed.messages), json!([response["status"]["message"]]));
    }
}

#[tokio::test]
async fn the_call_answers_and_names_what_is_wrong_with_it() {
    let sidecar = Sidecar::start(&[]).await;
    let call =
        async |subject| sidecar.client().default(pb::DefaultRequest { subject, inline_autogen: true }).await;
    let answer = call(Some(Subject::Policy(team_policy().to_string()))).await.unwrap().into_inner();
    let expected = default(&team_policy(), INLINE);
    assert_eq!((answer.patch, answer.messages), (expected.patch().to_string(), expected.messages()));
    assert_eq!((answer.autogen, answer.admission_review), (expected.autogen.to_string(), String::new()));

    let misspelt = team_policy().to_string().replace("Policy\"", "Polcy\"");
    let review = format!(r#"{{"operation": "CREATE", "object": {misspelt}}}"#);
    for subject in [Subject::Policy(misspelt), Subject::AdmissionRequest(review)] {
        let diagnostics = call(Some(subject)).await.unwrap().into_inner().diagnostics;
        assert!(diagnostics[0].message.contains("Polcy"), "{diagnostics:?}");
    }

    for (subject, cause) in [
        (None, "set `policy`"),
        (Some(Subject::Policy("a: [".into())), "line"),
        (Some(Subject::Policy(format!("{0}\n{0}", team_policy()))), "found 2"),
        (Some(Subject::Policy("{apiVersion: v1, kind: Pod}".into())), "not a kind of policy"),
        (Some(Subject::AdmissionRequest(team_policy().to_string())), "AdmissionReview"),
    ] {
        let status = call(subject).await.unwrap_err();
        assert!(
            status.code() == tonic::Code::InvalidArgument && status.message().contains(cause),
            "{status}"
        );
    }
}

#[test]
fn the_command_prints_policies_and_passes_other_objects_through() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "on"}});
    let outcome = run(&["default", "-"], &format!("{namespace}\n{}", team_policy()));
    assert!(
        outcome.stderr.contains("<stdin>:2: info[defaulted]: ClusterPolicy p: spec.admission"),
        "{outcome:?}"
    );
    let expected = default(&team_policy(), Options::default());
    assert_eq!(manifest::values(&outcome.success()).unwrap(), [namespace.clone(), expected.object.clone()]);

    let report: Value =
        run(&["default", "-", "--patch", "-ojson"], &team_policy().to_string()).success().parse().unwrap();
    assert_eq!((&report[0]["patch"], &report[0]["autogen"]), (&expected.patch(), &expected.autogen));

    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "7"}});
    let answer: Value = run(&["default", "-", "-ojson"], &review.to_string()).success().parse().unwrap();
    assert_eq!(answer["response"]["uid"], "7");

    assert_eq!(run(&["default", "-"], &classic(json!("text")).to_string()).code, 1);
    let outcome = run(&["default", "-"], &namespace.to_string());
    assert_eq!((outcome.code, outcome.stdout.as_str()), (2, ""));
}
