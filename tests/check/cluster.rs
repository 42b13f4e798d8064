//! The default profile against a real API server. The webhook's Service does not exist, so it is down.

use std::collections::BTreeSet;

use policyc::admission::rule::{Rule, Target};
use policyc::admission::{Equivalent, Operation, Webhook};
use policyc::catalog::{Catalog, Resource};
use policyc::check::{Checker, Risk};
use policyc::grpc::pb;
use policyc::manifest;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::remedy::random_webhook;
use crate::support::{ApiServer, Sidecar, run, until};
use crate::{check, configuration, only_if, outside, rule, validating, values, webhook, without};

/// A dry-run request that can be sent again and again.
struct Exercise {
    resource: Resource,
    operation: Operation,
    namespace: String,
    /// Empty for any.
    name: String,
    critical: bool,
    /// The object, or the parent of a subresource.
    object: Value,
    body: Value,
}

impl Exercise {
    fn new(target: Target, namespace: &str, critical: bool, objects: &Value) -> Self {
        let catalog = Catalog::embedded();
        let find = |sub| catalog.by_resource(target.group, target.version, target.resource, sub).unwrap();
        let (resource, parent) = (find(target.subresource), find(""));
        let name = match target.name {
            _ if parent.kind == "Namespace" => namespace,
            "" => "probe",
            name => name,
        };
        let typed = |resource: &Resource| {
            let kind = Equivalent::from(resource).kind;
            let mut object =
                json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}});
            if resource.namespaced {
                object["metadata"]["namespace"] = namespace.into();
            }
            json_patch::merge(&mut object, objects.get(resource.name()).unwrap_or(&json!({})));
            object
        };
        let mut object = typed(parent);
        match (parent.kind.as_str(), namespace, name) {
            ("Pod", "kube-system", _) => object["metadata"]["labels"] = json!({"k8s-app": "kube-dns"}),
            (_, _, "system-cluster-critical") => object["value"] = 2_000_000_000.into(),
            (_, _, "system-node-critical") => object["value"] = 2_000_001_000.into(),
            _ => {}
        }
        let body = if resource.is_subresource() { typed(resource) } else { object.clone() };
        let (namespace, name) = (namespace.into(), target.name.into());
        Self {
            resource: resource.clone(),
            operation: target.operation,
            namespace,
            name,
            critical,
            object,
            body,
        }
    }

    fn target(&self) -> Target<'_> {
        let Resource { group, version, resource, subresource, namespaced, .. } = &self.resource;
        let (operation, namespaced) = (self.operation, *namespaced);
        Target { operation, group, version, resource, subresource, namespaced, name: &self.name }
    }

    fn is(&self, risk: &Risk) -> bool {
        risk.target() == self.target() && risk.namespace == self.namespace
    }

    async fn is_blocked(&self, api: &ApiServer) -> bool {
        let own = format!("{}/{}", api.path_of(&self.object).await, self.resource.subresource);
        let (method, path, body) = match self.operation {
            Operation::Create if self.resource.is_subresource() => ("POST", own, self.body.clone()),
            Operation::Create => ("POST", api.collection_of(&self.object).await, self.body.clone()),
            Operation::Update => ("PATCH", own, json!({})),
            _ => ("DELETE", own, Value::Null),
        };
        let (status, answer) =
            api.request(method, &format!("{}?dryRun=All", path.trim_end_matches('/')), &body).await;
        let message = answer["message"].as_str().unwrap_or_default();
        let blocked = message.contains("failed calling webhook") || message.contains("resulted in error");
        assert!(blocked || status < 300 || answer["reason"] == "AlreadyExists", "{method} {path}: {answer}");
        blocked
    }
}

fn parsed(webhook: &Value) -> Webhook {
    serde_json::from_value(webhook.clone()).unwrap()
}

