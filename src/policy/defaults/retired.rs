//! `mutate.overlay` and `mutate.patches`, which today's CRDs would drop without a word.

use serde_json::Value;

use super::Unreadable;
use super::edit::{Changes, Place};

pub fn convert(spec: &mut Value, place: &Place, changes: &mut Changes) -> Result<(), Unreadable> {
    let rules = place.key("rules");
    for (index, rule) in spec.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten().enumerate()
    {
        let Some(Value::Object(mutate)) = rule.get_mut("mutate") else { continue };
        let rule = rules.index(index);
        let place = rule.key("mutate");
        for (old, new) in [("patches", "patchesJson6902"), ("overlay", "patchStrategicMerge")] {
            let Some(value) = mutate.remove(old) else { continue };
            let (from, to) = (place.key(old), place.key(new));
            if is_empty(&value) {
                changes.record(&from, "removed, because it is retired and empty", [from.remove()]);
                continue;
            }
            let unreadable = |problem| Err(Unreadable { field: from.field(), problem });
            let value = match (old, value) {
                _ if mutate.get(new).is_some_and(|current| !is_empty(current)) => {
                    return unreadable(format!("it is retired, and {new} is set too; merge it into {new}"));
                }
                // That field is text, and JSON is YAML.
                ("patches", list @ Value::Array(_)) => list.to_string().into(),
                ("patches", _) => return unreadable("expected a list".to_owned()),
                (_, overlay) => overlay,
            };
            changes.record(&from, format!("converted to {new}"), [from.remove(), to.add(&value)]);
            mutate.insert(new.to_owned(), value);
        }
    }
    Ok(())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}
