//! Input past each limit, input of each shape below them, and load, through gRPC. Memory is asserted
//! here; `benches/limits.rs` and `benches/load.rs` take the times.

mod stress;
mod support;

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use stress::call::{Answer, Call};
use stress::load::{self, Tally};
use stress::objects::{cel_policy, conditions, configuration, many, pod, webhook};
use stress::workload::Workload;
use stress::{MEMORY_CAP, excess, shapes};
use support::{Sidecar, until};
use tokio::time::timeout;
use tonic::Code;

#[track_caller]
fn assert_within_the_cap(sidecar: &Sidecar, case: &str) {
    let peak = sidecar.memory_bytes("VmHWM");
    assert!(peak < MEMORY_CAP, "{case}: the server took {} MiB", peak >> 20);
}

#[tokio::test]
async fn a_call_past_a_limit_is_refused_by_its_name_and_within_the_memory_cap() {
    for (case, limit, call) in excess::CALLS {
        let sidecar = Sidecar::start(&[]).await;
        let refusal = call().send(&mut sidecar.client()).await.map(drop).expect_err(case);
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{case}: {refusal}");
        assert!(refusal.message().contains(limit), "{case}: {refusal}");
        assert_within_the_cap(&sidecar, case);
        assert!(sidecar.is_serving().await, "{case}");
    }
}

#[tokio::test]
async fn a_policy_past_a_limit_fails_alone() {
    for (case, limit, call) in excess::POLICIES {
        let sidecar = Sidecar::start(&[]).await;
        let answer = call().send(&mut sidecar.client()).await.expect(case);
        let failures = answer.failures();
        assert!(!failures.is_empty() && failures.iter().all(|it| it.contains(limit)), "{case}: {failures:?}");
        let Answer::Generate(plan) = answer else { unreachable!() };
        assert_eq!(plan.actions[0].target.as_ref().unwrap().name, "out0", "{case}");
        assert_within_the_cap(&sidecar, case);
    }
}

#[tokio::test]
async fn a_condition_past_a_limit_is_left_out_and_harms_no_other_policy() {
    let deep = conditions(1, |_| format!("{}true{}", "(".repeat(5000), ")".repeat(5000)));
    let policies = [
        cel_policy("ValidatingPolicy", 0, deep),
        cel_policy("ValidatingPolicy", 1, conditions(1, |_| "true".into())),
    ];
    let answer = Call::compile(policies).send(&mut Sidecar::start(&[]).await.client()).await;
    let Ok(Answer::Compile(compiled)) = answer else { panic!("{answer:?}") };
    assert!(compiled.policies[0].diagnostics[0].message.contains("limit of 96"), "{compiled:?}");
    let paths: Vec<_> = compiled.policies.iter().flat_map(|policy| &policy.paths).collect();
    assert_eq!(paths, ["/vpol/fail", "/vpol/fail/finegrained/p1"]);
}

#[tokio::test]
async fn ten_thousand_policies_of_the_librarys_size_fit_one_compile() {
    let sidecar = Sidecar::start(&[]).await;
    let request = Call::compile(Workload::new().policies(10_000));
    assert!(request.bytes() > 13 << 20);
    let Ok(Answer::Compile(compiled)) = request.send(&mut sidecar.client()).await else { panic!("refused") };
    assert_eq!(compiled.policies.iter().filter(|policy| policy.ready).count(), 10_000);
    assert_within_the_cap(&sidecar, "10,000 policies");
}

#[tokio::test]
async fn a_request_that_grows_in_any_way_is_answered() {
    let sidecar = Sidecar::start(&[]).await;
    for (case, count, call) in shapes::SHAPES {
        let answer = call(count / 50).send(&mut sidecar.client()).await.expect(case);
        assert_eq!(answer.failures(), [""; 0], "{case}");
        assert_within_the_cap(&sidecar, case);
    }
}

#[tokio::test]
async fn a_computation_stops_when_its_caller_gives_up() {
    // Each call would compute for many minutes.
    let endless = |index| webhook(index, conditions(1, |_| excess::ENDLESS_CEL.into()));
    let webhooks = [configuration(0, many(1000, endless))];
    let generating = json!({"generate": [{"expression": excess::ENDLESS_CEL}]});
    let wordy = |index| conditions(1, |_| format!("{index} in [{}]", "(((1))),".repeat(3000)));
    let sidecar = Sidecar::start(&[]).await;
    let policies = Workload::new().policies(100);
    let sound = Call::compile(&policies);
    let expected = sound.clone().send(&mut Sidecar::start(&[]).await.client()).await.unwrap();
    let patience = Duration::from_millis(500);
    for call in [
        Call::check(&webhooks),
        Call::explain(&webhooks, pod()),
        Call::generate(
            many(1000, |at| cel_policy("GeneratingPolicy", at, generating.clone())),
            pod(),
            Vec::new(),
        ),
        Call::compile(
            policies
                .iter()
                .cloned()
                .chain(many(300, |at| cel_policy("ValidatingPolicy", at, wordy(at)).to_string())),
        ),
    ] {
        let send = async |call: Call| timeout(patience, call.send(&mut sidecar.client())).await;
        let turns = 2 * std::thread::available_parallelism().unwrap().get();
        let answers = join_all(many(turns, |_| send(call.clone()))).await;
        assert!(answers.iter().any(Result::is_err), "no call was abandoned");
        until("a turn", async || matches!(send(Call::cel("1", "")).await, Ok(Ok(_)))).await;
    }
    // Work stops by unwinding, as a panic would stop it, and must leave the caches sound.
    assert_eq!(sound.send(&mut sidecar.client()).await.unwrap(), expected);
    assert!(!sidecar.log().contains("ERROR"), "{}", sidecar.log());
}

#[tokio::test]
async fn under_mixed_load_calls_are_shed_or_answered_rightly() {
    // A cache that is always evicting, and room for a quarter of the clients.
    let sidecar = Sidecar::start(&["--cache-bytes=100000", "--max-calls=16", "--log-level=warn"]).await;
    let tally = Tally::default();
    load::run(&sidecar, &tally, || tally.answered.load(Ordering::Relaxed) < 500).await;
    assert!(tally.shed.into_inner() > 0);
    assert_within_the_cap(&sidecar, "load");
}
