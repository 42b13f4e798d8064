//! Wrong policies, wrong options, unknown kinds and live configurations.

mod routed;

use std::sync::Arc;

use policyc::catalog::discovery::Listing;
use policyc::catalog::{Catalog, GroupVersion, Source};
use policyc::compile::{Compiled, Compiler, Endpoint, Exemptions, Narrowing, Options};
use policyc::diagnostic::Severity;
use routed::{NO_LIVE, Routed, cel, change, classic, denying, options, yaml};
use serde_json::{Value, json};

/// The embedded kinds as a cluster would list them, with groups that it cannot list.
fn cluster(unlisted: &[&str]) -> Arc<Catalog> {
    let core = Catalog::embedded().resources().iter().filter(|it| it.group.is_empty()).cloned().collect();
    let mut listings =
        vec![Listing { group_version: GroupVersion::parse("v1"), resources: core, stale: false }];
    listings.extend(unlisted.iter().map(|it| Listing::unavailable(GroupVersion::parse(it))));
    Arc::new(Catalog::from_listings(Source::Cluster, "v1.34.0".into(), listings, None))
}

#[test]
fn a_wrong_policy_is_named_not_ready_still_routed_and_harms_no_other() {
    let cases = [
        ("/kind", json!("Clusterpolicy"), "invalid-policy-kind", "kind"),
        ("/kind", json!("Rulebook"), "invalid-policy-kind", "kind"),
        ("/apiVersion", json!("kyverno.io"), "invalid-policy-kind", "apiVersion"),
        ("/apiVersion", json!("kyvreno.io/v1"), "invalid-policy-kind", "apiVersion"),
        ("/apiVersion", json!("kyverno/v1"), "invalid-policy-kind", "apiVersion"),
        ("/metadata/name", json!("No Name"), "invalid-name", "metadata.name"),
        ("/spec/failurePolicy", json!("ignore"), "invalid-value", "spec.failurePolicy"),
        ("/spec/webhookTimeoutSeconds", json!(90), "invalid-value", "spec.webhookTimeoutSeconds"),
        ("/spec/admission", json!("false"), "invalid-type", "spec.admission"),
        (
            "/spec/rules/0/match/any/0/resources/kinds",
            json!("Secret"),
            "invalid-type",
            "spec.rules[0].match.any[0].resources.kinds",
        ),
        (
            "/spec/rules/0/match/any/0/resources/operations",
            json!(["create"]),
            "invalid-value",
            "spec.rules[0].match.any[0].resources.operations[0]",
        ),
        (
            "/spec/rules/0/match/any/0/resources/namespaces",
            json!(["b", 7]),
            "invalid-type",
            "spec.rules[0].match.any[0].resources.namespaces[1]",
        ),
        (
            "/spec/rules/0/match/any/0/resources/selector",
            json!({"matchLabels": {"a": "b c"}}),
            "invalid-selector",
            "spec.rules[0].match.any[0].resources.selector.matchLabels.a",
        ),
        (
            "/spec/rules/0/exclude",
            json!({"resources": {"kinds": ["Secret"], "names": {}}}),
            "invalid-type",
            "spec.rules[0].exclude.resources.names",
        ),
        ("/spec/rules/0/validate", Value::Null, "no-action", "spec.rules[0]"),
    ];
    for (pointer, value, code, field) in cases {
        let mut wrong = denying("wrong", "kinds: [Secret]");
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        wrong.pointer_mut(parent).unwrap()[key] = value;
        let routed = Routed::new(&[wrong, denying("right", "kinds: [ConfigMap]")]);
        let first = &routed.compiled.policies[0].1.diagnostics[0];
        assert_eq!(
            (first.code, first.field.as_str(), first.severity),
            (code, field, Severity::Error),
            "{pointer}"
        );
        assert!(!routed.is_ready(0) && routed.is_ready(1), "{pointer}");
        assert_eq!(routed.paths(&change("CREATE v1/Secret a/x")), ["/validate/fail"], "{pointer}");
        routed.expect(&[change("CREATE v1/ConfigMap a/x")], &[]);
    }
}

#[test]
fn unknown_fields_are_tolerated_and_misspelt_ones_named() {
    let mut policy = denying("p", "kinds: [Secret], namespace: [a]");
    policy["spec"]["somethingNew"] = json!({"a": 1});
    policy["spec"]["failurepolicy"] = "Ignore".into();
    let routed = Routed::new(&[policy]);
    assert_eq!(routed.codes(0), ["misspelt-field"; 2]);
    assert!(routed.is_ready(0));
    assert_eq!(routed.paths(&change("CREATE v1/Secret b/x")), ["/validate/fail"]);
}

