//! Holds the matcher and the routes to what the kyverno CLI acts on.

mod random;
mod routed;
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use policyc::admission::selector;
use policyc::catalog::Catalog;
use policyc::policy::matching::{Candidate, Matcher, Verdict};
use policyc::policy::{Body, Policy};
use random::{NAMESPACES, Random};
use routed::{Change, Routed, change, yaml};
use serde_json::{Value, json};
use support::Outcome;

const KINDS: [&str; 6] = [
    "v1/Pod",
    "v1/Secret",
    "v1/ConfigMap",
    "apps/v1/Deployment",
    "batch/v1/CronJob",
    "rbac.authorization.k8s.io/v1/ClusterRole",
];

/// One of each kind and name in each namespace, and the namespaces themselves.
fn changes(random: &mut Random, operation: &str) -> Vec<Change> {
    let mut changes = vec![change(&format!("{operation} {} one", KINDS[5])).labelled(&random.labels())];
    for namespace in NAMESPACES {
        let labels = random.labels();
        changes.push(change(&format!("{operation} v1/Namespace {namespace}")).labelled(&labels));
        for (kind, name) in KINDS[..5].iter().flat_map(|kind| [(kind, "one"), (kind, "two")]) {
            changes.push(
                change(&format!("{operation} {kind} {namespace}/{name}"))
                    .labelled(&random.labels())
                    .in_namespace_with(&labels),
            );
        }
    }
    changes
}

fn identity(kind: &Value, metadata: &Value) -> String {
    // The CLI puts cluster-scoped objects in `default`.
    format!("{kind} {} {}", metadata["namespace"].as_str().unwrap_or("default"), metadata["name"])
}

type Failure = (String, String, String);

/// Each policy, rule and object for which Kyverno reports a failure, and the policies that it refuses.
fn failures(policies: &[Value], changes: &[Change], operation: &str) -> (BTreeSet<Failure>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, objects: Vec<Value>| {
        let path = folder.path().join(name);
        std::fs::write(&path, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>())
            .unwrap();
        path
    };
    let objects: Vec<_> = changes.iter().map(|it| it.event.object.clone()).collect();
    let labels = |namespace: &Value| {
        let mut labels = namespace["metadata"]["labels"].clone();
        labels["kubernetes.io/metadata.name"] = namespace["metadata"]["name"].clone();
        json!({"name": namespace["metadata"]["name"], "labels": labels})
    };
    let mut values = yaml("{apiVersion: cli.kyverno.io/v1alpha1, kind: Values, metadata: {name: values}}");
    values["globalValues"] = json!({"request.operation": operation});
    values["namespaceSelector"] = objects.iter().filter(|it| it["kind"] == "Namespace").map(labels).collect();
    let mut command = Command::new("kyverno");
    command
        .env("KUBECONFIG", folder.path().join("no-cluster"))
        .arg("apply")
        .arg(write("policies.yaml", policies.to_vec()));
    command
        .arg("--resource")
        .arg(write("objects.yaml", objects))
        .arg("--values-file")
        .arg(write("values.yaml", vec![values]));
    let Outcome { stdout, stderr, .. } =
        Outcome::of(command.args(["--policy-report", "--output-format", "json"]), b"");
    let reports: Vec<Value> = stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert!(!reports.is_empty(), "{stdout:.2000}{stderr:.2000}");
    let failure = |result: &Value| {
        let (policy, object) = (result["policy"].as_str().unwrap(), &result["resources"][0]);
        let rule = result["rule"].as_str().unwrap_or_default();
        (policy.rsplit('/').next().unwrap().to_owned(), rule.to_owned(), identity(&object["kind"], object))
    };
    let refused = stdout.lines().filter_map(|line| Some(line.split_once(". ")?.1.to_owned()));
    let failures = reports
        .iter()
        .flat_map(|it| it["results"].as_array().unwrap())
        .filter(|it| it["result"] == "fail")
        .map(failure);
    (failures.collect(), refused.collect())
}

/// In a cluster, Kyverno's own webhook spares a CEL policy these requests. The CLI has no webhook: it
/// applies a namespaced policy everywhere, and lets the empty old object of a CREATE pass a selector.
fn is_kept_from_the_engine(policy: &Policy, change: &Change) -> bool {
    let Body::Cel(cel) = &policy.body else { return false };
    let metadata = &change.event.object["metadata"];
    let passes_only_empty =
        |wanted| selector::matches(wanted, &Value::Null) && !selector::matches(wanted, &metadata["labels"]);
    policy.namespace().is_some_and(|own| metadata["namespace"] != own)
        || cel.object_selector.as_ref().is_some_and(passes_only_empty)
}

#[test]
#[ignore = "needs the kyverno CLI: run scripts/test-cluster"]
fn what_kyverno_acts_on_is_matched_and_routed() {
    let (catalog, mut pairs, mut acted) = (Catalog::embedded(), 0, 0);
    for (seed, operation) in [(1, "CREATE"), (2, "UPDATE"), (3, "DELETE")] {
        let mut random = Random::new(seed);
        // The CLI shows a CEL policy every object as created, whatever the operation.
        let draw = |index| {
            if operation == "CREATE" && index % 2 == 0 {
                random.cel(&format!("p{index}"))
            } else {
                random.classic(&format!("p{index}"), false)
            }
        };
        let policies: Vec<_> = (0..80).map(draw).collect();
        let changes = changes(&mut random, operation);
        let (failures, refused) = failures(&policies, &changes, operation);
        let by_identity: BTreeMap<_, _> = changes
            .iter()
            .map(|it| (identity(&it.event.object["kind"], &it.event.object["metadata"]), it))
            .collect();
        for text in policies.iter().filter(|it| !refused.iter().any(|name| it["metadata"]["name"] == *name)) {
            let (policy, routed) =
                (Policy::read(&text.to_string()).unwrap(), Routed::new(std::slice::from_ref(text)));
            let own: Vec<_> = failures.iter().filter(|(name, ..)| *name == policy.reference.name).collect();
            for (identity, change) in &by_identity {
                if is_kept_from_the_engine(&policy, change) {
                    continue;
                }
                let rules: Vec<_> = own
                    .iter()
                    .filter(|(.., object)| object == identity)
                    .map(|(_, rule, _)| rule.as_str())
                    .collect();
                (pairs, acted) = (pairs + 1, acted + usize::from(!rules.is_empty()));
                assert!(rules.is_empty() || !routed.paths(change).is_empty(), "{text} lost {change:?}");
                let Body::Classic(classic) = &policy.body else { continue };
                let (request, labels) = (change.request(&catalog), json!(change.namespace_labels));
                let candidate = Candidate::of(&request, &catalog, Some(&labels));
                let matches = policy.namespace().is_none_or(|own| own == candidate.namespace)
                    && Matcher::new(&classic.rules[0].matches, &classic.rules[0].excludes)
                        .verdict(&candidate)
                        == Verdict::Yes;
                assert!(matches == rules.contains(&"r"), "{text} and {change:?}: policyc says {matches}");
            }
        }
    }
    println!("{pairs} pairs, of which Kyverno acted on {acted}");
    assert!(acted > 300, "Kyverno acted on only {acted} of {pairs} pairs");
}
