//! Kinds and resources, looked up in the embedded table and in discovery documents.

use policyc::catalog::discovery::{Listing, Root};
use policyc::catalog::{Catalog, GroupVersion, KindSelector, Resource, Source};
use serde_json::{Value, json};

fn names(resources: Vec<&Resource>) -> Vec<String> {
    resources.iter().map(|it| format!("{} {}", it.api_version(), it.name())).collect()
}

fn kinds(catalog: &Catalog, selector: &str) -> Vec<String> {
    names(catalog.kind_resolution(selector).resources)
}

fn crd(group: &str, kind: &str, plural: &str, scope: &str, versions: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
    })
}

fn cluster(listings: Vec<Listing>, previous: Option<&Catalog>) -> Catalog {
    Catalog::from_listings(Source::Cluster, "v1.34.0".into(), listings, previous)
}

fn aggregated(group: &str, version: Value) -> Vec<Listing> {
    let items = json!([{"metadata": {"name": group}, "versions": [version]}]);
    let document = json!({"kind": "APIGroupDiscoveryList", "items": items});
    match Root::read(document.to_string().as_bytes()).unwrap() {
        Root::Aggregated(listings) => listings,
        Root::Legacy(_) => panic!("read as the older form"),
    }
}

#[test]
fn each_form_of_the_kind_syntax_resolves() {
    let catalog = Catalog::embedded();
    for (selector, expected) in [
        ("Secret", &["v1 secrets"][..]),
        ("v1/StatefulSet", &["apps/v1 statefulsets"]),
        ("*/Lease", &["coordination.k8s.io/v1 leases"]),
        ("batch/*/Job", &["batch/v1 jobs"]),
        ("Event", &["v1 events", "events.k8s.io/v1 events"]),
        ("/v1/Event", &["v1 events"]),
        ("Node.status", &["v1 nodes/status"]),
        ("v1/Service/proxy", &["v1 services/proxy"]),
        ("apps/v1/ReplicaSet/scale", &["apps/v1 replicasets/scale"]),
        ("Service/*", &["v1 services/proxy", "v1 services/status"]),
        ("*/token", &["v1 serviceaccounts/token"]),
        ("policy/*/*", &["policy/v1 poddisruptionbudgets"]),
        ("policy/*/*/*", &["policy/v1 poddisruptionbudgets", "policy/v1 poddisruptionbudgets/status"]),
        ("Cron???", &["batch/v1 cronjobs"]),
        ("kyverno.io/v1/ClusterPolicy", &["kyverno.io/v1 clusterpolicies"]),
        ("Binding", &["v1 bindings", "v1 pods/binding"]),
        ("v1/PodExecOptions", &["v1 pods/exec"]),
        ("apps/v1/PodExecOptions", &[]),
        ("*Options", &[]),
        ("secret", &[]),
    ] {
        assert_eq!(kinds(&catalog, selector), expected, "{selector}");
    }
}