#[test]
fn other_objects_are_passed_over_with_a_diagnostic() {
    let others = [
        "{apiVersion: audit.k8s.io/v1, kind: Policy}",
        "{apiVersion: kyverno.io/v2, kind: CleanupPolicy}",
        "{a: b}",
    ];
    let Routed { compiled, .. } = Routed::new(&others.map(yaml));
    assert!(compiled.policies.is_empty());
    assert_eq!(compiled.diagnostics.iter().map(|(_, it)| it.code).collect::<Vec<_>>(), ["not-a-policy"; 3]);
}

#[test]
fn unreadable_text_fails_the_call_and_names_its_place() {
    let texts = [denying("p", "kinds: [Secret]").to_string(), "kind: Policy\nspec: [a,\n".to_owned()];
    let error =
        Compiler::new(0).compile(&texts, &Options::default(), NO_LIVE, &Catalog::embedded()).err().unwrap();
    assert!(error.to_string().starts_with("manifests[1]: line "), "{error}");
}

#[test]
fn an_unknown_kind_is_a_warning_only_if_a_cluster_confirms_it() {
    let policies = [denying("some", "kinds: [Secret, Widget]"), denying("none", "kinds: [Widget]")];
    for (catalog, severity, ready) in
        [(cluster(&[]), Severity::Warning, true), (Catalog::embedded(), Severity::Error, false)]
    {
        let routed = Routed::on(&catalog, &policies, &options(Narrowing::Full));
        let found = &routed.compiled.policies[0].1.diagnostics[0];
        assert_eq!((found.code, found.severity), ("unknown-kind", severity));
        assert_eq!(found.field, "spec.rules[0].match.any[0].resources.kinds[1]");
        assert_eq!([routed.is_ready(0), routed.is_ready(1)], [ready, false]);
        routed.expect(&[change("CREATE v1/Secret a/x")], &[]);
    }
}

#[test]
fn a_group_that_was_never_listed_is_routed_whole() {
    for narrowing in [Narrowing::Full, Narrowing::Kyverno] {
        let routed = Routed::on(
            &cluster(&["shop.example/v1"]),
            &[denying("p", "kinds: [Widget]")],
            &options(narrowing),
        );
        let rule = &routed.configurations()[0]["webhooks"][0]["rules"][0];
        assert_eq!(
            [&rule["apiGroups"], &rule["resources"], &rule["scope"]],
            [&json!(["shop.example"]), &json!(["*/*"]), &json!("*")]
        );
        assert!(routed.is_ready(0) && routed.codes(0) == ["stale-discovery"]);
    }
}

#[test]
fn a_definition_among_the_manifests_counts_for_that_call_only() {
    let definition = yaml(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: geese.farm.example}, spec: {group: farm.example,
          scope: Namespaced, names: {kind: Goose, plural: geese}, versions: [{name: v1, served: true, storage: true}]}}",
    );
    let (compiler, policy) = (Compiler::new(1 << 20), denying("p", "kinds: [Goose]").to_string());
    let compile =
        |texts: &[&str]| compiler.compile(texts, &Options::default(), NO_LIVE, &Catalog::embedded()).unwrap();
    assert!(!compile(&[&policy]).policies[0].1.ready);
    assert!(compile(&[&policy, &definition.to_string()]).configurations.validating.contains("\"geese\""));
    assert!(!compile(&[&policy]).policies[0].1.ready);
}

#[test]
fn two_policies_of_one_name_both_count() {
    let conditional = |resource, name| {
        cel(
            "ValidatingPolicy",
            "p",
            resource,
            "",
            &format!("matchConditions: [{{name: c, expression: \"request.name == '{name}'\"}}]"),
        )
    };
    let routed = Routed::new(&[conditional("secrets", "x"), conditional("secrets, configmaps", "y")]);
    routed.expect(
        &["CREATE v1/Secret a/x", "CREATE v1/Secret a/y", "CREATE v1/ConfigMap a/y"].map(change),
        &[],
    );
    assert_eq!([routed.codes(0), routed.codes(1)], [["duplicate-policy"]; 2]);
    let same = denying("p", "kinds: [Secret]");
    assert!(Routed::new(&[same.clone(), same]).codes(1).is_empty());
}

