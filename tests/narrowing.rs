//! What full narrowing hands to the API server, and the traps in which it must not.

mod routed;

use policyc::compile::{Narrowing, Options};
use routed::{Routed, cel, change, classic, denying, options, policy};
use serde_json::Value;

const GENERATED: &str = "generate.kyverno.io/policy-name: p";

fn excluding(resources: &str, exclude: &str) -> Routed {
    Routed::new(&[classic(
        "p",
        &format!("validate: {{deny: {{}}}}, match: {{resources: {{{resources}}}}}, exclude: {{{exclude}}}"),
    )])
}

fn generating(resources: &str, generate: &str) -> Routed {
    Routed::new(&[classic(
        "p",
        &format!("match: {{resources: {{{resources}}}}}, generate: {{name: x, {generate}}}"),
    )])
}

fn mutating(resources: &str, exclude: &str) -> Routed {
    let rule = format!(
        "mutate: {{patchStrategicMerge: {{a: b}}}}, match: {{resources: {{{resources}}}}}, exclude: {{{exclude}}}"
    );
    Routed::new(&[classic("p", &rule)])
}

#[test]
fn tenants_share_a_webhook_for_their_own_namespaces_only() {
    let routed = Routed::new(&[denying("a/p", "kinds: ['*']"), denying("b/p", "kinds: ['*']")]);
    routed.expect(
        &["CREATE v1/Pod a/x", "CREATE v1/Secret b/x"].map(change),
        &["CREATE v1/Pod c/x", "CREATE v1/Node a", "UPDATE v1/Namespace a"].map(change),
    );
    assert_eq!(routed.names().len(), 1);
}

#[test]
fn an_unfiltered_policy_widens_neither_another_resource_nor_another_operation() {
    let policies = [
        denying("a/p", "kinds: [Pod]"),
        denying("q", "kinds: [Secret]"),
        denying("r", "kinds: [Pod], operations: [DELETE]"),
    ];
    let sent = ["CREATE v1/Pod a/x", "DELETE v1/Pod a/x", "DELETE v1/Pod b/x", "CREATE v1/Secret b/x"];
    Routed::new(&policies).expect(&sent.map(change), &[change("CREATE v1/Pod b/x")]);
}

#[test]
fn all_is_an_intersection() {
    let blocks = "[{resources: {kinds: [Secret, ConfigMap], namespaces: [a, b]}}, {resources: {kinds: ['v1/*'], namespaces: [b, c], operations: [CREATE]}}, {resources: {kinds: [v1/Secret]}}]";
    let spared =
        ["CREATE v1/Secret a/x", "CREATE v1/Secret c/x", "DELETE v1/Secret b/x", "CREATE v1/ConfigMap b/x"];
    Routed::new(&[classic("p", &format!("validate: {{deny: {{}}}}, match: {{all: {blocks}}}"))])
        .expect(&[change("CREATE v1/Secret b/x")], &spared.map(change));
}

#[test]
fn an_exclusion_counts_in_every_form_and_spelling() {
    for exclude in [
        "resources: {kinds: [v1/Secret], operations: [DELETE]}",
        "any: [{resources: {kinds: ['Sec*'], operations: [DELETE]}}]",
        "all: [{resources: {kinds: ['*']}}, {resources: {operations: [DELETE]}}]",
    ] {
        excluding("kinds: [Secret]", exclude)
            .expect(&[change("CREATE v1/Secret a/x")], &[change("DELETE v1/Secret a/x")]);
    }
}

#[test]
fn an_exclusion_with_a_term_that_no_selector_can_say_excludes_nothing() {
    for rest in [
        "names: [x]}",
        "annotations: {a: b}}",
        "somethingNew: 1}",
        "}, subjects: [{kind: User, name: u}]",
        "}, clusterRoles: [admin]",
    ] {
        excluding("kinds: [Secret]", &format!("any: [{{resources: {{namespaces: [a], {rest}}}]"))
            .expect(&[change("CREATE v1/Secret a/y")], &[]);
    }
}

#[test]
fn an_exclusion_of_several_terms_spares_only_what_has_all_of_them() {
    let routed =
        excluding("kinds: [Secret]", "resources: {namespaceSelector: {matchLabels: {a: '1', b: '2'}}}");
    let in_labelled = |labels| change("CREATE v1/Secret n/x").in_namespace_with(labels);
    routed.expect(&["", "a: '1'", "b: '2'"].map(in_labelled), &[in_labelled("a: '1', b: '2'")]);
}

#[test]
fn excluding_one_version_does_not_send_it_converted_to_another() {
    let routed = excluding(
        "kinds: [HorizontalPodAutoscaler]",
        "resources: {kinds: [autoscaling/v1/HorizontalPodAutoscaler]}",
    );
    assert_eq!(routed.webhooks[0][0].rules.len(), 2);
}