#[test]
fn versions_have_any_length_and_a_group_may_begin_like_one() {
    for (text, parts) in [
        ("v12beta345/Thing", ["*", "v12beta345", "Thing", ""]),
        ("v2.example.com/v1/Thing.status", ["v2.example.com", "v1", "Thing", "status"]),
        ("v1beta/Thing", ["*", "*", "v1beta", "Thing"]),
    ] {
        let KindSelector { group, version, kind, subresource } = KindSelector::parse(text).unwrap();
        assert_eq!([group, version, kind, subresource], parts);
    }
    for text in ["", "v1/", "a/b/c/d/e", &"A".repeat(513)] {
        assert!(KindSelector::parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_request_matches_by_its_parent_kind() {
    let matches =
        |text, kind, subresource| KindSelector::parse(text).unwrap().matches("", "v1", kind, subresource);
    assert!(matches("Pod/exec", "Pod", "exec") && matches("PodExecOptions", "Pod", "exec"));
    assert!(
        !matches("Pod", "Pod", "exec") && !matches("*", "Pod", "exec") && !matches("Pod/exec", "Pod", "")
    );
}

#[test]
fn a_subresource_keeps_every_version_of_its_parent() {
    let catalog = Catalog::embedded();
    let found = catalog.kind_resolution("HorizontalPodAutoscaler/status").resources;
    let versions: Vec<_> = found.iter().map(|it| (it.version.as_str(), it.preferred)).collect();
    assert_eq!(versions, [("v2", true), ("v1", false)]);
}

#[test]
fn a_subresource_has_a_kind_of_its_own() {
    let catalog = Catalog::embedded();
    let scale = catalog.by_resource("apps", "v1", "deployments", "scale").unwrap();
    assert_eq!([&scale.kind_group, &scale.kind, &scale.parent_kind], ["autoscaling", "Scale", "Deployment"]);
    assert_eq!(catalog.by_kind("apps/v1", "Deployment").unwrap().name(), "deployments");
    assert_eq!(catalog.by_kind("autoscaling/v1", "Scale"), None);
}

#[test]
fn equivalents_share_their_storage() {
    let catalog = Catalog::embedded();
    let of = |api_version, kind| names(catalog.equivalents(catalog.by_kind(api_version, kind).unwrap()));
    assert_eq!(of("v1", "Event"), ["events.k8s.io/v1 events"]);
    assert_eq!(of("autoscaling/v2", "HorizontalPodAutoscaler"), ["autoscaling/v1 horizontalpodautoscalers"]);
    assert!(of("kyverno.io/v2", "PolicyException").iter().all(|name| name.starts_with("kyverno.io/")));
}

#[test]
fn kubectls_spellings_lead_back_to_a_kind() {
    let catalog = Catalog::embedded();
    for (text, first, count) in [
        ("deployments.v1.apps", "apps/v1/Deployment", 1),
        ("deploy", "apps/v1/Deployment", 1),
        ("Deployment.apps", "apps/v1/Deployment", 1),
        ("pods/exec", "v1/Pod/exec", 1),
        ("sts/scale", "apps/v1/StatefulSet/scale", 1),
        ("events", "v1/Event", 2),
        ("events.v1.", "v1/Event", 1),
        ("events.events.k8s.io", "events.k8s.io/v1/Event", 1),
        ("storageclass.storage", "storage.k8s.io/v1/StorageClass", 1),
        ("hpa", "autoscaling/v2/HorizontalPodAutoscaler", 2),
        ("hpa.v1.autoscaling", "autoscaling/v1/HorizontalPodAutoscaler", 1),
    ] {
        let found = catalog.resolve_resource(text);
        assert_eq!((found[0].selector().as_str(), found.len()), (first, count), "{text}");
    }
    assert!(names(catalog.resolve_resource("all")).contains(&"apps/v1 daemonsets".to_owned()));
}

#[test]
fn a_miss_says_why_and_suggests_the_nearest_name() {
    let catalog = Catalog::embedded();
    for (text, hint) in [
        ("Deploymnet", "did you mean Deployment?"),
        ("apps/v1/Deploymnet", "did you mean Deployment?"),
        ("configmaps", "did you mean ConfigMap?"),
        ("Pod ", "did you mean Pod?"),
        ("apps/Deployment", "did you mean apps/v1/Deployment?"),
        ("Deployment.apps", "did you mean apps/v1/Deployment?"),
        ("*/v1/Pod", "did you mean v1/Pod?"),
        ("extensions/v1beta1/Ingress", "served as networking.k8s.io/v1/Ingress"),
        ("Pod/Exec", "did you mean the subresource exec?"),
        ("Secret/status", "Secret has no subresources"),
        ("Eviction", "v1/Pod/eviction"),
        ("Gizmo", "pass its CustomResourceDefinition"),
        ("a/b/c/d/e", "too many parts"),
    ] {
        let message = catalog.explain_miss(text);
        assert!(message.contains(hint), "{text}: {message}");
    }
    for (text, hint) in [
        ("deploymnets", "did you mean deployments?"),
        ("jobs.apps", "served as jobs.v1.batch"),
        ("pods/exce", "did you mean the subresource exec?"),
    ] {
        let message = catalog.explain_resource_miss(text);
        assert!(message.contains(hint), "{text}: {message}");
    }
}

#[test]
fn namesakes_keep_their_own_scope_and_subresources() {
    let with_status = json!([{"name": "v1", "served": true, "subresources": {"status": {}}}]);
    let crds = [
        crd("b.example.com", "Index", "indices", "Namespaced", with_status),
        crd("a.example.com", "Index", "indices", "Cluster", json!([{"name": "v1", "served": true}])),
    ];
    let catalog = Catalog::embedded().with_crds(&crds).unwrap();
    let found = catalog.kind_resolution("Index").resources;
    let scopes: Vec<_> = found.iter().map(|it| (it.group.as_str(), it.namespaced)).collect();
    assert_eq!(scopes, [("a.example.com", false), ("b.example.com", true)]);
    assert_eq!(kinds(&catalog, "Index/status"), ["b.example.com/v1 indices/status"]);

    let reversed = Catalog::embedded().with_crds(&[crds[1].clone(), crds[0].clone()]).unwrap();
    assert_eq!(reversed.fingerprint(), catalog.fingerprint());
    assert_ne!(Catalog::embedded().fingerprint(), catalog.fingerprint());
}

#[test]
fn a_crds_served_versions_come_in_the_servers_order() {
    let served =
        ["foo", "v1alpha1", "v1", "v10", "v2beta1"].map(|name| json!({"name": name, "served": true}));
    let versions = [&served[..], &[json!({"name": "v11", "served": false})]].concat();
    let crds = [crd("example.com", "Loom", "looms", "Cluster", versions.into())];
    let catalog = Catalog::embedded().with_crds(&crds).unwrap();
    let found = catalog.kind_resolution("Loom").resources;
    assert_eq!(
        found.iter().map(|it| &it.version).collect::<Vec<_>>(),
        ["v10", "v1", "v2beta1", "v1alpha1", "foo"]
    );
    assert_eq!(found.iter().position(|it| !it.preferred), Some(1));
}

#[test]
fn a_wrong_crd_names_its_field() {
    let served = || json!([{"name": "v1", "served": true}]);
    for (crd, field) in [
        (crd("example.com", "Loom", "*", "Cluster", served()), "spec.names.plural"),
        (crd("apps", "Loom", "looms", "Cluster", served()), "spec.group"),
        (crd("example.com", "Loom", "looms", "cluster", served()), "spec.scope"),
        (crd("example.com", "Loom", "looms", "Cluster", json!([{}])), "spec.versions[0].name"),
        (crd("example.com", "Loom", "looms", "Cluster", json!(vec![&served()[0]; 1001])), "spec.versions"),
        (crd("example.com", &"L".repeat(2049), "looms", "Cluster", served()), "spec.names"),
        (json!({"kind": "Pod"}), "kind"),
    ] {
        assert_eq!(Catalog::embedded().with_crds(&[crd]).unwrap_err().field, field);
    }
}

#[test]
fn a_group_that_fails_or_empties_keeps_its_last_known_resources() {
    let gauge = json!({"resource": "gauges", "responseKind": {"kind": "Gauge"}, "scope": "Cluster"});
    let healthy = cluster(aggregated("meters.io", json!({"version": "v1", "resources": [gauge]})), None);
    for version in
        [json!({"version": "v1", "freshness": "Stale"}), json!({"version": "v1", "resources": null})]
    {
        let failing = cluster(aggregated("meters.io", version), Some(&healthy));
        assert_eq!(failing.stale_group_versions(), ["meters.io/v1"]);
        let resolution = failing.kind_resolution("Gauge");
        assert_eq!(resolution.diagnostics[0].code, "stale-discovery");
        assert_eq!(names(resolution.resources), ["meters.io/v1 gauges"]);
    }
    assert!(cluster(Vec::new(), Some(&healthy)).resources().is_empty());
}

#[test]
fn a_group_that_was_never_seen_could_hold_any_kind() {
    let catalog = cluster(vec![Listing::unavailable(GroupVersion::parse("meters.io/v1"))], None);
    let unseen = |text| catalog.unseen_groups(&KindSelector::parse(text).unwrap()).len();
    assert_eq!(["Gauge", "meters.io/*/Gauge", "v2/Gauge", "other.io/v1/Gauge"].map(unseen), [1, 1, 0, 0]);
    assert!(catalog.explain_miss("Gauge").contains("it may be in meters.io/v1"));
}

#[test]
fn a_subresource_may_be_served_without_its_parent() {
    let start = json!({"subresource": "start", "responseKind": {"kind": "StartOptions"}});
    let parent = json!({"resource": "machines", "responseKind": {}, "verbs": null, "subresources": [start]});
    let catalog = cluster(aggregated("ops.io", json!({"version": "v1", "resources": [parent]})), None);
    assert_eq!(kinds(&catalog, "*/*"), ["ops.io/v1 machines/start"]);
}
