//! Many clients at once, each with calls of every method over policies that keep changing.
//!
//! Each round's calls carry a number that no other round has, so the caches churn, and an answer that
//! belongs to another call, or to an earlier version of a policy, is seen to be wrong.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use policyc::grpc::pb;
use serde_json::json;
use tonic::transport::Endpoint;
use tonic::{Code, Status};

use super::call::{Answer, Call};
use super::objects::*;
use super::workload::Workload;
use crate::support::{Client, Sidecar};

pub const CLIENTS: usize = 64;

#[derive(Debug, Default)]
pub struct Tally {
    pub answered: AtomicU64,
    pub shed: AtomicU64,
    rounds: AtomicU64,
}

/// A client with a connection of its own.
pub async fn connect(sidecar: &Sidecar) -> Client {
    let channel = Endpoint::from_shared(sidecar.address()).unwrap().connect().await.unwrap();
    Client::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn is_shed(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted && status.message().contains("try again")
}

/// Runs rounds from every client for as long as `goes_on` says. Panics on a wrong answer.
pub async fn run(sidecar: &Sidecar, tally: &Tally, goes_on: impl Fn() -> bool) {
    let library = Workload::new().policies(10);
    let client = async || {
        let mut client = connect(sidecar).await;
        while goes_on() {
            round(&mut client, &library, tally).await;
        }
    };
    futures::future::join_all(many(CLIENTS, |_| client())).await;
}

async fn round(client: &mut Client, library: &[String], tally: &Tally) {
    let number = tally.rounds.fetch_add(1, Ordering::Relaxed) as usize;
    let mark = format!("mark-{number}-");
    let mut ask = async |call: Call| loop {
        match call.clone().send(client).await {
            Err(status) if is_shed(&status) => {
                tally.shed.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            answer => {
                tally.answered.fetch_add(1, Ordering::Relaxed);
                return answer.unwrap();
            }
        }
    };
    let assert_marked = |text: &str| {
        assert!(
            text.contains(&mark) && text.matches("mark-").count() == text.matches(&mark).count(),
            "{text}"
        );
    };

    // The same name in every round, and other content.
    let changing = json!({"validations": [{"expression": "true"}]});
    let changing = patched(changing, conditions(1, |_| format!("object.metadata.name == '{mark}a'")));
    let changing = cel_policy("ValidatingPolicy", 0, changing).to_string();
    let policies = [library, std::slice::from_ref(&changing)].concat();
    let (Answer::Compile(compiled), Answer::Sync(synced)) =
        (ask(Call::compile(&policies)).await, ask(Call::sync(&policies)).await)
    else {
        unreachable!()
    };
    assert_eq!(compiled.configurations, synced.configurations);
    assert!(compiled.policies.len() == policies.len() && compiled.policies.iter().all(|it| it.ready));
    assert_marked(&compiled.configurations.unwrap().validating);

    let is_named = number.is_multiple_of(2);
    let created = object("Pod", "shop", &format!("{mark}{}", if is_named { "a" } else { "b" }));
    let Answer::Explain(pb::ExplainResponse { routes, .. }) = ask(Call::explain([&changing], &created)).await
    else {
        unreachable!()
    };
    assert_eq!(routes.iter().any(|route| route.reached), is_named);

    let data = json!({"data": {"data": {"a": format!("{{{{ join('', ['{mark}', request.namespace]) }}}}")}}});
    let marked = json!({"validate": {"message": format!("{mark}{{{{ request.object.spec.a }}}}")}});
    let hook = webhook(0, json!({"name": format!("{mark}a.example.com")}));
    let definition =
        patched(crd(0, 1), json!({"spec": {"versions": [{"name": format!("{mark}v1"), "served": true}]}}));
    for call in [
        Call::generate(vec![classic(0, vec![generating(0, data)])], pod(), Vec::new()),
        Call::default(classic(0, vec![rule(0, marked)])),
        Call::check([configuration(0, vec![hook])]),
        Call::resolve(vec!["Thing0".into()], vec![definition.to_string()]),
        Call::cel(
            format!("'{mark}'.matches('^{mark}') ? 'mark-' + string(a) + '-' : ''"),
            json!({"a": number}),
        ),
        Call::jmespath(format!("['{mark}', @]"), 0),
    ] {
        assert_marked(&format!("{:?}", ask(call).await));
    }
}