#[test]
fn preconditions_on_the_operation_alone_remove_operations() {
    let operations = |preconditions: &str| {
        let routed = Routed::new(&[classic(
            "p",
            &format!(
                "match: {{resources: {{kinds: [Secret]}}}}, validate: {{cel: {{a: b}}}}, {preconditions}"
            ),
        )]);
        routed.webhooks[0][0].rules[0].operations.clone().unwrap().join(" ")
    };
    let on = |key: &str, test: &str| format!("{{key: \"{{{{ {key} }}}}\", {test}}}");
    let (not_delete, written) = (
        on("request.operation || 'BACKGROUND'", "operator: NotEquals, value: DELETE"),
        on("request.operation", "operator: AnyIn, value: [CREATE, 'UP*']"),
    );
    let other = on("request.namespace", "operator: Equals, value: a");
    assert_eq!(operations(&format!("preconditions: [{not_delete}, {other}]")), "CREATE UPDATE");
    assert_eq!(operations(&format!("preconditions: {{any: [{written}]}}")), "CREATE UPDATE");
    assert_eq!(
        operations("celPreconditions: [{name: c, expression: \"request.operation == 'CREATE'\"}]"),
        "CREATE"
    );
    for undecided in [
        format!("{{any: [{written}, {other}]}}"),
        format!("[{}]", on("request.operation", "operator: Equals, value: '{{ x }}'")),
    ] {
        assert_eq!(operations(&format!("preconditions: {undecided}")), "CREATE DELETE UPDATE");
    }
}

#[test]
fn a_cel_policys_exclusions_and_names_count_where_a_rule_can_say_them() {
    let exclude = |rest: &str| {
        format!(
            "excludeResourceRules: [{{apiGroups: ['*'], apiVersions: ['*'], operations: [DELETE], {rest}}}]"
        )
    };
    let routed =
        |resources, rest| Routed::new(&[cel("ValidatingPolicy", "p", resources, &exclude(rest), "")]);
    routed("secrets", "resources: [secrets]")
        .expect(&[change("CREATE v1/Secret a/x")], &[change("DELETE v1/Secret a/x")]);
    routed("secrets", "resources: [secrets], resourceNames: [x]")
        .expect(&[change("DELETE v1/Secret a/y")], &[]);
    let sent = ["DELETE v1/Namespace y", "CREATE v1/Namespace x"].map(change);
    routed("namespaces", "resources: [namespaces], resourceNames: [x]")
        .expect(&sent, &[change("DELETE v1/Namespace x")]);
    let named = "matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: ['*'], resources: [namespaces], resourceNames: [x]}]}";
    Routed::new(&[policy("ValidatingPolicy", "p", named)])
        .expect(&[change("CREATE v1/Namespace x")], &[change("CREATE v1/Namespace y")]);
}

#[test]
fn wildcards_weaken_a_match_and_void_an_exclusion() {
    let secret = |labels| change("CREATE v1/Secret team-a/x").labelled(labels);
    Routed::new(&[denying("p", "kinds: [Secret], selector: {matchLabels: {tier: 'prod-*'}}")])
        .expect(&[secret("tier: prod-eu")], &[secret("")]);
    Routed::new(&[denying("p", "kinds: [Secret], selector: {matchLabels: {'app.*': web}}")])
        .expect(&[secret("app.name: web")], &[]);
    Routed::new(&[denying("p", "kinds: [Secret], namespaces: [pay, 'team-*']")]).expect(&[secret("")], &[]);
    excluding("kinds: [Secret]", "resources: {selector: {matchLabels: {tier: 'prod-*'}}}")
        .expect(&[secret("tier: dev")], &[]);
    excluding("kinds: [Secret]", "resources: {namespaces: [pay, 'x-*']}")
        .expect(&[secret("")], &[change("CREATE v1/Secret pay/x")]);
}

#[test]
fn an_update_from_one_selector_to_another_is_sent_once() {
    let policies = ["a: '1'", "a: '2'"]
        .map(|labels| denying("p", &format!("kinds: [Secret], selector: {{matchLabels: {{{labels}}}}}")));
    let update = |before, after| change("UPDATE v1/Secret n/x").relabelled(before, after);
    Routed::new(&policies)
        .expect(&[update("a: '1'", "a: '2'"), update("", "a: '2'")], &[update("a: '3'", "")]);
    let beside_wildcard =
        [denying("p", "kinds: ['*'], selector: {matchLabels: {a: '1'}}"), denying("q", "kinds: [Secret]")];
    Routed::new(&beside_wildcard).expect(&[update("a: '1'", ""), update("", "")], &[]);
}