#[test]
fn a_policy_that_can_never_fire_or_routes_everything_is_warned_of() {
    let contradiction = classic(
        "p",
        "validate: {deny: {}}, match: {all: [{resources: {kinds: [Secret]}}, {resources: {kinds: [Job]}}]}",
    );
    for (policy, code) in [
        (denying("p", "kinds: [ValidatingWebhookConfiguration]"), "never-fires"),
        (denying("p", "kinds: [Secret], namespaces: [kube-system]"), "never-fires"),
        (denying("kube-system/p", "kinds: [Secret]"), "never-fires"),
        (denying("p", "kinds: [Node], namespaces: [a]"), "never-fires"),
        (contradiction, "never-fires"),
        (denying("a/p", "kinds: ['*']"), "routes-every-kind"),
        (cel("ValidatingPolicy", "p", "secret", "", ""), "unknown-resource"),
    ] {
        for narrowing in [Narrowing::Full, Narrowing::Kyverno] {
            let routed =
                Routed::with(std::slice::from_ref(&policy), &Options { narrowing, ..Options::default() });
            assert_eq!(routed.codes(0).first(), Some(&code), "{policy}");
        }
    }
}

#[test]
fn the_policy_that_causes_a_lock_out_is_warned_and_workload_policies_are_not() {
    let workloads = "Pod, Pod/exec, Pod/eviction, Deployment, StatefulSet, DaemonSet, ReplicaSet, Job, CronJob, ConfigMap, Secret, Service, ServiceAccount, Ingress, PersistentVolumeClaim";
    let mut policies = vec![denying("nodes", "kinds: [Node]"), denying("pods", "kinds: [Pod]")];
    policies.extend(workloads.split(", ").map(|kind| denying("p", &format!("kinds: [{kind}]"))));
    let routed = Routed::with(&policies, &Options::default());
    assert!(routed.risks_lock_out(0));
    assert!((1..policies.len()).all(|index| !routed.risks_lock_out(index)));
    assert!(Routed::new(&policies).risks_lock_out(1), "without the exemptions");
}

#[test]
fn a_policy_past_the_limit_is_routed_everything_in_its_own_namespace() {
    let resources: Vec<_> = (0..21_000).map(|index| format!("r{index}")).collect();
    let routed = Routed::new(&[cel("NamespacedValidatingPolicy", "a/p", &resources.join(","), "", "")]);
    assert!(routed.codes(0).contains(&"policy-too-large"));
    routed
        .expect(&[change("CREATE v1/Secret a/x")], &["CREATE v1/Secret b/x", "CREATE v1/Node n"].map(change));
}

#[test]
fn a_rule_with_too_many_combinations_is_routed_from_every_group() {
    let names = |prefix| (0..200).map(|index| format!("{prefix}{index}")).collect::<Vec<_>>();
    let mut policy = cel("ValidatingPolicy", "p", "secrets", "", "");
    let rule = &mut policy["spec"]["matchConstraints"]["resourceRules"][0];
    (rule["apiGroups"], rule["apiVersions"]) = (names("g").into(), names("v").into());
    let routed = Routed::new(&[policy]);
    assert_eq!(routed.codes(0), ["policy-too-large"]);
    routed.expect(&[change("CREATE v1/Secret a/x")], &[change("CREATE v1/Pod a/x")]);
}

#[test]
fn exclusions_that_would_cost_too_much_are_passed_over() {
    let block = |index| json!({"resources": {"kinds": ["Secret"], "namespaces": [format!("n{index}")]}});
    let mut policy = denying("p", "kinds: [Secret]");
    let rule = &mut policy["spec"]["rules"][0];
    (rule["match"]["any"], rule["exclude"]["any"]) =
        ((0..5000).map(block).collect(), (1..5000).map(block).collect());
    Routed::new(&[policy]).expect(&[change("CREATE v1/Secret n0/x")], &[change("CREATE v1/Secret other/x")]);

    let labelled = |index| json!({"resources": {"selector": {"matchLabels": {format!("k{index}"): "v"}}}});
    let mut policy = denying("p", "kinds: [Secret]");
    policy["spec"]["rules"][0]["exclude"]["any"] = (0..5000).map(labelled).collect();
    Routed::new(&[policy]).expect(&[change("CREATE v1/Secret a/x").labelled("k4999: v")], &[]);
}

#[test]
fn options_that_would_break_the_configurations_are_refused() {
    let exempting = |exemptions| Options { exemptions: Some(exemptions), ..Options::default() };
    let default = Options::default;
    for (options, option) in [
        (Options::named("My Name"), "name"),
        (Options { endpoint: Endpoint::Url("http://a.example".into()), ..default() }, "url"),
        (Options { endpoint: Endpoint::Url("https://a.example/?q".into()), ..default() }, "url"),
        (Options { endpoint: Endpoint::service("a", "", "", 70000), ..default() }, "service"),
        (Options { timeout_seconds: 31, ..default() }, "timeout_seconds"),
        (Options { ca_bundle: "LS0tLS1CRUdJTg==".into(), ..default() }, "ca_bundle"),
        (
            Options {
                ca_bundle: "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----".into(),
                ..default()
            },
            "ca_bundle",
        ),
        (Options { labels: [("a b".into(), "c".into())].into(), ..default() }, "labels"),
        (
            exempting(Exemptions { namespaces: vec!["kube-*".into()], ..Exemptions::default() }),
            "exemptions.namespaces",
        ),
        (
            exempting(Exemptions { object_selector: "a in (".into(), ..Exemptions::default() }),
            "exemptions.object_selector",
        ),
        (
            exempting(Exemptions {
                match_conditions: [("c".into(), "object.spec.x".into())].into(),
                ..Exemptions::default()
            }),
            "exemptions.match_conditions",
        ),
    ] {
        let error = Compiler::new(0).compile(NO_LIVE, &options, NO_LIVE, &Catalog::embedded()).err().unwrap();
        assert!(error.to_string().starts_with(&format!("options.{option}: ")), "{error}");
    }
}

