//! The rules that a classic policy's Pod rules yield for controllers.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::edit::{Changes, Place};
use super::rewrite;
use crate::policy::ClassicPolicy;
use crate::policy::classic::Rule;
use crate::policy::controllers::{ANNOTATION, CONTROLLERS, Derivation, PREFIX, Template, lists_pod};
use crate::policy::filter::{Block, Form, Match};

/// `written` is the policy's `spec.rules`.
pub fn derive(policy: &ClassicPolicy, written: &Value) -> Vec<Value> {
    let derivations = policy.derivations();
    let rules = policy.derived_rules(&derivations).filter(|(index, ..)| written[index].is_object());
    let write = |(index, derivation, name): (usize, _, String)| {
        let mut body = derive_rule(&policy.rules[index], written[index].clone(), derivation);
        body["name"] = name.into();
        body
    };
    rules.map(write).collect()
}

/// About what a list of custom controllers adds, since every block of a derived rule gets a copy.
pub fn copied_bytes(policy: &ClassicPolicy) -> usize {
    let listed = policy
        .derivations()
        .iter()
        .flat_map(|it| &it.kinds)
        .filter(|kind| CONTROLLERS.iter().all(|it| it.selector != **kind))
        .map(|kind| 64 + kind.len())
        .sum::<usize>();
    listed
        * policy
            .rules
            .iter()
            .map(|rule| rule.matches.blocks.len() + rule.excludes.blocks.len())
            .sum::<usize>()
}

fn derive_rule(rule: &Rule, mut body: Value, derivation: &Derivation) -> Value {
    let path = derivation.template.path();
    set_kinds(&mut body, "match", &rule.matches, derivation, |form, block| derivation.replaces(form, block));
    // Kyverno also names CronJob in a block that named no kind, which changes nothing that it excludes.
    let is_of_any_kind =
        |form, block: &Block| block.kinds.is_empty() && !block.is_empty() && derivation.replaces(form, block);
    set_kinds(&mut body, "exclude", &rule.excludes, derivation, |form, block| {
        lists_pod(block) || is_of_any_kind(form, block)
    });

    rewrite::jmespath_fields(&mut body, path);
    for pointer in ["/celPreconditions", "/validate/cel"] {
        body.pointer_mut(pointer).into_iter().for_each(|part| rewrite::cel_fields(part, path));
    }
    // With targets, the patch is for them and not for the Pod.
    if let Some(mutate) = body.get_mut("mutate").filter(|mutate| mutate["targets"].get(0).is_none()) {
        nest_patches(mutate, path);
    }
    if let Some(validate) = body.get_mut("validate") {
        validate.get_mut("pattern").into_iter().for_each(|pattern| nest(pattern, path));
        items(validate, "anyPattern").for_each(|pattern| nest(pattern, path));
        if let Some(Value::String(message)) = validate.get_mut("message") {
            *message = rewrite::references(message, path);
        }
    }
    body
}

fn set_kinds(
    body: &mut Value,
    key: &str,
    read: &Match,
    derivation: &Derivation,
    replaces: impl Fn(Form, &Block) -> bool,
) {
    for (index, _) in read.blocks.iter().enumerate().filter(|(_, block)| replaces(read.form, block)) {
        let pointer = match read.form {
            Form::Any => format!("/{key}/any/{index}"),
            Form::All => format!("/{key}/all/{index}"),
            Form::Bare => format!("/{key}"),
        };
        if let Some(Value::Object(block)) = body.pointer_mut(&pointer)
            && let Value::Object(resources) = block.entry("resources").or_insert_with(|| json!({}))
        {
            resources.insert("kinds".to_owned(), json!(derivation.kinds));
        }
    }
}

fn nest_patches(mutation: &mut Value, path: &str) {
    for key in ["patchStrategicMerge", "overlay"] {
        mutation.get_mut(key).into_iter().for_each(|patch| nest(patch, path));
    }
    items(mutation, "foreach").for_each(|entry| nest_patches(entry, path));
}

fn nest(value: &mut Value, path: &str) {
    // A null here would delete the controller's template.
    if !value.is_null() {
        *value = path.rsplit('.').fold(value.take(), |inner, key| Value::from_iter([(key, inner)]));
    }
}

fn items<'v>(object: &'v mut Value, key: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Writes the annotation and the derived rules into the policy itself.
pub fn inline(policy: &ClassicPolicy, object: &mut Value, derived: &[Value], changes: &mut Changes) {
    annotate(object, changes);
    let Some(Value::Array(rules)) = object.pointer_mut("/spec/rules") else { return };
    let spec = Place::Root.key("spec");
    let list = spec.key("rules");
    let name_of = |rule: &Value| rule["name"].as_str().unwrap_or_default().to_owned();

    // Once anything is derived, Kyverno disregards every other rule that is named as if it were.
    let wanted: HashSet<_> = derived.iter().map(name_of).collect();
    let names =
        |rule: &Rule| [Template::Default, Template::CronJob].map(|template| template.rule_name(&rule.name));
    let derivable: HashSet<_> = policy.rules.iter().flat_map(names).collect();
    let mut kept = 0;
    rules.retain(|rule| {
        let name = name_of(rule);
        let is_stale = name.starts_with(PREFIX)
            && !wanted.contains(&name)
            && (!wanted.is_empty() || derivable.contains(&name));
        if is_stale {
            let place = list.index(kept);
            changes.record(
                &place,
                format!("removed the rule {name}, which is no longer derived"),
                [place.remove()],
            );
        }
        kept += usize::from(!is_stale);
        !is_stale
    });

    let positions: HashMap<_, _> = rules.iter().map(name_of).zip(0..).collect();
    let mut seen = HashSet::new();
    for rule in derived.iter().filter(|rule| seen.insert(name_of(rule))) {
        let name = name_of(rule);
        match positions.get(&name) {
            Some(&index) if rules[index] == *rule => {}
            Some(&index) => {
                let place = list.index(index);
                changes.record(&place, format!("replaced the derived rule {name}"), [place.replace(rule)]);
                rules[index] = rule.clone();
            }
            None => {
                let place = list.index(rules.len());
                changes.record(&place, format!("added the derived rule {name}"), [place.add(rule)]);
                rules.push(rule.clone());
            }
        }
    }
}

fn annotate(object: &mut Value, changes: &mut Changes) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let place = Place::Root.key("metadata");
    let all = json!(CONTROLLERS.iter().map(|controller| controller.kind).collect::<Vec<_>>().join(","));
    match metadata.get_mut("annotations") {
        None | Some(Value::Null) => changes.set(metadata, &place, "annotations", json!({ANNOTATION: all})),
        Some(Value::Object(annotations)) if annotations.get(ANNOTATION).is_none_or(Value::is_null) => {
            changes.set(annotations, &place.key("annotations"), ANNOTATION, all);
        }
        _ => {}
    }
}
