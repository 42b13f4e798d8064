//! Runs the grpcurl examples of docs/api.md, each against the output that the page shows.

mod support;

use std::fs;
use std::process::Command;

use support::{ApiServer, Outcome, Process, Sidecar, checkout, until};

/// The text of the first block of code in this language.
fn block<'a>(section: &'a str, language: &str) -> &'a str {
    let (_, rest) = section.split_once(&format!("```{language}\n")).expect(section);
    rest.split_once("```").unwrap().0
}

#[tokio::test]
#[ignore = "needs an API server and grpcurl: run scripts/test-cluster"]
async fn every_call_has_an_example_that_prints_what_the_page_shows() {
    let folder = checkout().join("examples/controller");
    let api = ApiServer::start().await;
    api.install_kyverno_crds(&["clusterpolicies"]).await;
    api.put_all(&fs::read_to_string(folder.join("policy.yaml")).unwrap()).await;
    let (offline, connected) = (Sidecar::start(&[]).await, Sidecar::for_cluster(&api, &[]).await);

    let listing = ["-plaintext", &offline.address(), "list", "policyc.v1.PolicyService"];
    let methods = Outcome::of(Command::new("grpcurl").args(listing), b"").success();
    let page = fs::read_to_string(checkout().join("docs/api.md")).unwrap();
    for name in methods.lines().map(|method| method.rsplit('.').next().unwrap()).chain(["Health"]) {
        let (_, section) = page.split_once(&format!("\n### {name}\n")).expect(name);
        let (script, expected) = (block(section, "sh"), block(section, "text"));
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", script]).current_dir(&folder);
        if name == "Reconcile" {
            // It runs until it is stopped; grpcurl and jq end with the server.
            let example = Process::spawn(shell.env("ADDRESS", connected.address()), &api.folder().join(name));
            until("the first response", async || example.log().ends_with('\n')).await;
            assert_eq!(example.log(), expected);
        } else {
            assert_eq!(
                Outcome::of(shell.env("ADDRESS", offline.address()), b"").success(),
                expected,
                "{name}"
            );
        }
    }
}