fn against(policy: &Value, live: &[Value; 2], options: &Options) -> (Compiled, Value) {
    let live = live.each_ref().map(Value::to_string);
    let compiled =
        Compiler::new(0).compile(&[policy.to_string()], options, &live, &Catalog::embedded()).unwrap();
    let validating = serde_json::from_str(&compiled.configurations.validating).unwrap();
    (compiled, validating)
}

fn terms(configuration: &mut Value) -> &mut Vec<Value> {
    configuration["webhooks"][0]["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap()
}

#[test]
fn what_others_own_is_carried_over_and_any_other_edit_is_undone() {
    let options =
        Options { platform_selector_keys: vec!["cloud.example/system".into()], ..Options::default() };
    let policy = denying("p", "kinds: [Secret]");
    let mut live = Routed::with(std::slice::from_ref(&policy), &options).configurations();
    assert!(against(&policy, &live, &options).0.up_to_date);
    assert!(!against(&denying("p", "kinds: [Pod]"), &live, &options).0.up_to_date);

    live[0]["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "a/b"});
    live[0]["webhooks"][0]["clientConfig"]["caBundle"] = "Y2E=".into();
    terms(&mut live[0]).insert(0, json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}));
    terms(&mut live[0]).push(json!({"key": "cloud.example/system", "operator": "DoesNotExist"}));
    let (compiled, mut result) = against(&policy, &live, &options);
    assert!(compiled.up_to_date);
    assert_eq!(result["webhooks"][0]["clientConfig"]["caBundle"], "Y2E=");
    assert_eq!(terms(&mut result).len(), 3);

    let (_, mut renamed) = against(&denying("a/p", "kinds: [Secret]"), &live, &options);
    assert_eq!(
        (terms(&mut renamed).len(), &renamed["webhooks"][0]["clientConfig"]["caBundle"]),
        (4, &json!("Y2E="))
    );

    terms(&mut live[0]).push(json!({"key": "bypass", "operator": "DoesNotExist"}));
    let (compiled, undone) = against(&policy, &live, &options);
    assert!(!compiled.up_to_date);
    assert_eq!(undone, result);
}

#[test]
fn a_policys_own_term_on_a_platform_key_goes_with_the_policy() {
    let narrow = denying("p", "kinds: [Secret], namespaceSelector: {matchLabels: {control-plane: 'yes'}}");
    let live = Routed::as_kyverno(&[cel(
        "ValidatingPolicy",
        "p",
        "secrets",
        "namespaceSelector: {matchLabels: {origin: shop}}",
        "",
    )])
    .configurations();
    let (_, result) =
        against(&cel("ValidatingPolicy", "p", "secrets", "", ""), &live, &options(Narrowing::Kyverno));
    assert_eq!(result["webhooks"][0]["namespaceSelector"], json!({}));
    let live = Routed::new(&[narrow]).configurations();
    let (_, result) = against(&denying("p", "kinds: [Secret]"), &live, &options(Narrowing::Full));
    assert_eq!(
        (&result["webhooks"][0]["namespaceSelector"], result["metadata"].get("annotations")),
        (&json!({}), None)
    );
}

#[test]
fn the_cache_stays_within_its_bytes_and_follows_the_options() {
    let compiler = Compiler::new(20_000);
    let texts: Vec<_> =
        (0..100).map(|index| denying(&format!("n{index}/p"), "kinds: [Secret]").to_string()).collect();
    let compile = |texts: &[String], narrowing| {
        compiler.compile(texts, &options(narrowing), NO_LIVE, &Catalog::embedded()).unwrap()
    };
    compile(&texts, Narrowing::Full);
    assert!((1..=20_000).contains(&compiler.cache_stats().bytes));
    assert!(compile(&texts[99..], Narrowing::Full).configurations.validating.contains("n99"));
    assert_eq!(compiler.cache_stats().hits, 1);
    assert!(!compile(&texts[99..], Narrowing::Kyverno).configurations.validating.contains("n99"));
}