/// Every row, and beside each namespaced one the same request of a tenant. Stores what they need.
async fn exercises(api: &ApiServer, checker: &Checker) -> Vec<Exercise> {
    let mut objects = manifest::value(include_str!("objects.yaml")).unwrap();
    let signing = rcgen::CertificateParams::default().serialize_request(&rcgen::KeyPair::generate().unwrap());
    let pem = k8s_openapi::ByteString(signing.unwrap().pem().unwrap().into_bytes());
    objects["certificatesigningrequests"]["spec"]["request"] = json!(pem);
    let mut exercises = Vec::new();
    for risk in checker.risks(&parsed(&webhook(&[rule("*", "*/*", "*")], ""))) {
        exercises.push(Exercise::new(risk.target(), &risk.namespace, true, &objects));
        match risk.namespace.as_str() {
            "kube-system" => exercises.push(Exercise::new(risk.target(), "tenant", false, &objects)),
            "default" => exercises.push(Exercise::new(
                Target { name: "", ..risk.target() },
                "default",
                false,
                &objects,
            )),
            _ => {}
        }
    }
    api.create_namespace("hooks").await;
    api.create_namespace("tenant").await;
    let mut stored = BTreeSet::new();
    for Exercise { object, .. } in exercises.iter().filter(|it| !it.resource.kind.ends_with("Review")) {
        let path = api.path_of(object).await;
        if stored.insert(path.clone()) && api.get(&path).await.is_none() {
            api.create(object).await;
        }
    }
    exercises
}

/// Stores the configuration, and waits until a marker that is added to it takes effect.
async fn install(api: &ApiServer, mut configuration: Value) {
    let mark = format!("m{}", rand::random::<u32>());
    let fields = format!("name: {mark}.example.com, objectSelector: {{matchLabels: {{mark: {mark}}}}}");
    let marker = webhook(&[rule("core", "resourcequotas", "CREATE")], &fields);
    configuration["webhooks"].as_array_mut().unwrap().insert(0, marker);
    api.put(&configuration).await;
    let quota = json!({"metadata": {"name": "marked", "labels": {"mark": mark}}});
    until("the configuration to take effect", async || {
        let (_, answer) =
            api.request("POST", "/api/v1/namespaces/tenant/resourcequotas?dryRun=All", &quota).await;
        answer["message"].as_str().is_some_and(|message| message.contains(&format!("{mark}.example.com")))
    })
    .await;
}

