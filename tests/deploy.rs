//! deploy/ on a real API server. No kubelet runs, so a Pod is admitted but never started.

mod support;

use std::fs;
use std::process::Command;

use policyc::grpc::pb::reconcile_request::Writes;
use policyc::grpc::pb::{self, generate_request};
use policyc::manifest;
use serde_json::{Value, json};
use support::{Api, ApiServer, Outcome, Process, Sidecar, Webhook, checkout, eventually, policyc, until};
use tonic::Streaming;

fn kustomize(folder: &str) -> Vec<Value> {
    let built = Outcome::of(Command::new("kubectl").arg("kustomize").arg(checkout().join(folder)), b"");
    manifest::values(&built.success()).unwrap()
}

/// Refuses unknown fields, which an ordinary create would drop.
async fn create_strictly(api: &Api, object: &Value) -> (u16, Value) {
    api.request("POST", &format!("{}?fieldValidation=Strict", api.collection_of(object).await), object).await
}

/// Creates everything, and the Pod that the Deployment's controller would. Returns that Pod's spec.
async fn install(api: &Api, objects: &[Value]) -> Value {
    let template = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"];
    let metadata = json!({"namespace": "policyc", "generateName": "pod-"});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    for object in objects.iter().chain([&pod]) {
        if api.get(&format!("{}/{}", api.collection_of(object).await, name_of(object))).await.is_none() {
            let (status, answer) = create_strictly(api, object).await;
            assert_eq!(status, 201, "{answer}");
        }
    }

    pod["spec"]["containers"][0]["securityContext"] = json!({});
    let (status, answer) = create_strictly(api, &pod).await;
    assert!(status == 403 && answer.to_string().contains("PodSecurity"), "it is not enforced: {answer}");
    template["spec"].clone()
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or("unnamed")
}

fn environment_of(container: &Value) -> Vec<(&str, &str)> {
    let variables = container["env"].as_array().unwrap().iter();
    variables
        .map(|variable| (variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap()))
        .collect()
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn the_manifests_pass_restricted_pod_security_and_their_settings_work() {
    let api = ApiServer::start().await;
    let shared = install(&api, &kustomize("deploy/shared")).await;
    let help = support::run(&["serve", "--help"], "").success();
    for (name, _) in environment_of(&shared["containers"][0]) {
        assert!(help.contains(&format!("{name}=")), "{name} is no setting");
    }

    let pod = install(&api, &kustomize("examples/controller/deploy")).await;
    let sidecar = &pod["initContainers"][0];
    assert_eq!(sidecar["restartPolicy"], "Always");
    let mounts = pod["containers"][0]["volumeMounts"].as_array().unwrap();
    assert!(mounts.len() == 2 && mounts.contains(&sidecar["volumeMounts"][0]), "{mounts:?}");

    // The container's own environment and probes, with a folder in place of its volume.
    let volume = sidecar["volumeMounts"][0]["mountPath"].as_str().unwrap();
    let folder = api.folder().to_str().unwrap();
    let in_container = || {
        let mut command = policyc();
        command
            .envs(environment_of(sidecar).iter().map(|(name, value)| (name, value.replace(volume, folder))));
        command
    };
    let _server = Process::spawn(in_container().arg("serve"), &api.folder().join("sidecar.log"));
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let command: Vec<String> = serde_json::from_value(sidecar[probe]["exec"]["command"].clone()).unwrap();
        until(probe, async || Outcome::of(in_container().args(&command[1..]), b"").code == 0).await;
    }
    let mut client = support::Client::connect(format!("unix://{folder}/policyc.sock")).await.unwrap();
    assert!(client.describe(pb::DescribeRequest {}).await.unwrap().get_ref().writes_allowed);
}

/// A sidecar under a ServiceAccount that has only these ClusterRoles.
struct Limited {
    sidecar: Sidecar,
    user: String,
}

