//! The copies of a CEL policy's `spec` that apply to Pod controllers: one for each place of the template.

use serde_json::{Map, Value, json};

use super::rewrite;
use crate::expr::cel::rewrite::for_controller_mutation;
use crate::policy::controllers::{Controller, Template};
use crate::policy::{CelPolicy, Family};

pub fn derive(policy: &CelPolicy, family: Family, spec: &Value) -> Map<String, Value> {
    let mut controllers = policy.pod_controllers(family);
    controllers.sort_by_key(|controller| (controller.group, controller.resource));
    let config = |(name, template): (&str, Template)| {
        let targets: Vec<_> = controllers.iter().copied().filter(|it| it.template() == template).collect();
        (spec.is_object() && !targets.is_empty())
            .then(|| (name.to_owned(), config(spec, family, template, &targets)))
    };
    [("cronjobs", Template::CronJob), ("defaults", Template::Default)]
        .into_iter()
        .filter_map(config)
        .collect()
}

fn config(original: &Value, family: Family, template: Template, targets: &[&Controller]) -> Value {
    let mut spec = original.clone();
    spec["matchConstraints"] = constraints(&original["matchConstraints"], targets);
    if family == Family::Mutating {
        // A JSON patch holds its paths as strings, so Kyverno leaves it, and the variables, to the author.
        for (list, pointer) in
            [("matchConditions", "/expression"), ("mutations", "/applyConfiguration/expression")]
        {
            for item in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                if let Some(Value::String(text)) = item.pointer_mut(pointer) {
                    *text = for_controller_mutation(text, template.path());
                }
            }
        }
    } else {
        rewrite::cel_fields(&mut spec, template.path());
    }
    let target = |it: &&Controller| json!({"group": it.group, "version": "v1", "resource": it.resource, "kind": it.kind});
    Value::from_iter([("targets", targets.iter().map(target).collect()), ("spec", spec)])
}

fn constraints(original: &Value, targets: &[&Controller]) -> Value {
    let rule = |group: &[&Controller]| {
        json!({
            "apiGroups": [group[0].group],
            "apiVersions": ["v1"],
            "operations": original["resourceRules"][0]["operations"].as_array().unwrap_or(&Vec::new()),
            "resources": group.iter().map(|controller| controller.resource).collect::<Value>(),
        })
    };
    let mut constraints =
        json!({"resourceRules": targets.chunk_by(|a, b| a.group == b.group).map(rule).collect::<Value>()});
    if let selector @ Value::Object(_) = &original["namespaceSelector"] {
        constraints["namespaceSelector"] = selector.clone();
    }
    constraints
}
