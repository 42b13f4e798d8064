use policyc::grpc::pb;
use serde_json::Value;
use tonic::Code;

use crate::support::{Sidecar, run};
use crate::{outside, rule, validating, webhook};

fn on_pods(operation: &str, fields: &str) -> String {
    validating(webhook(&[rule("core", "pods", operation)], fields)).to_string()
}

#[test]
fn the_command_exits_1_on_a_problematic_webhook_and_0_on_its_fix() {
    let chart =
        format!("---\n# Source: a.yaml\nkind: ConfigMap\napiVersion: v1\n---\n{}\n", on_pods("CREATE", ""));
    let report = run(&["check", "-"], &chart);
    assert!(report.code == 1 && report.stdout.contains("PROBLEMATIC") && report.stdout.contains("<stdin>:6"));
    let data: Value = serde_json::from_str(&run(&["check", "-", "-o", "json"], &chart).stdout).unwrap();
    assert_eq!(data["verdicts"][0]["problematic"], true);
    let fix = run(&["check", "-", "--fix"], &chart);
    assert!(fix.stderr.contains("blocks-critical-request"));
    assert_eq!(run(&["check", "-", "--strict"], &fix.stdout).code, 0);
}

#[test]
fn warnings_fail_only_a_strict_check() {
    assert_eq!(run(&["check", "-"], &on_pods("DELETE", "")).code, 0);
    assert_eq!(run(&["check", "-", "--strict"], &on_pods("DELETE", "")).code, 1);
}

#[test]
fn what_was_meant_as_a_configuration_is_never_passed_over() {
    let good = on_pods("CREATE", "");
    for (text, named) in [
        (good.replace("WebhookConf", "WebHookConf"), "did you mean ValidatingWebhookConfiguration"),
        (good.replace("WebhookConfiguration", "Webhook"), "did you mean ValidatingWebhookConfiguration or"),
        (good.replace("\"kind\"", "\"Kind\""), "no kind"),
        (good.replace("\"webhooks\"", "\"webhook\""), "did you mean webhooks"),
        (good.replace("k8s.io/v1", "k8s.io/v1beta1"), "v1beta1"),
        (on_pods("CREATE", "timeoutSeconds: '5'"), "timeoutSeconds: invalid type"),
        (String::new(), "no objects"),
    ] {
        let outcome = run(&["check", "-"], &text);
        assert!(
            outcome.code == 2 && outcome.stdout.is_empty() && outcome.stderr.contains(named),
            "{outcome:?}"
        );
    }
}

#[test]
fn the_command_reads_matchers_from_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "- {version: v1, resource: pods, namespaceLabels: {kubernetes.io/metadata.name: cni}}",
    )
    .unwrap();
    let safe = on_pods("CREATE", &outside("kube-system, hooks"));
    assert_eq!(run(&["check", "-"], &safe).code, 0);
    let outcome = run(&["check", "-", "--matchers", file.path().to_str().unwrap()], &safe);
    assert!(outcome.code == 1 && outcome.stdout.contains("NotIn [cni]"), "{outcome:?}");
}

#[tokio::test]
async fn the_call_answers_in_input_order_and_refuses_bad_requests() {
    let sidecar = Sidecar::start(&[]).await;
    let manifests = vec![on_pods("CREATE", "failurePolicy: Ignore"), on_pods("CREATE", "")];
    let request = pb::CheckRequest { manifests, remediate: true, ..Default::default() };
    let answer = sidecar.client().check(request).await.unwrap().into_inner();
    let verdicts: Vec<_> = answer.verdicts.iter().map(|it| (it.problematic, it.matched.join(" "))).collect();
    assert_eq!(verdicts, [(false, "/v1/pods".into()), (true, "/v1/pods".into())]);
    assert_eq!(answer.remediated.len(), 1);

    let blank = pb::CheckRequest::default;
    let flood = vec![validating(webhook(&[rule("*", "*/*", "*")], "")).to_string(); 3000];
    for (request, code) in [
        (pb::CheckRequest { manifests: flood.clone(), ..blank() }, Code::ResourceExhausted),
        (
            pb::CheckRequest { manifests: flood, profile: pb::Profile::Gardener.into(), ..blank() },
            Code::ResourceExhausted,
        ),
        (pb::CheckRequest { manifests: vec!["a: [".into()], ..blank() }, Code::InvalidArgument),
        (pb::CheckRequest { matchers: vec![pb::Matcher::default()], ..blank() }, Code::InvalidArgument),
        (
            pb::CheckRequest { matchers: vec![pb::Matcher::default(); 1001], ..blank() },
            Code::ResourceExhausted,
        ),
        (pb::CheckRequest { profile: 9, ..blank() }, Code::InvalidArgument),
        (pb::CheckRequest { include_cluster: true, ..blank() }, Code::FailedPrecondition),
    ] {
        assert_eq!(sidecar.client().check(request).await.unwrap_err().code(), code);
    }
}
