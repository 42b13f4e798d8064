//! A rule's `context`. An entry loads when it is first read, sees those before it, and may take the name
//! of one; so an entry that is broken and unused does no harm.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;

use serde_json::{Value, json};

use crate::expr::template::{Query, Template, Text};
use crate::expr::{Budget, Env, Error, ErrorKind, Scope};
use crate::generate::access::{Access, NOT_FOUND};
use crate::generate::plan::{Failure, text};
use crate::generate::policy::Reader;
use crate::generate::trigger::Evaluation;
use crate::generate::usage::Usage;

/// How many entries may wait for one another, since each waits on the stack.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Entries {
    list: Vec<Entry>,
    /// The positions of each name, ascending.
    positions: HashMap<String, Vec<usize>>,
}

struct Entry {
    name: String,
    loader: Result<Loader, Error>,
    usage: Usage,
}

enum Loader {
    Variable {
        value: Option<Template>,
        path: Option<Query>,
        default: Option<Template>,
    },
    ConfigMap {
        namespace: Text,
        name: Text,
    },
    /// `url` is the `urlPath`, or else the service's; `rest` is the block without it.
    ApiCall {
        url: Text,
        to_service: bool,
        rest: Template,
        path: Option<Query>,
        default: Value,
    },
    Global {
        name: Text,
        path: Option<Query>,
    },
}

impl Entries {
    /// `outer` gives the usage of the names that are declared around these.
    pub fn read(
        list: &Value,
        field: &str,
        outer: &dyn Fn(&str) -> Option<Usage>,
        reader: &mut Reader,
    ) -> Self {
        let mut entries = Self::default();
        for body in reader.list(list, field) {
            let loader = Loader::read(body);
            let earlier = |name: &str| entries.usage(name).or_else(|| outer(name));
            let usage = loader.as_ref().map_or(Usage::default(), |loader| loader.usage(earlier));
            let name = text(&body["name"]);
            entries.positions.entry(name.clone()).or_default().push(entries.list.len());
            entries.list.push(Entry { name, loader, usage });
        }
        entries
    }

    pub fn usage(&self, name: &str) -> Option<Usage> {
        self.find(name, self.list.len()).map(|position| self.list[position].usage)
    }

    /// The last entry of that name among the first `count`.
    fn find(&self, name: &str, count: usize) -> Option<usize> {
        self.positions.get(name)?.iter().copied().rfind(|position| *position < count)
    }
}

impl Loader {
    fn read(entry: &Value) -> Result<Self, Error> {
        let template = |value: &Value| (!value.is_null()).then(|| Template::compile(value)).transpose();
        let field = |value: &Value| Text::compile(&text(value));
        let path = |block: &Value| {
            block["jmesPath"].as_str().filter(|path| !path.is_empty()).map(Query::compile).transpose()
        };
        let kinds = ["variable", "configMap", "apiCall", "globalReference", "imageRegistry"];
        let kind = kinds.into_iter().find(|kind| entry[kind].is_object()).unwrap_or_default();
        let block = &entry[kind];
        Ok(match kind {
            "variable" => Self::Variable {
                value: template(&block["value"])?,
                path: path(block)?,
                default: template(&block["default"])?,
            },
            "configMap" => {
                Self::ConfigMap { namespace: field(&block["namespace"])?, name: field(&block["name"])? }
            }
            "apiCall" => {
                let (service, to_service) = (&block["service"], text(&block["urlPath"]).is_empty());
                let rest = json!({
                    "method": block["method"],
                    "data": block["data"],
                    "service": {"headers": service["headers"], "caBundle": service["caBundle"]},
                });
                Self::ApiCall {
                    url: field(if to_service { &service["url"] } else { &block["urlPath"] })?,
                    to_service,
                    rest: Template::compile(&rest)?,
                    path: path(block)?,
                    default: block["default"].clone(),
                }
            }
            "globalReference" => Self::Global { name: field(&block["name"])?, path: path(block)? },
            "imageRegistry" => {
                return Err(Error::syntax("imageRegistry is not supported: policyc asks no registry"));
            }
            _ => return Err(Error::syntax("expected variable, configMap, apiCall or globalReference")),
        })
    }

    fn usage(&self, earlier: impl Fn(&str) -> Option<Usage>) -> Usage {
        let queries: Vec<&Query> = match self {
            Self::Variable { value, path, default } => {
                let queries = value.iter().chain(default).flat_map(Template::queries).chain(path);
                return Usage::of_queries(queries, earlier);
            }
            Self::ConfigMap { namespace, name } => namespace.queries().chain(name.queries()).collect(),
            Self::ApiCall { url, rest, path, .. } => {
                url.queries().chain(rest.queries()).chain(path).collect()
            }
            Self::Global { name, path } => name.queries().chain(path).collect(),
        };
        Usage::of_queries(queries, earlier) | Usage::OUTSIDE
    }

