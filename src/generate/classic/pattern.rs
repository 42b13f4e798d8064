//! What a rule, or one entry of its `foreach`, writes: `data`, a `clone` or a `cloneList`.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::admission::selector::LabelSelector;
use crate::expr::Env;
use crate::expr::template::{Query, Template};
use crate::generate::access::Access;
use crate::generate::output::{Destination, Mirror, Rendered};
use crate::generate::plan::{Failure, Instance, items, meta, text};
use crate::generate::policy::{KindName, Reader, SourcePattern};
use crate::generate::reads::Kind;

pub const KEYS: [&str; 8] = ["apiVersion", "kind", "name", "namespace", "uid", "data", "clone", "cloneList"];

pub struct Pattern {
    template: Template,
    form: Form,
    /// None if a variable gives one.
    pub kinds: Option<Vec<KindName>>,
    pub sources: Vec<SourcePattern>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Data,
    Clone,
    CloneList { fixed_selector: bool },
}

/// All of a block that says which object it writes and which it copies.
pub fn aim(block: &Value) -> Value {
    let fields = ["kind", "name", "namespace", "list"].map(|key| &block[key]);
    let sources = [
        "/clone/namespace",
        "/clone/name",
        "/cloneList/namespace",
        "/cloneList/selector",
        "/cloneList/kinds",
    ];
    let sources = sources.map(|path| block.pointer(path).unwrap_or(&Value::Null));
    fields
        .into_iter()
        .chain(sources)
        .map(|value| if value == "" { Value::Null } else { value.clone() })
        .collect()
}

/// The text, unless it holds a variable or a reference.
fn literal(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.contains("{{") && !text.contains("$("))
}

impl Pattern {
    pub fn read(block: &Value, field: &str, reader: &mut Reader) -> Option<Self> {
        let (clone, list) = (&block["clone"], &block["cloneList"]);
        reader.expect_keys(clone, &format!("{field}.clone"), &["namespace", "name"]);
        reader.expect_keys(list, &format!("{field}.cloneList"), &["namespace", "kinds", "selector"]);
        let selector = &list["selector"];
        reader.expect_keys(
            selector,
            &format!("{field}.cloneList.selector"),
            &["matchLabels", "matchExpressions"],
        );
        let listed = reader.list(&list["kinds"], &format!("{field}.cloneList.kinds"));
        let fixed_selector = literal(&selector.to_string().into()).is_some();
        let form = match (text(&clone["name"]).is_empty(), listed.is_empty()) {
            (false, _) => Form::Clone,
            (true, false) => Form::CloneList { fixed_selector },
            (true, true) => Form::Data,
        };
        let stated = |value: &Value| !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty());
        if [&block["data"], clone, list].into_iter().filter(|value| stated(value)).count() > 1 {
            reader.error(field, "use only one of data, clone and cloneList");
        } else if form == Form::Data && (stated(clone) || stated(list)) {
            reader.error(field, "a clone needs a name, and a cloneList its kinds");
        }

        let kinds: Vec<Option<KindName>> = match form {
            Form::CloneList { .. } => {
                listed.iter().map(|kind| literal(kind).map(KindName::Selector)).collect()
            }
            _ => {
                vec![literal(&block["apiVersion"]).zip(literal(&block["kind"])).map(|(api_version, kind)| {
                    KindName::Selector(if api_version.is_empty() {
                        kind
                    } else {
                        format!("{api_version}/{kind}")
                    })
                })]
            }
        };
        let source = |kind: &Option<KindName>| SourcePattern {
            kind: kind.clone(),
            namespace: literal(if form == Form::Clone { &clone["namespace"] } else { &list["namespace"] })
                .filter(|namespace| !namespace.is_empty()),
            name: literal(&clone["name"]).filter(|_| form == Form::Clone),
            selector: LabelSelector::deserialize(selector)
                .ok()
                .filter(|_| fixed_selector)
                .unwrap_or_default(),
        };
        let own: Map<_, _> =
            KEYS.iter().filter_map(|key| Some((key.to_string(), block.get(key)?.clone()))).collect();
        Some(Self {
            template: reader.keep(field, Template::compile(&own.into()))?,
            sources: kinds.iter().filter(|_| form != Form::Data).map(source).collect(),
            kinds: kinds.into_iter().collect(),
            form,
        })
    }

    pub fn queries(&self) -> Vec<&Query> {
        self.template.queries()
    }

    pub fn render(&self, env: &Env, access: &Access, rendered: &mut Rendered) -> Result<(), Failure> {
        let mut block = self.template.render(env)?;
        let data = block["data"].take();
        let namespace = string(&block, "namespace")?;
        if let Form::CloneList { fixed_selector } = self.form {
            return clone_list(&block["cloneList"], namespace, fixed_selector, access, rendered);
        }
        let resource = access.session.resource(string(&block, "apiVersion")?, string(&block, "kind")?)?;
        let destination = Destination { resource, namespace, name: string(&block, "name")? };
        if self.form == Form::Data {
            return rendered.add(access, destination, data, None);
        }
        let clone = &block["clone"];
        let place = access.place(resource, string(clone, "namespace")?, string(clone, "name")?)?;
        if place == access.place(resource, namespace, destination.name)? {
            return Ok(());
        }
        let source = access.get(&place, Failure::SOURCE_MISSING)?;
        rendered.add(access, destination, Value::clone(&source), Some(Instance::of(&source)))
    }
}

fn clone_list(
    list: &Value,
    namespace: &str,
    fixed_selector: bool,
    access: &Access,
    rendered: &mut Rendered,
) -> Result<(), Failure> {
    let selector = Option::<LabelSelector>::deserialize(&list["selector"]).map_err(|_| {
        Failure::lasting("invalid-selector", "the selector's keys and values must be strings")
    })?;
    for kind in items(&list["kinds"]).iter().map(text) {
        let resources = KindName::Selector(kind.clone()).resolve(access.session.catalog);
        let &[resource] = resources.as_slice() else {
            rendered.failures.push(match resources.is_empty() {
                true => access.session.unknown_kind(&kind),
                false => {
                    Failure::lasting("invalid-policy", format!("{kind} names several kinds; give its group"))
                }
            });
            continue;
        };
        // An empty namespace must not come to mean all of them.
        let from = access.place(resource, string(list, "namespace")?, "")?.namespace;
        let to = access.place(resource, namespace, "")?.namespace;
        if from == to {
            continue;
        }
        for source in access.list(resource, &from, selector.clone().unwrap_or_default())?.iter() {
            let destination = Destination { resource, namespace, name: meta(source, "name") };
            rendered.add(access, destination, Value::clone(source), Some(Instance::of(source)))?;
        }
        rendered.mirrors.extend(fixed_selector.then(|| Mirror { kind: Kind::served_by(resource), from, to }));
    }
    Ok(())
}

fn string<'v>(block: &'v Value, key: &str) -> Result<&'v str, Failure> {
    match &block[key] {
        Value::String(text) => Ok(text),
        Value::Null => Ok(""),
        _ => Err(Failure::lasting("invalid-object", format!("{key} must be a string"))),
    }
}
