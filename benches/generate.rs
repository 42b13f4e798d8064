//! CPU time per trigger of `policyc generate` and of the Generate call, beside `kyverno apply`.
//!
//! Both commands read the same files and print YAML, and their objects are compared. Start-up is taken
//! out by subtracting a run on one trigger. Needs `kyverno` on PATH, and Linux for the CPU times.

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use policyc::generate::label;
use policyc::grpc::pb;
use policyc::manifest;
use serde_json::{Value, json};
use support::{Outcome, Sidecar};
use tempfile::TempDir;

const TRIGGERS: u32 = 2000;
const ROUNDS: usize = 3;
/// The kernel counts CPU time in hundredths of a second, so a quick run is repeated.
const TICK: Duration = Duration::from_millis(10);
const OWN_REPEATS: u32 = 10;

const DATA: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: team-settings}
spec:
  rules:
    - name: settings
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {team: '*'}}}}]}
      exclude: {any: [{resources: {names: [kube-*]}}]}
      preconditions: {all: [{key: '{{request.object.metadata.labels.tier}}', operator: AnyIn, value: [gold, iron]}]}
      generate:
        apiVersion: v1
        kind: ConfigMap
        name: settings
        namespace: '{{request.object.metadata.name}}'
        synchronize: true
        data:
          data:
            team: '{{to_upper(request.object.metadata.labels.team)}}'
            url: 'https://{{request.object.metadata.name}}.example.com'
";

/// `kyverno apply` can clone nothing but the trigger itself.
const CLONE: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: mirror-secrets}
spec:
  rules:
    - name: mirror
      match: {any: [{resources: {kinds: [Secret], namespaces: [hub]}}]}
      generate:
        apiVersion: v1
        kind: Secret
        name: '{{request.object.metadata.name}}'
        namespace: mirror
        synchronize: true
        clone: {namespace: hub, name: '{{request.object.metadata.name}}'}
";

