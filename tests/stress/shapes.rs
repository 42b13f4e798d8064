//! Each way in which a request can grow, below the limits.

use policyc::grpc::pb;
use serde_json::{Value, json};

use super::call::Call;
use super::objects::*;
use super::workload::Workload;

/// What is counted, a large count of it, and the call that has so many.
pub type Shape = (&'static str, usize, fn(usize) -> Call);

fn one_rule(patch: Value) -> Call {
    Call::compile([classic(0, vec![rule(0, patch)])])
}

fn matching(resources: Value) -> Value {
    json!({"match": {"any": [pods(resources)]}})
}

fn labelled(index: usize) -> Value {
    json!({"selector": {"matchLabels": {format!("k{index}"): "v"}}})
}

fn terms(count: usize) -> Value {
    json!({"matchExpressions": many(count, |at| json!({"key": format!("k{at}"), "operator": "NotIn", "values": ["v"]}))})
}

fn validating(index: usize, patch: Value) -> Value {
    cel_policy("ValidatingPolicy", index, patched(json!({"validations": [{"expression": "true"}]}), patch))
}

fn condition(index: usize) -> String {
    format!("has(object.spec.k{index})")
}

fn one_webhook(patch: Value) -> [Value; 1] {
    [configuration(0, vec![webhook(0, patch)])]
}

fn webhooks(count: usize) -> [Value; 1] {
    [configuration(0, many(count, |at| webhook(at, json!({}))))]
}

fn generate(rules: Vec<Value>, snapshot: Vec<Value>) -> Call {
    Call::generate(vec![classic(0, rules)], pod(), snapshot)
}

pub const SHAPES: &[Shape] = &[
    ("Compile: library policies", 10_000, |n| Call::compile(Workload::new().policies(n))),
    ("Compile: objects that are no policies", 50_000, |n| Call::compile(["{}".repeat(n)])),
    ("Compile: values in YAML", 500_000, |n| Call::compile([format!("a: [{}]", "0,".repeat(n))])),
    ("Compile: rules", 10_000, |n| {
        Call::compile([classic(0, many(n, |at| rule(at, matching(labelled(at)))))])
    }),
    ("Compile: unknown fields", 50_000, |n| one_rule(keys(n, 1))),
    ("Compile: unknown kinds", 10_000, |n| one_rule(matching(json!({"kinds": names("Thing", n)})))),
    ("Compile: kind patterns", 10_000, |n| one_rule(matching(json!({"kinds": names("*a*/*e*", n)})))),
    ("Compile: namespaces", 50_000, |n| one_rule(matching(json!({"namespaces": names("n", n)})))),
    ("Compile: selector terms", 20_000, |n| one_rule(matching(json!({"selector": terms(n)})))),
    ("Compile: alternatives", 10_000, |n| {
        one_rule(json!({"match": {"any": many(n, |at| pods(labelled(at)))}}))
    }),
    ("Compile: conjuncts", 10_000, |n| {
        one_rule(json!({"match": {"any": null, "all": many(n, |at| pods(labelled(at)))}}))
    }),
    ("Compile: exclusions", 10_000, |n| {
        one_rule(json!({"exclude": {"any": many(n, |at| pods(labelled(at)))}}))
    }),
    ("Compile: policies with a namespace each", 10_000, |n| {
        Call::compile(many(n, |at| {
            classic(at, vec![rule(0, matching(json!({"namespaces": [format!("n{at}")]})))])
        }))
    }),
    ("Compile: policies with a selector each", 10_000, |n| {
        Call::compile(many(n, |at| classic(at, vec![rule(0, matching(labelled(at)))])))
    }),
    ("Compile: policies with a condition each", 10_000, |n| {
        Call::compile(many(n, |at| validating(at, conditions(1, |_| condition(at)))))
    }),
    ("Compile: policies on every kind", 2_000, |n| {
        Call::compile(many(n, |at| {
            classic(at, vec![rule(0, matching(patched(labelled(at), json!({"kinds": ["?*"]}))))])
        }))
    }),
    ("Compile: conditions", 10_000, |n| Call::compile([validating(0, conditions(n, condition))])),
    ("Compile: resources", 15_000, |n| {
        Call::compile([validating(
            0,
            json!({"matchConstraints": {"resourceRules": [resource_rule(names("r", n))]}}),
        )])
    }),
    ("Compile: definitions, with a policy each", 2_000, |n| {
        let policy = |at| classic(at, vec![rule(0, matching(json!({"kinds": [format!("Thing{at}")]})))]);
        Call::compile(many(n, |at| [crd(at, 1), policy(at)]).concat())
    }),
    ("Compile: versions of a definition", 1_000, |n| {
        Call::compile([crd(0, n), classic(0, vec![rule(0, matching(json!({"kinds": ["Thing0"]})))])])
    }),
    ("Compile: live webhooks", 10_000, |n| {
        let name = json!({"metadata": {"name": "policyc-resource-mutating-webhook-cfg"}});
        let live = webhooks(n).map(|it| patched(it, name.clone()).to_string()).into();
        Call::Compile(pb::CompileRequest { live, manifests: Workload::new().policies(20), options: None })
    }),
    ("Sync: library policies", 10_000, |n| Call::sync(Workload::new().policies(n))),
    ("Default: rules", 1_500, |n| Call::default(classic(0, many(n, |at| rule(at, json!({})))))),
    ("Default: variables in a message", 50_000, |n| {
        let message = "{{request.object.spec.a}}".repeat(n);
        Call::default(classic(0, vec![rule(0, json!({"validate": {"message": message}}))]))
    }),
    ("Default: null fields", 50_000, |n| {
        let mut policy = classic(0, Vec::new());
        policy["spec"] = keys(n, Value::Null);
        Call::default(policy)
    }),
    ("Default: conditions", 5_000, |n| Call::default(validating(0, conditions(n, condition)))),
    ("Resolve: unknown kinds", 10_000, |n| Call::resolve(names("Thing", n), Vec::new())),
    ("Resolve: definitions", 5_000, |n| {
        Call::resolve(names("Thing", n), many(n, |at| crd(at, 1).to_string()))
    }),
    ("Check: configurations", 2_000, |n| {
        Call::check(many(n, |at| configuration(at, vec![webhook(0, json!({}))])))
    }),
    ("Check: webhooks", 2_000, |n| Call::check(webhooks(n))),
    ("Check: rules", 10_000, |n| {
        Call::check(one_webhook(
            json!({"rules": many(n, |at| resource_rule(vec!["pods".into(), format!("r{at}")]))}),
        ))
    }),
    ("Check: resources", 50_000, |n| {
        Call::check(one_webhook(
            json!({"rules": [resource_rule([names("r", n), vec!["pods".into()]].concat())]}),
        ))
    }),
    ("Check: selector terms", 10_000, |n| Call::check(one_webhook(json!({"objectSelector": terms(n)})))),
    ("Check: conditions", 5_000, |n| Call::check(one_webhook(conditions(n, condition)))),
    ("Explain: library policies", 10_000, |n| Call::explain(Workload::new().policies(n), pod())),
    ("Explain: webhooks", 10_000, |n| Call::explain(webhooks(n), pod())),
    ("Evaluate: small maps in the data", 50_000, |n| {
        Call::cel("size(a)", json!({"a": many(n, |_| json!({"a": 0}))}))
    }),
    ("Evaluate: terms of CEL", 10_000, |n| Call::cel(format!("[{}]", "a+1,".repeat(n)), json!({"a": 1}))),
    ("Evaluate: items to sort", 100_000, |n| Call::jmespath("sort(@)", json!(names("k", n)))),
    ("Generate: policies", 5_000, |n| {
        Call::generate(many(n, |at| classic(at, vec![generating(at, json!({}))])), pod(), Vec::new())
    }),
    ("Generate: rules", 100, |n| generate(many(n, |at| generating(at, json!({}))), Vec::new())),
    ("Generate: variables", 20_000, |n| {
        generate(vec![generating(0, json!({"data": {"data": keys(n, "{{request.namespace}}")}}))], Vec::new())
    }),
    ("Generate: context entries", 10_000, |n| {
        let context = many(n, |at| json!({"name": format!("v{at}"), "variable": {"value": "v"}}));
        let data: Value = (0..n).map(|at| (format!("k{at}"), format!("{{{{v{at}}}}}"))).collect();
        let rule = patched(generating(0, json!({"data": {"data": data}})), json!({"context": context}));
        generate(vec![rule], Vec::new())
    }),
    ("Generate: elements of foreach", 10_000, |n| {
        let list = format!("`{}`", json!(many(n, |_| 0)));
        let each = json!({"list": list, "apiVersion": "v1", "kind": "Secret", "namespace": "shop", "name": "s{{elementIndex}}"});
        generate(vec![generating(0, json!({"data": null, "foreach": [each]}))], Vec::new())
    }),
    ("Generate: objects to clone", 10_000, |n| {
        let list = json!({"data": null, "cloneList": {"namespace": "base", "kinds": ["v1/Secret"]}});
        generate(vec![generating(0, list)], many(n, |at| object("Secret", "base", &format!("s{at}"))))
    }),
    ("Generate: existing triggers", 10_000, |n| {
        let policy = classic(
            0,
            vec![generating(
                0,
                json!({"generateExisting": true, "name": "{{request.object.metadata.name}}"}),
            )],
        );
        Call::generate(vec![policy.clone()], policy, many(n, |at| object("Pod", "shop", &format!("p{at}"))))
    }),
    ("Generate: characters that a wildcard is tried on", 250_000, |n| {
        let filter = matching(json!({"annotations": {"a": format!("*{}b", "a".repeat(1000))}}));
        let trigger = patched(pod(), json!({"metadata": {"annotations": {"a": "a".repeat(n)}}}));
        Call::generate(vec![classic(0, vec![patched(generating(0, json!({})), filter)])], trigger, Vec::new())
    }),
    ("Generate: policies, and fields of the trigger", 5_000, |n| {
        let rules = many(n, |at| generating(at, json!({"data": {"data": {"a": "{{request.object.kind}}"}}})));
        let policies = rules.into_iter().enumerate().map(|(at, rule)| classic(at, vec![rule])).collect();
        Call::generate(policies, patched(pod(), json!({"spec": keys(n, "v")})), Vec::new())
    }),
];
