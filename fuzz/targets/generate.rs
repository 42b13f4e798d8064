//! Generate, from a snapshot and a cause: a namespaced policy acts only in its namespace, and never
//! learns what another holds.

#![no_main]

use policyc::catalog::Catalog;
use policyc::expr::FixedWorld;
use policyc::generate::{Cause, Options, Planner, Snapshot, UpdateRequest};
use policyc::manifest;
use serde_json::json;

policyc_fuzz::document_target!("../seeds/generate.yaml", plan);

const SECRET: &str = "c3dvcmRmaXNo";

fn plan(text: &str) -> Option<()> {
    let input = manifest::value(text).ok().filter(|_| !text.contains(SECRET))?;
    let mut objects = input["objects"].as_array()?.clone();
    let metadata = json!({"namespace": "vault", "name": "key"});
    objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": SECRET}}));
    let snapshot = Snapshot::new(objects, Catalog::embedded()).ok()?;
    let cause = match UpdateRequest::read(&input["cause"]) {
        Ok(request) => Cause::UpdateRequest(request.into()),
        Err(_) => Cause::of_review(input["cause"].clone(), snapshot.catalog()).ok()?,
    };
    let planner = Planner {
        policies: &snapshot.policies(),
        exceptions: &[],
        catalog: snapshot.catalog(),
        reads: &snapshot,
        world: &FixedWorld::default(),
        options: Options { adopt: input["adopt"] == true, ..Options::default() },
    };
    for step in planner.page(&cause, "").unwrap().steps {
        let home = &step.result.policy.namespace;
        assert!(!step.result.message.contains(SECRET));
        for action in step.actions.iter().filter(|_| !home.is_empty() && home != "vault") {
            assert_eq!(&action.target.namespace, home);
            assert!(action.object.is_null() || action.object["metadata"]["namespace"] == **home);
            assert!(!action.object.to_string().contains(SECRET));
        }
    }
    Some(())
}