const GENERATING: &str = "
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: team-settings}
spec:
  evaluation: {synchronize: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [namespaces], operations: [CREATE]}]
  matchConditions: [{name: tier, expression: \"object.metadata.labels.tier in ['gold', 'iron']\"}]
  variables: [{name: name, expression: object.metadata.name}]
  generate:
    - expression: >
        generator.Apply(variables.name, [{
          'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'settings'}),
          'data': dyn({
            'team': string(object.metadata.labels.team).upperAscii(),
            'url': 'https://' + string(variables.name) + '.example.com'})}])
";

fn trigger(kind: &str, number: u32) -> Value {
    let labels = json!({"team": format!("team-{}", number % 50), "tier": "gold"});
    let uid = format!("00000000-0000-4000-8000-{number:012}");
    let metadata = json!({"name": format!("tenant-{number}"), "uid": uid, "labels": labels});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    if kind == "Secret" {
        object["metadata"]["namespace"] = "hub".into();
        object["data"] = json!({"token": "dG9rZW4u".repeat(32)});
    }
    object
}

/// User and system time from `/proc/PID/stat`: the process's own, or that of the children it has reaped.
fn cpu_time(process: &str, of_children: bool) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    TICK * fields
        .skip(if of_children { 13 } else { 11 })
        .take(2)
        .map(|ticks| ticks.parse::<u32>().unwrap())
        .sum()
}

/// The CPU time that each trigger adds, and what the command prints for all of them.
fn per_trigger(repeats: u32, command: impl Fn(&str) -> Command) -> (Duration, String) {
    let [(one, _), (all, printed)] = ["one.yaml", "all.yaml"].map(|file| {
        let before = cpu_time("self", true);
        let printed = (0..repeats).fold(String::new(), |_, _| Outcome::of(&mut command(file), b"").success());
        ((cpu_time("self", true) - before) / repeats, printed)
    });
    (all.saturating_sub(one) / TRIGGERS, printed)
}

/// The objects in either program's output, without the labels that say who generated them.
fn objects(printed: &str) -> BTreeSet<String> {
    let documents =
        printed.split("\n---\n").filter_map(|part| part.find("apiVersion:").map(|start| &part[start..]));
    let content = documents.map(|document| {
        let mut object = manifest::value(document).unwrap();
        let labels = object["metadata"]["labels"].take();
        let labels = labels.as_object().into_iter().flatten();
        let own: Vec<_> =
            labels.filter(|(key, _)| !key.starts_with(label::PREFIX) && *key != label::MANAGED_BY).collect();
        json!([object, own]).to_string()
    });
    content.collect()
}

/// The server's CPU time for a call, and the median time that a call takes.
async fn calls(sidecar: &Sidecar, policy: &str, kind: &str) -> (Duration, Duration) {
    let (mut client, server) = (sidecar.client(), sidecar.id().to_string());
    let policy = manifest::value(policy).unwrap().to_string();
    let (before, mut times) = (cpu_time(&server, false), Vec::new());
    for number in 0..TRIGGERS * 3 {
        let event = pb::Event { object: trigger(kind, number).to_string(), ..Default::default() };
        let request = pb::GenerateRequest {
            policies: vec![policy.clone()],
            cause: Some(pb::generate_request::Cause::Event(event)),
            snapshot: Some(pb::Snapshot::default()),
            ..Default::default()
        };
        let start = Instant::now();
        let response = client.generate(request).await.unwrap().into_inner();
        times.push(start.elapsed());
        assert_eq!(response.actions.len(), 1, "{response:?}");
    }
    ((cpu_time(&server, false) - before) / (TRIGGERS * 3), median(times))
}

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

fn write_inputs(folder: &Path, policy: &str, kind: &str) {
    fs::write(folder.join("policy.yaml"), policy).unwrap();
    for (file, count) in [("one.yaml", 1), ("all.yaml", TRIGGERS + 1)] {
        let documents = (0..count).map(|number| serde_saphyr::to_string(&trigger(kind, number)).unwrap());
        fs::write(folder.join(file), documents.collect::<Vec<_>>().join("---\n")).unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (folder, sidecar) = (TempDir::new().unwrap(), Sidecar::start(&[]).await);
    let run_in_folder = |mut command: Command, arguments: [&str; 4]| {
        command.args(arguments).current_dir(folder.path());
        command
    };
    println!("CPU time per trigger, {TRIGGERS} triggers, median of {ROUNDS} rounds");
    println!(
        "{:>16} {:>10} {:>10} {:>6} {:>10} {:>6} {:>10}",
        "policy", "kyverno", "command", "ratio", "server", "ratio", "call takes"
    );
    for (name, policy, kind) in [
        ("data", DATA, "Namespace"),
        ("clone", CLONE, "Secret"),
        ("GeneratingPolicy", GENERATING, "Namespace"),
    ] {
        write_inputs(folder.path(), policy, kind);
        let mut samples: [Vec<Duration>; 4] = Default::default();
        for _ in 0..ROUNDS {
            let (theirs, expected) = per_trigger(1, |file| {
                run_in_folder(Command::new("kyverno"), ["apply", "policy.yaml", "--resource", file])
            });
            let (ours, printed) = per_trigger(OWN_REPEATS, |file| {
                run_in_folder(support::policyc(), ["generate", "policy.yaml", "--trigger", file])
            });
            let (expected, printed) = (objects(&expected), objects(&printed));
            assert_eq!(
                (printed.len(), expected.symmetric_difference(&printed).next()),
                (TRIGGERS as usize + 1, None)
            );
            let (server, latency) = calls(&sidecar, policy, kind).await;
            samples
                .iter_mut()
                .zip([theirs, ours, server, latency])
                .for_each(|(list, sample)| list.push(sample));
        }
        let [theirs, ours, server, latency] = samples.map(median);
        let [by_command, by_call] = [ours, server].map(|own| theirs.div_duration_f64(own));
        println!(
            "{name:>16} {theirs:>10.0?} {ours:>10.0?} {by_command:>6.1} {server:>10.0?} {by_call:>6.1} {latency:>10.0?}"
        );
    }
}