#[test]
fn narrowing_adds_no_condition_so_no_absent_field_can_deny() {
    let routed = Routed::new(&[denying(
        "p",
        "kinds: [Secret, Node], names: ['web-*'], namespaces: ['*'], annotations: {a: b}",
    )]);
    assert!(routed.all().all(|webhook| webhook.match_conditions.is_empty()));
    routed.expect(&["CREATE v1/Node web-1", "DELETE v1/Secret a/web-1"].map(change), &[]);
}

#[test]
fn a_namespace_is_matched_by_its_name_and_never_excluded_by_a_namespace_selector() {
    let namespace = |name: &str| change(&format!("CREATE v1/Namespace {name}")).labelled("tier: dev");
    Routed::new(&[denying("p", "kinds: ['*'], namespaces: [a]")])
        .expect(&[namespace("a")], &[namespace("b"), change("CREATE v1/Node a")]);
    excluding("kinds: [Namespace]", "resources: {namespaceSelector: {matchLabels: {tier: dev}}}")
        .expect(&[namespace("a")], &[]);
    excluding("kinds: [Namespace]", "resources: {names: [b]}").expect(&[namespace("a")], &[namespace("b")]);
    // One with a generateName has no name label yet.
    assert_eq!(
        mutating("kinds: [Namespace], names: [a]", "").configurations()[1]["webhooks"][0]["namespaceSelector"],
        serde_json::json!({})
    );
}

#[test]
fn a_cluster_scoped_object_is_sent_once_whatever_the_namespace_filters() {
    let without = |name, key| {
        denying(
            name,
            &format!(
                "kinds: [Node, Secret], namespaceSelector: {{matchExpressions: [{{key: {key}, operator: DoesNotExist}}]}}"
            ),
        )
    };
    Routed::new(&[without("p", "a"), without("q", "b")]).expect(&[change("CREATE v1/Node n")], &[]);
    excluding("kinds: [Node]", "resources: {namespaces: [a]}").expect(&[change("CREATE v1/Node a")], &[]);
}

#[test]
fn connect_never_gets_an_object_selector() {
    let unlabelled = "selector: {matchExpressions: [{key: a, operator: DoesNotExist}]}";
    let exec = |namespace: &str| change(&format!("CONNECT v1/Pod:exec {namespace}/x"));
    Routed::new(&[denying("p", &format!("kinds: [Pod/exec], namespaces: [a], {unlabelled}"))])
        .expect(&[exec("a")], &[exec("b")]);
    excluding("kinds: [Pod/exec]", "resources: {selector: {matchLabels: {a: b}}}").expect(&[exec("a")], &[]);
    let scale = change("UPDATE apps/v1/Deployment:scale a/x").labelled("a: b");
    excluding("kinds: [Deployment/scale]", "resources: {selector: {matchLabels: {a: b}}}")
        .expect(&[scale], &[]);
}

#[test]
fn a_mutating_webhook_filters_by_namespace_but_never_by_labels() {
    let (here, elsewhere) = (change("CREATE v1/Secret a/x"), change("CREATE v1/Secret b/x"));
    mutating("kinds: [Secret], namespaces: [a], selector: {matchLabels: {k: v}}", "")
        .expect(std::slice::from_ref(&here), &[elsewhere]);
    mutating("kinds: [Secret]", "resources: {selector: {matchLabels: {k: v}}}")
        .expect(&[here.clone().labelled("k: v")], &[]);
    Routed::new(&[cel("MutatingPolicy", "p", "secrets", "objectSelector: {matchLabels: {k: v}}", "")])
        .expect(&[here], &[]);
}

#[test]
fn generated_kinds_are_routed_only_when_synchronized_and_only_in_their_group() {
    let event = "apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, data: {a: b}";
    let edit = |kind: &str| change(&format!("UPDATE {kind} elsewhere/x")).labelled(GENERATED);
    let policy = "networking.k8s.io/v1/NetworkPolicy";
    generating("kinds: [Service], namespaces: [a]", event)
        .expect(&[change("CREATE v1/Service a/x")], &[edit(policy), change("DELETE v1/Service a/x")]);
    generating("kinds: [Service], namespaces: [a]", &format!("synchronize: true, {event}"))
        .expect(&[edit(policy)], &[edit(policy).labelled("")]);
    let routed = generating(
        "kinds: [Service]",
        "synchronize: true, apiVersion: events.k8s.io/v1, kind: Event, data: {a: b}",
    );
    let rules = routed
        .all()
        .flat_map(|webhook| &webhook.rules)
        .filter(|rule| rule.resources.as_deref() == Some(&["events".to_owned()]));
    assert_eq!(
        rules.flat_map(|rule| rule.api_groups.clone().unwrap()).collect::<Vec<_>>(),
        ["events.k8s.io"]
    );
}

