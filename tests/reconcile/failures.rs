//! No route is lost to a crash, a restart, a second reconciler or a failing cluster.

use std::time::Duration;

use http::Method;
use policyc::grpc::pb::reconcile_request::Writes;
use serde_json::json;
use tokio::time::sleep;

use crate::proxy::{Call, Fault, Proxy};
use crate::rig::*;
use crate::support::{Api, Sidecar, until};

type IsHit = fn(&Call) -> bool;

fn names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("things{index}")).collect()
}

async fn create_all(api: &Api, names: &[String]) {
    for name in names {
        api.create(&policy(name)).await;
    }
}

fn is_write(call: &Call) -> bool {
    call.method != Method::GET
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_sigkill_in_a_burst_and_a_restart_of_the_api_server_lose_no_route() {
    let mut api = api_server().await;
    // More than one page, so that a successor could publish from half a list.
    let names = names(300);
    let mut history = History::record(&api).await;
    let mut first = writer(api.kubeconfig()).await;
    let mut stream = Reconciling::start(&first, Writes::All).await;
    tokio::join!(create_all(&api, &names[..290]), async {
        stream.until("most of the burst", |now| now.policies.len() > 260).await;
        first.kill();
    });

    let second = writer(api.kubeconfig()).await;
    let mut stream = Reconciling::start(&second, Writes::All).await;
    stream.settles(290).await;
    api.stop();
    stream.says("policies-unknown", "cannot be reached").await;
    api.restart().await;
    create_all(&api, &names[290..]).await;
    stream.settles(300).await;
    routed(&api, &names).await;
    history.only_grew_to(300).await;
    until("every status", async || {
        api.list(POLICIES).await.iter().all(|it| it["status"]["conditionStatus"]["ready"] == true)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn of_two_reconcilers_the_one_that_lags_removes_no_route() {
    let api = api_server().await;
    let names = names(40);
    let mut history = History::record(&api).await;
    let proxy = Proxy::start(&api).await;
    let (quick, slow) = (writer(api.kubeconfig()).await, writer(&proxy.kubeconfig).await);
    let mut streams =
        [Reconciling::start(&quick, Writes::All).await, Reconciling::start(&slow, Writes::All).await];
    create_all(&api, &names[..30]).await;
    for stream in &mut streams {
        stream.settles(30).await;
    }

    // The slow one now sees routes appear for policies that it has not heard of.
    proxy.hold_watches("validatingpolicies");
    sleep(Duration::from_millis(300)).await;
    proxy.take_calls();
    create_all(&api, &names[30..39]).await;
    streams[0].settles(39).await;
    sleep(Duration::from_secs(1)).await;
    let calls = proxy.take_calls();
    assert!(!calls.iter().any(|call| call.method == Method::PUT), "{calls:?}");

    proxy.heal();
    create_all(&api, &names[39..]).await;
    for stream in &mut streams {
        stream.settles(40).await;
    }
    assert_eq!(streams[0].digest, streams[1].digest);
    history.only_grew_to(40).await;
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn a_failing_cluster_is_reported_and_outlasted() {
    let api = api_server().await;
    api.install_kyverno_crds(&["mutatingpolicies"]).await;
    let names = names(8);
    let proxy = Proxy::start(&api).await;
    proxy.set(|_| Fault::Status(503));
    let sidecar = Sidecar::listening(&["--kubeconfig", &proxy.kubeconfig, "--allow-writes"]).await;
    let mut stream = Reconciling::start(&sidecar, Writes::All).await;
    stream.says("cluster-unavailable", "503").await;

    // One list that is missing holds back every write.
    create_all(&api, &names[..1]).await;
    proxy.set(|call| if call.url.contains("/mutatingpolicies") { Fault::Status(500) } else { Fault::None });
    stream.says("policies-unknown", "mutatingpolicies.policies.kyverno.io").await;
    sleep(Duration::from_millis(500)).await;
    assert!(stream.digest.is_empty() && !proxy.take_calls().iter().any(is_write));
    proxy.heal();
    stream.settles(1).await;

    let mut history = History::record(&api).await;
    let ready = readiness(&api, &names[0], true).await;
    let faults: [(IsHit, Fault, Option<&str>); 7] = [
        (is_write, Fault::Status(409), Some("write-failed")),
        (is_write, Fault::Status(503), Some("write-failed")),
        (is_write, Fault::Status(429), None),
        (Call::is_watch, Fault::InStream(410), None),
        (Call::is_watch, Fault::InStream(500), Some("policies-unknown")),
        (|call| call.url.contains("policies"), Fault::Status(403), Some("policies-unknown")),
        (|_| true, Fault::Slow(Duration::from_millis(300)), None),
    ];
    for (index, (is_hit, fault, code)) in faults.into_iter().enumerate() {
        proxy.set(move |call| if is_hit(call) { fault } else { Fault::None });
        proxy.cut();
        create_all(&api, &names[index + 1..index + 2]).await;
        match code {
            Some(code) => stream.says(code, "made up by the proxy").await,
            None => sleep(Duration::from_secs(1)).await,
        }
        assert!(stream.policies.values().all(|it| it.ready), "{fault:?} is no reason to be not ready");
        proxy.heal();
        stream.settles(index + 2).await;
    }
    history.only_grew_to(names.len()).await;
    assert_eq!(readiness(&api, &names[0], true).await, ready);

    // A deletion that no watch saw is found by the next list.
    proxy.hold_watches("validatingpolicies");
    api.delete(&format!("{POLICIES}/{}", names[0])).await;
    let mut has_expired = false;
    proxy.set(move |call| {
        let expires = call.is_watch() && call.url.contains("/validatingpolicies");
        if expires && !std::mem::replace(&mut has_expired, true) { Fault::InStream(410) } else { Fault::None }
    });
    proxy.cut();
    let stored = routed(&api, &names[1..]).await;

    // Discovery that forgets a policy kind is not believed while the kind's own endpoint works.
    let forgetful = r#"{"kind": "APIGroupDiscoveryList", "items": []}"#;
    proxy.set(move |call| if call.url == "/apis" { Fault::Body(forgetful) } else { Fault::None });
    api.patch(VALIDATING, &json!({"webhooks": null})).await;
    assert_eq!(routed(&api, &names[1..]).await["webhooks"], stored["webhooks"]);
}
