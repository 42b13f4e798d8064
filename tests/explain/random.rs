//! Random webhooks, and random requests that a real API server accepts.

use policyc::admission::{Event, Operation, User};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

pub const NAMESPACES: [(&str, &str); 3] =
    [("plain", "{}"), ("gold", "{tier: gold}"), ("both", "{tier: iron, team: a}")];

/// The stored objects of each kind, by name, with their labels.
pub const STORED: [(&str, &str); 3] = [("bare", "{}"), ("gold", "{tier: gold}"), ("team", "{team: a}")];

pub const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: &any {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, subresources: {status: {}}, schema: *any}
    - {name: v3, served: false, storage: false, subresources: {status: {}}, schema: *any}
";

/// Valid objects, each with its subresources.
pub const KINDS: [(&str, &[&str]); 12] = [
    (
        "{apiVersion: v1, kind: Pod, spec: {containers: [{name: a, image: a}]}}",
        &["status", "exec", "eviction", "binding", "ephemeralcontainers"],
    ),
    ("{apiVersion: v1, kind: ConfigMap, data: {a: b}}", &[]),
    ("{apiVersion: v1, kind: Namespace}", &["status"]),
    ("{apiVersion: v1, kind: Node}", &["status"]),
    ("{apiVersion: v1, kind: Event, involvedObject: {namespace: NAMESPACE}}", &[]),
    (
        "{apiVersion: events.k8s.io/v1, kind: Event, eventTime: '2020-01-01T00:00:00.000000Z', type: Normal, reason: a,
          action: a, reportingController: a, reportingInstance: a, regarding: {namespace: NAMESPACE}}",
        &[],
    ),
    (
        "{apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {a: b}},
          template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}",
        &["scale", "status"],
    ),
    (
        "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler,
          spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}",
        &["status"],
    ),
    (
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler,
          spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}",
        &[],
    ),
    ("{apiVersion: example.com/v1, kind: Widget}", &["status"]),
    ("{apiVersion: example.com/v2, kind: Widget}", &["status"]),
    (
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
          spec: {policyName: absent, validationActions: [Warn]}}",
        &[],
    ),
];

const CONDITIONS: [&str; 20] = [
    "true",
    "false",
    "request.operation != 'DELETE'",
    "request.namespace != 'gold'",
    "request.?namespace.orValue('') != 'both'",
    "has(request.subResource)",
    "request.subResource == 'status' || request.operation == 'CREATE'",
    "request.?name.orValue('') != 'bare'",
    "request.kind.version == 'v1'",
    "request.kind.group == request.resource.group",
    "request.resource.version == 'v1'",
    "request.requestKind.version == request.kind.version",
    "request.userInfo.username != '' && 'system:masters' in request.userInfo.groups",
    "object == null || object.apiVersion.endsWith('v1')",
    "oldObject == null",
    "object.metadata.name != 'team'",
    "object.metadata.labels.tier == 'gold'",
    "object.?metadata.?labels.?team.hasValue()",
    "has(oldObject.metadata.labels) && size(oldObject.metadata.labels) == 1",
    "namespaceObject == null",
];

pub fn yaml(text: &str) -> Value {
    policyc::manifest::value(text).unwrap()
}

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

fn selector(random: &mut StdRng) -> Value {
    let terms = [
        "{key: tier, operator: In, values: [gold, iron]}",
        "{key: tier, operator: NotIn, values: [gold]}",
        "{key: team, operator: Exists}",
        "{key: team, operator: DoesNotExist}",
        "{key: kubernetes.io/metadata.name, operator: NotIn, values: [plain, bare]}",
        "{key: kubernetes.io/metadata.name, operator: In, values: [plain, gold]}",
        "{key: kubernetes.io/metadata.name, operator: Exists}",
    ];
    match random.random_range(0..10) {
        0 => json!({"matchLabels": {"tier": "gold"}}),
        count @ 1..=4 => {
            json!({"matchExpressions": (0..count / 4 + 1).map(|_| yaml(pick(random, &terms))).collect::<Value>()})
        }
        _ => json!({}),
    }
}

fn rule(random: &mut StdRng) -> Value {
    let groups =
        ["['*']", "['*']", "['']", "['', apps]", "[autoscaling, example.com]", "[events.k8s.io, apps]"];
    let resources = [
        "['*']",
        "['*/*']",
        "['*/*']",
        "[pods, namespaces, events]",
        "[pods/*, deployments/*, widgets/*]",
        "['*/status', '*/scale']",
        "[pods/exec, pods/eviction, nodes, configmaps]",
        "[horizontalpodautoscalers, widgets, events, namespaces/*]",
    ];
    json!({
        "apiGroups": yaml(pick(random, &groups)),
        "apiVersions": yaml(pick(random, &["['*']", "['*']", "[v1]", "[v2]", "[v3, v1beta1]", "[v2beta2]"])),
        "resources": yaml(pick(random, &resources)),
        "operations": yaml(pick(random, &["['*']", "['*']", "[CREATE]", "[UPDATE, CONNECT]", "[DELETE, UPDATE]"])),
        "scope": pick(random, &["*", "*", "*", "Namespaced", "Cluster"]),
    })
}

/// It lacks a name and a client configuration.
pub fn webhook(random: &mut StdRng) -> Value {
    let conditions = 0..random.random_range(-2..=2);
    json!({
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": (0..random.random_range(1..=3)).map(|_| rule(random)).collect::<Value>(),
        "matchPolicy": pick(random, &["Equivalent", "Equivalent", "Exact"]),
        "failurePolicy": pick(random, &["Fail", "Ignore"]),
        "namespaceSelector": selector(random),
        "objectSelector": selector(random),
        "matchConditions": conditions.map(|n| json!({"name": format!("c{n}"), "expression": pick(random, &CONDITIONS)})).collect::<Value>(),
    })
}

pub fn object(template: &str, namespace: &str, name: &str, labels: &str) -> Value {
    let mut object = yaml(&template.replace("NAMESPACE", namespace));
    object["metadata"] = json!({"name": name});
    if !matches!(object["kind"].as_str(), Some("Namespace" | "Node" | "ValidatingAdmissionPolicyBinding")) {
        object["metadata"]["namespace"] = namespace.into();
    }
    if labels != "{}" {
        object["metadata"]["labels"] = yaml(labels);
    }
    object
}

pub fn event(random: &mut StdRng, user: &User) -> Event {
    let (template, subresources) = KINDS.choose(random).unwrap();
    let (namespace, _) = NAMESPACES.choose(random).unwrap();
    let (name, labels) = STORED.choose(random).unwrap();
    let stored = object(template, namespace, name, labels);
    let mut changed = object(template, namespace, name, STORED.choose(random).unwrap().1);
    let subresource = *subresources.choose(random).filter(|_| random.random_bool(0.6)).unwrap_or(&"");
    let (operation, object, old_object) = match (subresource, random.random_range(0..4)) {
        ("exec", _) => (Operation::Connect, stored, Value::Null),
        ("eviction" | "binding", _) => (Operation::Create, stored, Value::Null),
        ("", 0) => (Operation::Create, changed, Value::Null),
        ("", 1) => {
            changed["metadata"].as_object_mut().unwrap().remove("name");
            changed["metadata"]["generateName"] = "made-".into();
            (Operation::Create, changed, Value::Null)
        }
        ("", 2) => (Operation::Delete, Value::Null, stored),
        ("", _) => (Operation::Update, changed, stored),
        _ => (Operation::Update, stored.clone(), stored),
    };
    Event { operation, object, old_object, subresource: subresource.into(), user: user.clone() }
}
