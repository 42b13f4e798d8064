//! From what a rule rendered to the objects that it wants, labels and record included.
//!
//! A rendering that drew on the clock or on chance is rehearsed twice more, in two fixed worlds. What
//! differs between them is drawn. The record is taken from a rehearsal, so it is the same each time, and
//! drawn values are kept from the stored object: a replay makes no new password and no second name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::compare::{self, Written};
use super::output::{Output, Rendered};
use super::ownership::{self, digest, label};
use super::plan::{Instance, meta};
use super::policy::{Policy, Rule};
use super::trigger::Evaluation;
use crate::diagnostic::ObjectRef;
use crate::expr::{self, FixedWorld, World};

/// Two instants that differ in every field of a date and a time.
const REHEARSAL_TIMES: [Timestamp; 2] =
    [Timestamp::constant(981_173_106, 123_456_789), Timestamp::constant(1_353_605_929, 987_654_321)];

pub struct Desired {
    pub target: ObjectRef,
    pub source: Option<Instance>,
    /// See [`label::SLOT`]; empty for a fixed name.
    pub slot: String,
    /// Without the labels of generation.
    object: Value,
    /// The same object in each rehearsal, if anything was drawn.
    rehearsed: Option<[Value; 2]>,
}

/// A world that notices being drawn on.
struct Watched<'a> {
    world: &'a dyn World,
    /// Answers for the clock and chance instead of `world`.
    stand_in: Option<FixedWorld>,
    drawn: AtomicBool,
}

impl Watched<'_> {
    fn draw(&self) -> &dyn World {
        self.drawn.store(true, Ordering::Relaxed);
        self.stand_in.as_ref().map_or(self.world, |fixed| fixed)
    }
}

impl World for Watched<'_> {
    fn now(&self) -> Timestamp {
        self.draw().now()
    }

    fn random(&self) -> u64 {
        self.draw().random()
    }

    fn lookup_host(&self, host: &str) -> Result<Vec<IpAddr>, expr::Error> {
        self.world.lookup_host(host)
    }
}

/// Renders a rule. The outputs move out of the [`Rendered`], one for each target.
pub fn render(rule: &Rule, evaluation: Evaluation) -> (Vec<Desired>, Rendered) {
    let run = |stand_in| {
        let world = Watched { world: evaluation.world, stand_in, drawn: AtomicBool::new(false) };
        (rule.render(Evaluation { world: &world, ..evaluation }), world.drawn.into_inner())
    };
    let (mut rendered, drawn) = run(None);
    let outputs = std::mem::take(&mut rendered.outputs);
    let mut rehearsals = Vec::new().into_iter();
    if drawn {
        evaluation.access.rehearsing.set(true);
        let [one, other] =
            [0, 1].map(|index| run(Some(FixedWorld::new(REHEARSAL_TIMES[index], index as u64))).0.outputs);
        evaluation.access.rehearsing.set(false);
        // If the time decides which objects there are, they cannot be paired, and count as fixed.
        if one.len() == outputs.len() && other.len() == outputs.len() {
            rehearsals = one.into_iter().zip(other).collect::<Vec<_>>().into_iter();
        }
    }
    let mut all: Vec<Desired> = Vec::with_capacity(outputs.len());
    let mut seen: HashMap<ObjectRef, usize> = HashMap::new();
    for Output { target, object, source } in outputs {
        let rehearsed = rehearsals.next();
        let mut slot = String::new();
        let is_drawn = |(one, other): &(Output, Output)| one.target != target || other.target != target;
        if target.name.is_empty() || rehearsed.as_ref().is_some_and(is_drawn) {
            let (steady, body) =
                rehearsed.as_ref().map_or((&target, &object), |(one, _)| (&one.target, &one.object));
            let name = ObjectRef {
                name: format!("{}/{}", steady.name, meta(body, "generateName")),
                ..steady.clone()
            };
            let ordinal = *seen.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            slot = digest(format!("{name}/{ordinal}").as_bytes());
        }
        let rehearsed = rehearsed.map(|(one, other)| [one.object, other.object]);
        let rehearsed = rehearsed.filter(|both| both.iter().any(|one| *one != object));
        let desired = Desired { target, source, slot, object, rehearsed };
        match seen.get(&desired.target) {
            // As if they were written in turn.
            Some(&earlier) if rule.synchronize || rule.name.is_empty() => all[earlier] = desired,
            Some(_) => {}
            None => {
                seen.extend(desired.slot.is_empty().then(|| (desired.target.clone(), all.len())));
                all.push(desired);
            }
        }
    }
    (all, rendered)
}