#[test]
fn generate_rules_stay_out_of_the_mutating_configuration() {
    let rules = "rules: [{name: m, match: {resources: {kinds: [Secret]}}, mutate: {patchStrategicMerge: {a: b}}},
        {name: g, match: {resources: {kinds: [Namespace]}}, generate: {synchronize: true, apiVersion: v1, kind: ConfigMap, data: {a: b}}}]";
    let routed = Routed::new(&[policy("ClusterPolicy", "p", rules)]);
    assert_eq!(routed.paths(&change("CREATE v1/Namespace n")), ["/validate/fail"]);
    assert_eq!(routed.paths(&change("UPDATE v1/ConfigMap n/x").labelled(GENERATED)), ["/validate/fail"]);
}

#[test]
fn a_clones_source_needs_no_label() {
    for clone in [
        "apiVersion: v1, kind: Secret, clone: {namespace: source, name: s}",
        "cloneList: {namespace: source, kinds: [v1/Secret]}",
    ] {
        let sent = [
            change("CREATE v1/Secret source/s"),
            change("DELETE v1/Secret source/s"),
            change("DELETE v1/Secret b/s").labelled(GENERATED),
        ];
        generating("kinds: [Namespace], names: [b]", &format!("synchronize: true, {clone}"))
            .expect(&sent, &[change("UPDATE v1/Secret b/other")]);
    }
}

#[test]
fn a_synchronized_rule_sees_its_trigger_stop_matching_and_go() {
    let generate = "synchronize: true, apiVersion: v1, kind: ConfigMap, data: {a: b}";
    let unlabelled = |kind_and_name: &str| change(&format!("UPDATE {kind_and_name}")).relabelled("k: v", "");
    let routed = generating(
        "kinds: [Service], operations: [CREATE], selector: {matchLabels: {k: v}}, namespaceSelector: {matchLabels: {n: v}}",
        generate,
    );
    routed.expect(
        &[unlabelled("v1/Service a/x"), change("DELETE v1/Service a/x").labelled("k: v")],
        &[change("CREATE v1/Service a/x").labelled("k: v")],
    );
    generating("kinds: [Namespace], selector: {matchLabels: {k: v}}", generate)
        .expect(&[unlabelled("v1/Namespace n")], &[change("CREATE v1/Namespace n")]);

    let spec = "evaluation: {synchronize: {enabled: true}}, matchConditions: [{name: c, expression: \"object.metadata.name == 'a'\"}]";
    let mut generating =
        cel("GeneratingPolicy", "p", "namespaces", "namespaceSelector: {matchLabels: {k: v}}", spec);
    generating["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = ["CREATE"].into();
    Routed::new(&[generating]).expect(
        &[unlabelled("v1/Namespace b"), change("DELETE v1/Namespace b")],
        &[change("CREATE v1/Namespace b")],
    );
}

#[test]
fn equivalent_versions_with_different_filters_share_one_call() {
    let policies = [
        denying("p", "kinds: [/v1/Event], namespaces: [a, b]"),
        denying("q", "kinds: [events.k8s.io/v1/Event], namespaces: [b, c]"),
    ];
    Routed::new(&policies).expect(
        &["CREATE v1/Event b/x", "CREATE events.k8s.io/v1/Event a/x"].map(change),
        &[change("CREATE v1/Event d/x")],
    );
}

#[test]
fn derived_rules_inherit_the_namespace_filter() {
    let sent = ["CREATE apps/v1/Deployment a/x", "CREATE batch/v1/CronJob a/x"].map(change);
    let spared = ["CREATE apps/v1/Deployment b/x", "CREATE batch/v1/CronJob b/x"].map(change);
    excluding("kinds: [Pod]", "any: [{resources: {namespaces: [b]}}]").expect(&sent, &spared);
}

#[test]
fn near_the_size_limit_tenants_give_way_first_and_the_result_says_so() {
    let conditional = |kind, name: &str| {
        cel(kind, name, "secrets", "", "matchConditions: [{name: c, expression: \"request.name == 'x'\"}]")
    };
    let mut policies: Vec<Value> =
        (0..1200).map(|index| conditional("NamespacedValidatingPolicy", &format!("t{index}/p"))).collect();
    policies.push(conditional("ValidatingPolicy", "wide"));
    let routed = Routed::with(
        &policies,
        &Options { ca_bundle: "-----BEGIN CERTIFICATE-----".repeat(40), ..options(Narrowing::Full) },
    );
    assert_eq!(
        routed.paths(&change("CREATE v1/Secret t7/x")),
        ["/nvpol/fail", "/vpol/fail/finegrained/wide"]
    );
    routed.expect(&[], &[change("CREATE v1/Secret other/y")]);
    assert_eq!(routed.compiled.policies[7].1.paths, ["/nvpol/fail"]);
    assert_eq!(routed.compiled.diagnostics[0].1.code, "webhooks-merged");
}