impl Limited {
    async fn start(api: &ApiServer, account: &str, roles: &[&str]) -> Self {
        for role in roles {
            let kind = if role.ends_with("-requests") { "RoleBinding" } else { "ClusterRoleBinding" };
            api.create(&json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": format!("{account}-{role}")},
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
            }))
            .await;
        }
        let kubeconfig = api.kubeconfig_of_service_account("default", account).await;
        let sidecar = Sidecar::start(&["--kubeconfig", &kubeconfig, "--allow-writes"]).await;
        Self { sidecar, user: format!("system:serviceaccount:default:{account}") }
    }

    async fn reconcile(
        &self,
        webhook: &Webhook,
        writes: Writes,
        generate: bool,
    ) -> Streaming<pb::ReconcileResponse> {
        let endpoint = Some(pb::compile_options::Endpoint::Url(webhook.url.clone()));
        let options =
            pb::CompileOptions { endpoint, ca_bundle: webhook.ca_bundle.clone(), ..Default::default() };
        let request =
            pb::ReconcileRequest { options: Some(options), writes: writes.into(), generate, adopt: false };
        let mut responses = self.sidecar.client().reconcile(request).await.unwrap().into_inner();
        assert_eq!(responses.message().await.unwrap().unwrap().policies.len(), 1);
        responses
    }

    /// What it was refused, as "verb resource".
    fn refusals(&self, api: &ApiServer) -> Vec<String> {
        let refused = api.calls_of(&self.user).into_iter().filter(|call| call.code == Some(403));
        refused.map(|call| format!("{} {}", call.verb, call.resource)).collect()
    }
}

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/policyc-resource-validating-webhook-cfg";
const NONE: [&str; 0] = [];

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn each_role_is_enough_for_its_job_and_not_for_the_next() {
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&[]).await;
    for role in
        kustomize("examples/controller/deploy").iter().filter(|object| object["kind"] == "ClusterRole")
    {
        api.create(role).await;
    }
    let policy = &api
        .put_all(&fs::read_to_string(checkout().join("examples/controller/policy.yaml")).unwrap())
        .await[0];
    let webhook = Webhook::start().await;

    let reader = Limited::start(&api, "reader", &["policyc-read"]).await;
    drop(reader.reconcile(&webhook, Writes::None, false).await);
    let check = pb::CheckRequest { include_cluster: true, ..Default::default() };
    reader.sidecar.client().check(check).await.unwrap();
    assert_eq!(reader.refusals(&api), NONE);
    drop(reader.reconcile(&webhook, Writes::All, false).await);
    until("a refused write", async || !reader.refusals(&api).is_empty()).await;
    assert_eq!(api.get(CONFIGURATION).await, None);
    drop(reader);

    let writer = Limited::start(&api, "writer", &["policyc-read", "policyc-reconcile"]).await;
    let held = writer.reconcile(&webhook, Writes::All, false).await;
    let policy_path = api.path_of(policy).await;
    until("Ready", async || {
        api.get(&policy_path).await.unwrap()["status"]["conditions"][0]["status"] == "True"
    })
    .await;
    api.patch(CONFIGURATION, &json!({"webhooks": null})).await;
    until("the repair", async || api.get(CONFIGURATION).await.unwrap()["webhooks"].is_array()).await;
    assert_eq!(writer.refusals(&api), NONE);
    drop((held, writer));

    let roles = ["policyc-read", "policyc-generate", "policyc-generate-requests", "policyc-generated-kinds"];
    let generator = Limited::start(&api, "generator", &roles).await;
    let _held = generator.reconcile(&webhook, Writes::None, true).await;
    let event = pb::Event { object: api.create_namespace("team-a").await.to_string(), ..Default::default() };
    let (cause, mode) = (Some(generate_request::Cause::Event(event)), generate_request::Mode::Enqueue.into());
    generator
        .sidecar
        .client()
        .generate(pb::GenerateRequest { cause, mode, ..Default::default() })
        .await
        .unwrap();
    let generated = "/apis/networking.k8s.io/v1/namespaces/team-a/networkpolicies/deny-ingress";
    eventually("the generated object", async || api.get(generated).await).await;
    until("the queue to empty", async || api.list("/apis/kyverno.io/v2/updaterequests").await.is_empty())
        .await;
    // The repair pass tries every kind, to find those that it may list.
    let refused: Vec<_> =
        generator.refusals(&api).into_iter().filter(|call| !call.starts_with("list ")).collect();
    assert_eq!(refused, NONE);
}