impl Desired {
    /// The object to submit. Its drawn values are those of `live`, unless what they are drawn from has
    /// changed, or someone has overwritten them.
    pub fn finish(self, policy: &Policy, rule: &Rule, trigger: &Instance, live: Option<&Value>) -> Value {
        let Self { target, source, slot, mut object, rehearsed } = self;
        let steady = rehearsed.as_ref().map_or(&object, |[one, _]| one);
        let (mut record, keys) = (content_digest(steady, trigger), compare::keys(&object["metadata"]));
        if let Some([one, other]) = &rehearsed {
            let [one, other] = [one, other].map(compare::as_stored);
            let mut drawn = Vec::new();
            collect_drawn(&one, &other, &mut drawn);
            let of_drawn = format!(".{}", digest(format!("{}{drawn:?}", trigger.uid).as_bytes()));
            let stored = live.map(|live| live["metadata"]["labels"][label::RECORD].as_str());
            if let Some(live) =
                live.filter(|_| stored.flatten().is_none_or(|stored| stored.ends_with(&of_drawn)))
            {
                object = compare::as_stored(&object).into_owned();
                keep_drawn(&mut object, [&one, &other], live, &Written::by_others(live, true));
            }
            record += &of_drawn;
        }

        let mut labels = ownership::owner_labels(&policy.reference, &rule.name, trigger);
        if let Some(source) = &source {
            ownership::add_source(&mut labels, source);
        }
        let own = [
            (label::ON_POLICY_DELETE, fate(rule, source.is_some()).into()),
            (label::PLACE, ownership::place_of(&target, !slot.is_empty())),
            (label::RECORD, record),
            (label::AIM, rule.aim.clone()),
            (label::SLOT, slot),
        ];
        labels.extend(
            own.into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| (key.into(), value.into())),
        );
        ownership::write_numbered(&mut labels, label::KEYS, &keys);
        let metadata = &mut object["metadata"];
        if let Value::Object(rendered) = metadata["labels"].take() {
            labels = rendered
                .into_iter()
                .filter(|(key, _)| !key.starts_with(label::PREFIX))
                .chain(labels)
                .collect();
        }
        metadata["labels"] = labels.into();
        for (field, text) in [("name", target.name), ("namespace", target.namespace)] {
            if !text.is_empty() {
                metadata[field] = text.into();
            }
        }
        object
    }
}

/// The value of [`label::ON_POLICY_DELETE`].
pub fn fate(rule: &Rule, is_clone: bool) -> &'static str {
    if rule.takes_its_objects() && !is_clone { "delete" } else { "keep" }
}

/// The trigger's uid salts it, so that equal Secrets do not show as equal.
fn content_digest(object: &Value, trigger: &Instance) -> String {
    let fields = object.as_object().into_iter().flatten();
    let content: Vec<_> =
        fields.filter(|(name, _)| !matches!(name.as_str(), "status" | "apiVersion")).collect();
    digest(&serde_json::to_vec(&(&trigger.uid, content)).unwrap_or_default())
}

fn same_keys(one: &Map<String, Value>, other: &Map<String, Value>) -> bool {
    one.keys().eq(other.keys())
}

fn collect_drawn(one: &Value, other: &Value, drawn: &mut Vec<String>) {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) if same_keys(one, other) => {
            one.values().zip(other.values()).for_each(|(one, other)| collect_drawn(one, other, drawn));
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).for_each(|(one, other)| collect_drawn(one, other, drawn));
        }
        _ => drawn.extend((one != other).then(|| one.to_string())),
    }
}

fn keep_drawn(object: &mut Value, [one, other]: [&Value; 2], live: &Value, edits: &Written) {
    match (&mut *object, one, other) {
        (Value::Object(fields), Value::Object(first), Value::Object(second))
            if same_keys(fields, first) && same_keys(fields, second) =>
        {
            for (name, value) in fields {
                keep_drawn(value, [&one[name], &other[name]], &live[name], &edits.field(name));
            }
        }
        (Value::Array(items), Value::Array(first), Value::Array(second))
            if items.len() == first.len() && items.len() == second.len() =>
        {
            for (index, item) in items.iter_mut().enumerate() {
                keep_drawn(item, [&one[index], &other[index]], &live[index], &edits.item(&live[index]));
            }
        }
        (fresh, ..) => {
            let same_type = std::mem::discriminant(fresh) == std::mem::discriminant(live);
            if (fresh != one || fresh != other) && same_type && !edits.is_certain() {
                *fresh = live.clone();
            }
        }
    }
}
