//! Compiled configurations on a real API server.

mod random;
mod routed;
mod support;

use std::process::Command;

use policyc::compile::{Endpoint, Exemptions, Narrowing, Options};
use policyc::grpc::pb;
use prost::Message;
use random::Random;
use routed::{Routed, cel, denying, options, policy, yaml};
use serde_json::{Value, json};
use support::{ApiServer, Outcome, Sidecar, Webhook, run, until};

async fn assert_stored_unchanged(api: &ApiServer, configuration: &Value) {
    let path = api.collection_of(configuration).await + "?dryRun=All&fieldValidation=Strict";
    let stored = api.expect("POST", &path, configuration).await;
    assert!(stored.get("webhooks") == configuration.get("webhooks"), "{configuration:.3000}");
}

/// Policies whose names, conditions and rules collide or overflow if they are taken as they come.
fn awkward_policies() -> Vec<Value> {
    let conditions = |count: usize, name: &str| {
        let each = (0..count)
            .map(|index| format!("{{name: {name}{index}, expression: 'has(object.spec.f{index}) // note'}}"));
        format!("matchConditions: [{}]", each.collect::<Vec<_>>().join(", "))
    };
    let wildcards = "matchConstraints: {resourceRules: [{apiGroups: ['*', ''], apiVersions: ['*', v1], operations: ['*', CREATE],
        resources: ['*', pods, 'pods/*', pods/exec, '*/scale', deployments/scale, '*/*', '/']}]}";
    let refused = "matchConditions: [{name: 'a b', expression: 'true'}, {name: x, expression: object.spec.x}, {name: x, expression: 'true'}, {name: x, expression: '1 +'}, {name: x, expression: 'true'}]";
    let mut classic = denying(
        "Not A Name",
        "kinds: ['*', '*/ephemeralcontainers', Pod, 'Pod/*', '*/scale'], selector: {matchLabels: {'a*': '?'}}",
    );
    classic["spec"]["webhookConfiguration"] = yaml(&format!("{{timeoutSeconds: 0, {refused}}}"));
    vec![
        cel("ImageValidatingPolicy", "p", "pods", "", ""),
        cel("NamespacedImageValidatingPolicy", "a/p", "pods", "", ""),
        cel("NamespacedValidatingPolicy", "a/b-c", "pods", "", &conditions(1, "c")),
        cel("NamespacedValidatingPolicy", "a-b/c", "pods", "", &conditions(1, "c")),
        cel(
            "ValidatingPolicy",
            &format!("{}.{}", "a".repeat(198), "b".repeat(54)),
            "pods",
            "",
            &conditions(30, &"n".repeat(61)),
        ),
        cel("MutatingPolicy", &"a".repeat(253), "pods", "", &conditions(70, "c")),
        cel(
            "ValidatingPolicy",
            "refused",
            "secrets",
            "objectSelector: {matchExpressions: [{key: a, operator: In}]}",
            refused,
        ),
        policy("ValidatingPolicy", "wildcards", wildcards),
        denying("wildcards", "kinds: ['*', '*/ephemeralcontainers', Pod]"),
        classic,
    ]
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn whatever_the_policies_the_api_server_stores_the_result_unchanged() {
    let api = ApiServer::start().await;
    let mut random = Random::new(7);
    let mut sets = vec![Vec::new(), awkward_policies()];
    sets.extend((0..10).map(|_| (0..30).map(|index| random.policy(&format!("p{index}"))).collect()));
    let exemptions = Exemptions {
        object_selector: "skip!=yes".into(),
        match_conditions: [("x".to_owned(), "true".to_owned())].into(),
        ..Exemptions::default()
    };
    for (index, policies) in sets.iter().enumerate() {
        for narrowing in [Narrowing::Full, Narrowing::Kyverno, Narrowing::None] {
            let plain = Options { narrowing, ..Options::default() };
            let dressed = Options {
                exemptions: Some(exemptions.clone()),
                policy_names_in_paths: true,
                ..plain.clone()
            };
            for options in [plain, dressed]
                .iter()
                .skip(if index < 2 { 0 } else { index % 2 })
                .take(if index < 2 { 2 } else { 1 })
            {
                for configuration in Routed::with(policies, options).configurations() {
                    assert_stored_unchanged(&api, &configuration).await;
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn ten_thousand_tenants_fit_a_default_client_and_etcd() {
    let api = ApiServer::start().await;
    let (sidecar, webhook) = (Sidecar::start(&[]).await, Webhook::start().await);
    let mut random = Random::new(11);
    let kinds = [
        "Pod",
        "Secret",
        "ConfigMap",
        "Service",
        "Ingress",
        "Role",
        "RoleBinding",
        "NetworkPolicy",
        "Pod/exec",
        "Misspelt",
    ];
    let tenant = |index: usize| {
        let name = format!("tenant-with-a-long-name-{index:05}/policy");
        let operation = random.one(&["CREATE", "UPDATE", "DELETE"]);
        match random.below(4) {
            0 => cel(
                "NamespacedValidatingPolicy",
                &name,
                "secrets",
                "",
                "matchConditions: [{name: c, expression: 'request.dryRun'}]",
            ),
            1 => cel("NamespacedMutatingPolicy", &name, "pods", "", ""),
            _ => denying(
                &name,
                &format!(
                    "kinds: [{}, {}], operations: [{operation}]",
                    random.one(&kinds),
                    random.one(&kinds)
                ),
            ),
        }
    };
    let manifests: Vec<_> = (0..10_000).map(tenant).map(|policy| policy.to_string()).collect();
    for narrowing in [pb::Narrowing::Full, pb::Narrowing::Kyverno] {
        let options = pb::CompileOptions {
            ca_bundle: webhook.ca_bundle.clone(),
            narrowing: narrowing.into(),
            ..Default::default()
        };
        let request =
            pb::CompileRequest { manifests: manifests.clone(), options: Some(options), live: Vec::new() };
        let response = sidecar.client().compile(request).await.unwrap().into_inner();
        assert!(response.encoded_len() < 4 << 20 && response.policies.len() == 10_000);
        assert!(response.diagnostics.iter().any(|it| it.code == "webhooks-merged"));
        let pb::Configurations { validating, mutating, .. } = response.configurations.unwrap();
        for text in [validating, mutating] {
            assert_eq!(
                text.contains("tenant-with"),
                narrowing == pb::Narrowing::Full,
                "the namespaces are still listed"
            );
            let configuration: Value = serde_json::from_str(&text).unwrap();
            assert!(api.create(&configuration).await["webhooks"] == configuration["webhooks"]);
            api.delete(&api.path_of(&configuration).await).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_api_server_routes_an_exec_past_an_object_exemption_and_lets_a_pod_be_deleted() {
    let (api, webhook) = (ApiServer::start().await, Webhook::start().await);
    let pod = |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let (kept, loose) = (api.create(&pod("kept")).await, api.create(&pod("loose")).await);
    let on_delete = "matchConditions: [{name: c, expression: \"oldObject.metadata.name == 'kept' && size(oldObject.spec.containers) > 0\"}]";
    let options = Options {
        endpoint: Endpoint::Url(webhook.url.clone()),
        ca_bundle: webhook.ca_bundle.clone(),
        exemptions: Some(Exemptions { object_selector: "!skip".into(), ..Exemptions::default() }),
        ..options(Narrowing::Full)
    };
    let routed = Routed::with(
        &[denying("exec", "kinds: [Pod/exec]"), cel("ValidatingPolicy", "keep", "pods", "", on_delete)],
        &options,
    );
    api.create(&routed.configurations()[0]).await;
    let calls = || webhook.take_calls().into_iter().map(|call| call.path).collect::<Vec<_>>();
    until("the exec to reach the webhook", async || {
        api.request("POST", "/api/v1/namespaces/default/pods/kept/exec?command=x&stdout=true", &Value::Null)
            .await;
        calls() == ["/validate/fail"]
    })
    .await;
    api.delete(&api.path_of(&loose).await).await;
    assert_eq!(calls(), [""; 0]);
    api.delete(&api.path_of(&kept).await).await;
    assert_eq!(calls()[0], "/vpol/fail/finegrained/keep");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_command_pipes_into_kubectl_and_a_second_apply_changes_nothing() {
    let api = ApiServer::start().await;
    let examples = support::checkout().join("examples/policies");
    let compiled =
        run(&["compile", examples.to_str().unwrap(), "--kubeconfig", api.kubeconfig()], "").success();
    for verb in ["created", "unchanged"] {
        let mut kubectl = Command::new("kubectl");
        let applied = Outcome::of(
            kubectl.args(["--kubeconfig", api.kubeconfig(), "apply", "-f", "-"]),
            compiled.as_bytes(),
        )
        .success();
        assert_eq!(applied.matches(verb).count(), 2, "{applied}");
    }
}