/// Each webhook, and whether it blocks any critical request.
fn cases() -> Vec<(Value, bool)> {
    let pods = |fields: &str| webhook(&[rule("core", "pods", "CREATE")], fields);
    let on = |groups, resources, operations| webhook(&[rule(groups, resources, operations)], "");
    let leases = |fields: &str| webhook(&[rule("coordination.k8s.io", "leases", "*")], fields);
    let mut removed = rule("extensions apps", "deployments", "*");
    removed["apiVersions"] = json!(["v1beta1"]);
    let opt_in = "objectSelector: {matchLabels: {example.com/checked: 'true'}}";
    vec![
        (on("*", "*/*", "*"), true),
        // What Gardener passes.
        (pods(&without("namespaceSelector", "gardener.cloud/purpose", "kube-system")), true),
        (pods(&without("objectSelector", "origin", "gardener")), true),
        (
            pods(&format!("objectSelector: {{matchLabels: {{k8s-app: kube-dns}}}}, {}", outside("hooks"))),
            true,
        ),
        (pods(&outside("kube-system")), true),
        (on("core", "pods nodes", "DELETE"), true),
        (on("core", "pods/binding pods/eviction serviceaccounts/token", "*"), true),
        (on("apps discovery.k8s.io", "deployments/status endpointslices", "*"), true),
        (on("authentication.k8s.io authorization.k8s.io", "tokenreviews subjectaccessreviews", "*"), true),
        (on("storage.k8s.io networking.k8s.io", "csinodes ipaddresses", "*"), true),
        (leases(&outside("kube-system")), true),
        // What Gardener flags.
        (pods(&only_if("!(request.namespace in ['kube-system', 'hooks'])")), false),
        (pods(&only_if("false")), false),
        (webhook(&[rule("*", "*/*", "*")], opt_in), false),
        (leases(&outside("kube-system, kube-node-lease, hooks")), false),
        (webhook(&[removed], ""), false),
        // Nodes have no namespace, so this condition fails.
        (
            webhook(&[rule("core", "nodes secrets", "*")], &only_if("request.namespace != 'kube-system'")),
            true,
        ),
        (on("core", "services namespaces endpoints", "*"), true),
    ]
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_request_is_reported_exactly_when_it_is_blocked_and_passes_after_the_remedy() {
    let api = ApiServer::start().await;
    let checker = Checker::new(&Catalog::embedded(), &[]);
    let exercises = exercises(&api, &checker).await;
    assert!(exercises.iter().filter(|it| it.critical).count() > 130);
    let validated = cases().into_iter().map(|case| ("Validating", case));
    for (prefix, (webhook, is_risky)) in validated.chain([("Mutating", cases().remove(0))]) {
        let (original, webhook) = (configuration(prefix, std::slice::from_ref(&webhook)), parsed(&webhook));
        let risks = checker.risks(&webhook);
        assert_eq!(!risks.is_empty(), is_risky, "{original}");
        let is_near =
            |it: &&Exercise| webhook.rules.iter().any(|rule| Rule::from(rule).has_resource(&it.target()));

        install(&api, original.clone()).await;
        let mut stays_blocked = Vec::new();
        for exercise in exercises.iter().filter(is_near) {
            let blocked = exercise.is_blocked(&api).await;
            let reported = risks.iter().any(|risk| exercise.is(risk));
            assert_eq!(
                reported,
                exercise.critical && blocked,
                "{:?} in {}\n{original}",
                exercise.target(),
                exercise.namespace
            );
            stays_blocked.push((exercise, blocked && !exercise.critical));
        }

        let Some(mended) = values(&check(&[original]).remediated).pop() else { continue };
        install(&api, mended.clone()).await;
        for (exercise, expected) in stays_blocked {
            let blocked = exercise.is_blocked(&api).await;
            assert_eq!(blocked, expected, "{:?} in {}\n{mended}", exercise.target(), exercise.namespace);
        }
    }
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_cluster_gives_configurations_and_labels_and_accepts_remedies() {
    let api = ApiServer::start().await;
    let mut random = StdRng::seed_from_u64(9);
    for _ in 0..25 {
        let webhooks: Vec<_> = (0..3).map(|number| random_webhook(&mut random, number)).collect();
        for mended in values(&check(&[configuration("Mutating", &webhooks)]).remediated) {
            let path = format!("{}?dryRun=All&fieldValidation=Strict", api.collection_of(&mended).await);
            api.expect("POST", &path, &mended).await;
        }
    }

    api.create_namespace("hooks").await;
    api.put(&validating(webhook(&[rule("core", "pods", "*")], &without("namespaceSelector", "skip", "it"))))
        .await;
    let sidecar = Sidecar::for_cluster(&api, &[]).await;
    let is_problematic = async || {
        let request = pb::CheckRequest { include_cluster: true, ..Default::default() };
        sidecar.client().check(request).await.unwrap().into_inner().verdicts[0].problematic
    };
    let label = async |namespace: &str, value: Value| {
        api.patch(
            &format!("/api/v1/namespaces/{namespace}"),
            &json!({"metadata": {"labels": {"skip": value}}}),
        )
        .await
    };
    label("kube-system", "it".into()).await;
    assert!(is_problematic().await);
    label("hooks", "it".into()).await;
    assert!(!is_problematic().await);
    label("hooks", Value::Null).await;

    let arguments = ["check", "--cluster", "--kubeconfig", api.kubeconfig(), "--fix"];
    let fix = run(&arguments, "");
    assert!(fix.code == 1 && is_problematic().await, "{fix:?}");
    api.put_all(&fix.stdout).await;
    assert_eq!(run(&arguments, "").success(), "");
}
