use policyc::admission::conditions::Gaps;
use policyc::admission::inventory::LabelMap;
use policyc::admission::route::{Outcome, route};
use policyc::admission::{Operation, Request, Webhook};
use policyc::catalog::Catalog;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::{check, configuration, only_if, outside, rule, validating, values, webhook};

#[test]
fn a_pod_webhook_only_gains_two_namespaces() {
    let pods = [rule("core", "pods", "*")];
    let mended = values(&check(&[validating(webhook(&pods, &outside("team")))]).remediated);
    assert_eq!(mended, [validating(webhook(&pods, &outside("team, hooks, kube-system")))]);
}

#[test]
fn unrelated_rules_are_split_off_unchanged() {
    let mixed = webhook(&[rule("core example.com", "nodes limitranges", "CREATE")], "timeoutSeconds: 20");
    let strict = [rule("core example.com", "limitranges", "CREATE"), rule("example.com", "nodes", "CREATE")];
    let open = "name: fail-open.hook.example.com, failurePolicy: Ignore, timeoutSeconds: 15";
    let parts = [webhook(&strict, "timeoutSeconds: 20"), webhook(&[rule("core", "nodes", "CREATE")], open)];
    assert_eq!(values(&check(&[validating(mixed)]).remediated), [configuration("Validating", &parts)]);
}

#[test]
fn the_servers_limits_on_conditions_and_names_are_kept() {
    let name = format!("{}.example.com", "a".repeat(241));
    let mut full = webhook(&[rule("*", "*", "*")], &format!("name: {name}"));
    full["matchConditions"] =
        (0..64).map(|n| json!({"name": format!("c{n}"), "expression": "true // note"})).collect();
    let mended = check(&[validating(full)]).remediated;
    assert!(mended[0].webhooks.iter().all(|it| it.match_conditions.len() == 64 && it.name.len() <= 253));
    assert!(check(&values(&mended)).verdicts.iter().all(|verdict| verdict.diagnostics.is_empty()));
}

pub fn random_webhook(random: &mut StdRng, number: usize) -> Value {
    let mut pick = |choices: &[&str]| choices.choose(random).unwrap().to_string();
    let mut rules = Vec::new();
    for _ in 0..2 {
        let groups =
            pick(&["core", "core", "*", "core apps", "core example.com", "coordination.k8s.io core"]);
        let resources = pick(&[
            "pods",
            "pods/* nodes",
            "*",
            "*/*",
            "*/status secrets",
            "leases services limitranges",
            "deployments deployments/scale namespaces nodes/status",
        ]);
        let mut rule = rule(&groups, &resources, &pick(&["*", "CREATE", "UPDATE DELETE", "CREATE CONNECT"]));
        rule["scope"] = pick(&["*", "*", "Namespaced", "Cluster"]).into();
        rules.push(rule);
    }
    let filters = [
        outside("kube-system"),
        only_if("request.namespace != 'team'"),
        only_if("!has(object.metadata.annotations)"),
        "objectSelector: {matchExpressions: [{key: skip, operator: DoesNotExist}]}".into(),
        "matchPolicy: Exact".into(),
    ];
    let (policy, filter) = (pick(&["Fail", "Fail", "Ignore"]), pick(&filters.each_ref().map(String::as_str)));
    let timeout = random.random_range(1..=30);
    webhook(
        &rules,
        &format!("name: h{number}.example.com, failurePolicy: {policy}, timeoutSeconds: {timeout}, {filter}"),
    )
}

/// Requests of ordinary users, and whether each is for a cluster-scoped critical resource.
fn ordinary_requests() -> Vec<(Request, bool)> {
    let catalog = Catalog::embedded();
    let mut requests = Vec::new();
    for (group, resource, subresource, namespace) in [
        ("", "pods", "", "shop"),
        ("", "pods", "status", "shop"),
        ("", "services", "", "default"),
        ("", "limitranges", "", "kube-system"),
        ("", "persistentvolumes", "", ""),
        ("", "namespaces", "", "shop"),
        ("", "nodes", "", ""),
        ("apps", "deployments", "", "shop"),
        ("coordination.k8s.io", "leases", "", "shop"),
    ] {
        let known = catalog.by_resource(group, "v1", resource, subresource).unwrap();
        let operations = if subresource.is_empty() { &Operation::ALL[..3] } else { &[Operation::Update] };
        for &operation in operations {
            let object = json!({"metadata": {"name": "shop"}});
            let (name, namespace) = ("shop".into(), namespace.into());
            requests.push((
                Request { name, namespace, object, ..Request::blank(operation, known) },
                resource == "nodes",
            ));
        }
    }
    requests
}

#[test]
fn a_remedy_passes_the_check_and_weakens_nothing_else() {
    let (mut random, requests) = (StdRng::seed_from_u64(5), ordinary_requests());
    let mut remedies = 0;
    for round in 0..120 {
        let webhooks: Vec<_> = (0..3).map(|number| random_webhook(&mut random, number)).collect();
        let original = configuration(["Mutating", "Validating"][round % 2], &webhooks);
        let Some(mended) = check(std::slice::from_ref(&original)).remediated.pop() else { continue };
        remedies += 1;
        let again = check(&[json!(mended)]);
        assert!(again.verdicts.iter().all(|verdict| verdict.diagnostics.is_empty()), "{original}\n{again:?}");
        assert!(again.remediated.is_empty());

        for before in webhooks {
            let before: Webhook = serde_json::from_value(before).unwrap();
            for (request, is_critical) in &requests {
                let called = |webhook: &&Webhook| {
                    route(webhook, request, Some(&LabelMap::new()), &Gaps::default()).outcome
                        == Outcome::Reached
                };
                let parts = mended.webhooks.iter().filter(|part| part.name.ends_with(&before.name));
                let calls: Vec<_> = parts.filter(called).collect();
                assert_eq!(calls.len(), usize::from(called(&&before)), "{original}\n{request:?}");
                assert!(
                    *is_critical || calls.iter().all(|part| part.failure_policy == before.failure_policy)
                );
            }
        }
    }
    assert!(remedies > 100);
}
