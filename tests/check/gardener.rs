use policyc::check::{Matcher, Options, Profile, Report};
use serde_json::{Value, json};

use crate::{check_with, outside, rule, validating, values, webhook};

fn gardener(configuration: Value) -> Report {
    check_with(
        &Options { profile: Profile::Gardener, remediate: true, ..Options::default() },
        &[configuration],
    )
}

#[test]
fn the_table_has_gardeners_resources_and_the_old_priority_classes() {
    let matched = gardener(validating(webhook(&[rule("*", "*/*", "*")], ""))).verdicts.remove(0).matched;
    assert_eq!(matched.len(), 75);
    assert!(matched.contains(&"scheduling.k8s.io/v1alpha1/priorityclasses".into()));
}

#[test]
fn the_verdict_reads_the_webhook_as_given() {
    let (pods, leases) = (rule("core", "pods", "CREATE"), rule("coordination.k8s.io", "leases", "UPDATE"));
    for (rule, fields, problematic) in [
        (&pods, "", true),
        (&pods, "failurePolicy: Ignore", true),
        (&pods, "failurePolicy: Ignore, timeoutSeconds: 15", false),
        (&pods, "failurePolicy: Ignore, timeoutSeconds: 16", true),
        (&pods, "matchConditions: [{name: never, expression: 'false'}]", true),
        (&pods, "objectSelector: {matchLabels: {k8s-app: kube-dns}}", false),
        (&pods, &outside("kube-system"), false),
        (&leases, "failurePolicy: Ignore, timeoutSeconds: 4", true),
        (&leases, "failurePolicy: Ignore, timeoutSeconds: 3", false),
        (&rule("example.com", "widgets", "CREATE"), "objectSelector: {matchLabels: {a: 'b*'}}", true),
    ] {
        let verdict = gardener(validating(webhook(std::slice::from_ref(rule), fields))).verdicts.remove(0);
        assert_eq!(verdict.problematic, problematic, "{rule} {fields}");
    }
}

#[test]
fn pod_deletion_is_a_warning_beside_the_verdict() {
    let verdict = gardener(validating(webhook(&[rule("core", "pods", "DELETE")], ""))).verdicts.remove(0);
    assert_eq!((verdict.problematic, verdict.diagnostics[0].code), (false, "blocks-pod-deletion"));
}

#[test]
fn a_lease_webhook_is_mended_in_one_pass() {
    let leases = webhook(&[rule("coordination.k8s.io", "leases", "*")], "timeoutSeconds: 30");
    let mended = values(&gardener(validating(leases)).remediated).remove(0);
    let webhook = &mended["webhooks"][0];
    assert_eq!((&webhook["timeoutSeconds"], &webhook["failurePolicy"]), (&json!(3), &json!("Ignore")));
    let again = gardener(mended);
    assert!(!again.verdicts[0].problematic && again.remediated.is_empty());
}

#[test]
fn gardeners_labels_turn_off_the_check_or_the_remedy() {
    for (label, value, problematic, remedies) in [
        ("resources.gardener.cloud/managed-by", "gardener", false, 0),
        ("app", "gardener-resource-manager", false, 1),
        ("remediation.webhook.shoot.gardener.cloud/exclude", "true", true, 0),
    ] {
        let mut configuration = validating(webhook(&[rule("core", "nodes", "*")], ""));
        configuration["metadata"]["labels"] = json!({label: value});
        let report = gardener(configuration);
        assert_eq!(
            (report.verdicts[0].problematic, report.remediated.len()),
            (problematic, remedies),
            "{label}"
        );
    }
}

#[test]
fn unset_labels_mean_any_and_empty_labels_mean_none() {
    let opt_in =
        validating(webhook(&[rule("example.com", "widgets", "*")], "objectSelector: {matchLabels: {a: b}}"));
    for profile in [Profile::Gardener, Profile::Kubernetes] {
        for (object_labels, problematic) in [(None, true), (Some([].into()), false)] {
            let (group, version, resource) = ("example.com".into(), "v1".into(), "widgets".into());
            let matchers = vec![Matcher { group, version, resource, object_labels, ..Matcher::default() }];
            let report =
                check_with(&Options { profile, matchers, remediate: false }, std::slice::from_ref(&opt_in));
            assert_eq!(report.verdicts[0].problematic, problematic, "{profile:?}");
        }
    }
}