    fn load(&self, env: &Env, Evaluation { access, world, .. }: Evaluation) -> Result<Value, Error> {
        let noted = |failure| Error::from(access.note(failure));
        let narrowed = |data: Value, path: &Option<Query>| match path {
            Some(path) => path.search_in(&data, env),
            None => Ok(data),
        };
        match self {
            Self::Variable { value, path, default } => {
                let found = match (value, path) {
                    (Some(value), _) => narrowed(value.render(env)?, path),
                    (None, Some(path)) => path.search(env),
                    (None, None) => Ok(Value::Null),
                };
                or_default(found, default.as_ref(), env, access)
            }
            Self::ConfigMap { namespace, name } => {
                config_map(access, &namespace.render_text(env)?, &name.render_text(env)?).map_err(noted)
            }
            Self::ApiCall { url, to_service, rest, path, default } => {
                let mut block = rest.render(env)?;
                let place = if *to_service { &mut block["service"]["url"] } else { &mut block["urlPath"] };
                *place = url.render_url(env)?.into();
                match access.api_call(&block) {
                    Ok(data) => narrowed(data, path),
                    // A call that is refused is the policy's fault, which no default hides.
                    Err(failure) if failure.retryable && !default.is_null() => {
                        access.doubtful.set(access.doubtful.get() || failure.code != NOT_FOUND);
                        Ok(default.clone())
                    }
                    Err(failure) => Err(noted(failure)),
                }
            }
            Self::Global { name, path } => {
                let name = name.render_text(env)?;
                let (name, projection) = name.split_once('.').unwrap_or((&name, ""));
                let absent =
                    || Failure::retryable(NOT_FOUND, format!("there is no GlobalContextEntry {name}"));
                let data =
                    access.global_context(name, projection, world).and_then(|data| data.ok_or_else(absent));
                narrowed(data.map_err(noted)?, path)
            }
        }
    }
}

fn or_default(
    found: Result<Value, Error>,
    default: Option<&Template>,
    env: &Env,
    access: &Access,
) -> Result<Value, Error> {
    let value = match (found, default) {
        (Ok(Value::Null), Some(default)) => default.render(env)?,
        (Err(error), Some(default)) if error.kind != ErrorKind::Limit => {
            if matches!(error.kind, ErrorKind::Load { .. }) {
                let failure = access.explain(error.clone().into());
                if failure.code == "outside-namespace" {
                    access.note(failure);
                    return Err(error);
                }
                access.doubtful.set(access.doubtful.get() || failure.code != NOT_FOUND);
            }
            default.render(env)?
        }
        (found, _) => found?,
    };
    if value.is_null() { Err(Error::failed("its value is null, and it has no default")) } else { Ok(value) }
}

fn config_map(access: &Access, namespace: &str, name: &str) -> Result<Value, Failure> {
    let namespace = if namespace.is_empty() && access.bound.is_empty() { "default" } else { namespace };
    let place = access.place(access.session.resource("v1", "ConfigMap")?, namespace, name)?;
    let object = access.get(&place, NOT_FOUND)?;
    Ok(json!({"data": object["data"], "metadata": object["metadata"]}))
}

/// The entries of one evaluation, with what has been loaded so far.
pub struct Context<'a> {
    entries: &'a Entries,
    values: Vec<OnceCell<Result<Value, Error>>>,
    outer: &'a dyn Scope,
    budget: &'a Budget,
    evaluation: Evaluation<'a>,
    depth: Cell<usize>,
}

/// The names of a context's first `count` entries, over those around it.
pub struct Visible<'a> {
    context: &'a Context<'a>,
    count: usize,
}

impl<'a> Context<'a> {
    pub fn new(
        entries: &'a Entries,
        outer: &'a dyn Scope,
        budget: &'a Budget,
        evaluation: Evaluation<'a>,
    ) -> Self {
        let values = vec![OnceCell::new(); entries.list.len()];
        Self { entries, values, outer, budget, evaluation, depth: Cell::new(0) }
    }

    pub fn all(&'a self) -> Visible<'a> {
        Visible { context: self, count: self.values.len() }
    }

    fn load(&'a self, position: usize) -> Result<Value, Error> {
        let Entry { name, loader, .. } = &self.entries.list[position];
        if self.depth.get() == MAX_DEPTH {
            return Err(Error::limit(format!(
                "context entries passed the limit of {MAX_DEPTH} that wait for another"
            )));
        }
        self.depth.set(self.depth.get() + 1);
        let earlier = Visible { context: self, count: position };
        let env = Env::sharing(self.budget, &earlier, self.evaluation.world);
        let loaded =
            loader.as_ref().map_err(Error::clone).and_then(|loader| loader.load(&env, self.evaluation));
        self.depth.set(self.depth.get() - 1);
        loaded.map_err(|error| {
            // `||` reads an absent key as null, which must not hide that an entry failed.
            let kind = if error.kind == ErrorKind::Missing { ErrorKind::Failed } else { error.kind };
            Error { kind, ..error }.within(format_args!("context entry {name:.100}"))
        })
    }
}

impl Scope for Visible<'_> {
    fn get(&self, name: &str) -> Result<Option<&Value>, Error> {
        let context = self.context;
        let Some(position) = context.entries.find(name, self.count) else { return context.outer.get(name) };
        context.values[position]
            .get_or_init(|| context.load(position))
            .as_ref()
            .map(Some)
            .map_err(Error::clone)
    }

    fn names(&self) -> Vec<String> {
        let own = self.context.entries.list[..self.count].iter().map(|entry| entry.name.clone());
        self.context.outer.names().into_iter().chain(own).collect()
    }
}
