//! Documents whose strings copy each other with `$(./path)`.

#![no_main]

use policyc::expr::template::Template;
use policyc::manifest;
use policyc_fuzz::{document_target, with_env};
use serde_json::Value;

document_target!("../seeds/references.yaml", render);

fn render(text: &str) -> Option<Value> {
    let document = manifest::value(text).ok()?;
    let (rendered, json) =
        (Template::compile(&document).and_then(|it| with_env(|env| it.render(env))), document.to_string());
    if !json.contains("{{") && !json.contains("$(") {
        assert_eq!(rendered, Ok(document));
    }
    rendered.ok()
}
