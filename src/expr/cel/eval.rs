//! Walks the tree: names, fields, literals, logic and macros. Functions are in `library`.

use super::budget::Budget;
use super::error::{Error, ErrorKind, Result};
use super::gaps::Use;
use super::library;
use super::scope::{Scope, VARIABLES, is_authorizer};
use super::syntax::{Access, Item, Literal, Macro, MacroKind, Node};
use super::value::{Entries, Key, NONE, Value};

/// Of nodes, through all the variables that are being evaluated at once.
const MAX_NESTING: usize = 256;

/// One program's evaluation.
pub struct Frame<'s, 'a> {
    scope: &'s Scope<'a>,
    budget: &'s Budget,
    visible: usize,
    locals: Vec<Local<'s, 'a>>,
}

enum Local<'s, 'a> {
    Known(Result<Value<'a>>),
    /// What `cel.bind` binds is evaluated on first use: it may fail, or generate objects.
    Pending(&'s Node),
}

pub fn truth(value: &Value) -> Result<bool> {
    match value {
        Value::Bool(value) => Ok(*value),
        other => Err(Error::failed(format!("expected bool, found {}", other.type_name()))),
    }
}

/// `||` if `decisive` is true, else `&&`. A decisive term wins over errors, in any position.
pub fn decide(decisive: bool, terms: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    let mut undecided: Option<Error> = None;
    for term in terms {
        match term {
            Ok(value) if value == decisive => return Ok(decisive),
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::Limit => return Err(error),
            // An unknown term might have been decisive, so it outranks an error.
            Err(error) if error.kind == ErrorKind::Unknown || undecided.is_none() => undecided = Some(error),
            Err(_) => {}
        }
    }
    undecided.map_or(Ok(!decisive), Err)
}

impl<'s, 'a> Frame<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>, visible: usize) -> Self {
        Self { scope, budget: &scope.context.budget, visible, locals: Vec::new() }
    }

    pub fn eval(&mut self, node: &'s Node) -> Result<Value<'a>> {
        let usage =
            if matches!(node, Node::Field(.., Access::Presence)) { Use::Presence } else { Use::Whole };
        self.eval_for(usage, node)
    }

    fn eval_for(&mut self, usage: Use, node: &'s Node) -> Result<Value<'a>> {
        self.scope.gaps.admit(node, usage, &self.scope.bound)?;
        self.operand(node)
    }

    /// Evaluates a node even if parts of its value are unknown.
    fn operand(&mut self, node: &'s Node) -> Result<Value<'a>> {
        self.budget.step(1)?;
        let depth = self.scope.depth.get();
        if depth == MAX_NESTING {
            return Err(Error::limit(format!(
                "evaluation nests deeper than the limit of {MAX_NESTING} levels"
            )));
        }
        self.scope.depth.set(depth + 1);
        let value = match node.as_selection() {
            Some((operand, field, access)) => self.field(operand, field, access),
            None => self.other(node),
        };
        self.scope.depth.set(depth);
        value
    }

    fn other(&mut self, node: &'s Node) -> Result<Value<'a>> {
        match node {
            Node::Literal(literal) => Ok(literal.into()),
            Node::Variable(name) => self.variable(name),
            Node::Local(position) => self.local(*position),
            Node::Field(operand, field, access) => self.field(operand, field, *access),
            Node::List(items) => {
                self.budget.try_list(items.iter().filter_map(|item| self.item(item).transpose()))
            }
            Node::Map(entries) => self.map(entries),
            Node::And(terms) => decide(false, terms.iter().map(|term| self.test(term))).map(Value::Bool),
            Node::Or(terms) => decide(true, terms.iter().map(|term| self.test(term))).map(Value::Bool),
            Node::Conditional(parts) => {
                self.test(&parts[0]).and_then(|holds| self.eval(&parts[if holds { 1 } else { 2 }]))
            }
            Node::Call(function, arguments) => match (function.name, arguments.as_slice()) {
                (
                    "_==_" | "_!=_",
                    [value, Node::Literal(Literal::Null)] | [Node::Literal(Literal::Null), value],
                ) => {
                    let is_null =
                        self.eval_for(Use::Presence, value).map(|value| matches!(value, Value::Null));
                    is_null.map(|is_null| Value::Bool(is_null == (function.name == "_==_")))
                }
                (".or" | ".orValue", [first, fallback]) => {
                    self.fall_back(first, fallback, function.name == ".orValue")
                }
                _ => self
                    .arguments(arguments)
                    .and_then(|values| library::call(&self.scope.context, function, &values)),
            },
            Node::Macro(call) => self.expansion(call),
        }
    }

    fn test(&mut self, node: &'s Node) -> Result<bool> {
        truth(&self.eval(node)?)
    }

    fn arguments(&mut self, nodes: &'s [Node]) -> Result<Vec<Value<'a>>> {
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            values.push(self.eval(node)?);
        }
        Ok(values)
    }

    fn fall_back(&mut self, first: &'s Node, fallback: &'s Node, unwrap: bool) -> Result<Value<'a>> {
        match self.eval(first)? {
            Value::Optional(None) => self.eval(fallback),
            Value::Optional(Some(inner)) if unwrap => Ok(inner.content.clone()),
            // Kyverno and the API server both hand back a plain value as it is.
            value => Ok(value),
        }
    }

    fn local(&mut self, position: usize) -> Result<Value<'a>> {
        let node = match &self.locals[position] {
            Local::Known(value) => return value.clone(),
            Local::Pending(node) => *node,
        };
        let mut inner = self.locals.split_off(position);
        let value = self.eval(node);
        inner[0] = Local::Known(value.clone());
        self.locals.append(&mut inner);
        value
    }

    fn variable(&mut self, name: &str) -> Result<Value<'a>> {
        match (self.scope.definitions, self.scope.bound.get(name)) {
            _ if is_authorizer(name) => Err(Error::unknown("the authorizer")),
            (Some(definitions), _) if name == VARIABLES => {
                let mut entries = Entries::new();
                for (name, _) in &definitions[..self.visible] {
                    entries.extend(self.definition(name)?.map(|value| (Key::string(name.as_str()), value)));
                }
                self.budget.map(entries)
            }
            (_, Some(json)) => Ok(Value::from(*json)),
            _ => Err(self.scope.undeclared(name)),
        }
    }

    fn definition(&self, name: &str) -> Result<Option<Value<'a>>> {
        let definitions = &self.scope.definitions.unwrap_or_default()[..self.visible];
        self.budget.scan(definitions.len())?;
        let Some(index) = definitions.iter().rposition(|(defined, _)| defined == name) else {
            return Ok(None);
        };
        let value = self.scope.computed[index].get_or_init(|| {
            self.scope.value(&definitions[index].1, index).map_err(|error| {
                match error.message.starts_with(VARIABLES) {
                    true => error,
                    false => Error { message: format!("{VARIABLES}.{name}: {}", error.message), ..error },
                }
            })
        });
        value.clone().map(Some)
    }

    fn field(&mut self, operand: &'s Node, field: &str, mut access: Access) -> Result<Value<'a>> {
        let found = match operand {
            Node::Variable(name) if name == VARIABLES && self.scope.definitions.is_some() => {
                self.definition(field)?
            }
            _ => {
                let mut owner = self.operand(operand)?;
                if let Value::Optional(inner) = &owner {
                    owner = inner.as_ref().map_or(Value::Null, |inner| inner.content.clone());
                    access = if access == Access::Required { Access::Optional } else { access };
                }
                match owner {
                    Value::Map(map) => map.field(field),
                    Value::List(_) => return Err(Error::failed(format!("a list has no field {field:.100}"))),
                    _ if access != Access::Required => None,
                    other => {
                        return Err(Error::failed(format!(
                            "no such key: {field:.100}, in a {}",
                            other.type_name()
                        )));
                    }
                }
            }
        };
        match access {
            Access::Required => found.ok_or_else(|| Error::failed(format!("no such key: {field:.100}"))),
            Access::Optional => self.budget.optional(found),
            Access::Presence => Ok(Value::Bool(found.is_some())),
        }
    }

    fn item(&mut self, item: &'s Item) -> Result<Option<Value<'a>>> {
        let value = self.eval(&item.value)?;
        if item.optional { unwrap(&value) } else { Ok(Some(value)) }
    }

    fn map(&mut self, written: &'s [(Node, Item)]) -> Result<Value<'a>> {
        let mut entries = Entries::new();
        for (key, item) in written {
            let key = self.eval(key)?;
            self.budget.scan(key.as_str().map_or(0, str::len))?;
            let key = key
                .as_key()
                .ok_or_else(|| Error::failed(format!("a {} cannot be a key", key.type_name())))?;
            match self.item(item)? {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        self.budget.map(entries)
    }

    fn expansion(&mut self, call: &'s Macro) -> Result<Value<'a>> {
        if call.kind == MacroKind::Bind {
            return self.with(Local::Pending(&call.target), &call.body);
        }
        let target = self.eval(&call.target)?;
        match (call.kind, &target) {
            (MacroKind::OptMap | MacroKind::OptFlatMap, _) => match unwrap(&target)? {
                None => Ok(NONE),
                Some(value) if call.kind == MacroKind::OptFlatMap => {
                    self.with(Local::Known(Ok(value)), &call.body)
                }
                Some(value) => self
                    .with(Local::Known(Ok(value)), &call.body)
                    .and_then(|mapped| self.budget.optional(Some(mapped))),
            },
            (_, Value::List(list)) => self.fold(
                call,
                &mut list.iter().enumerate().map(|(index, item)| (Value::count(index), item)),
                false,
            ),
            (_, Value::Map(map)) => {
                self.fold(call, &mut map.iter().map(|(key, value)| (key.into(), value)), true)
            }
            (_, other) => {
                Err(Error::failed(format!("expected a list or a map, found {}", other.type_name())))
            }
        }
    }

    fn with(&mut self, local: Local<'s, 'a>, body: &'s Node) -> Result<Value<'a>> {
        self.locals.push(local);
        let value = self.eval(body);
        self.locals.pop();
        value
    }

    /// The macro's first variable and its body for one element, unless the filter drops it.
    fn round(&mut self, call: &'s Macro, (key, value): Pair<'a>, by_key: bool) -> Result<Option<Pair<'a>>> {
        let outer = self.locals.len();
        let first = if call.two_variables || by_key { key } else { value.clone() };
        self.locals.push(Local::Known(Ok(first.clone())));
        self.locals.extend(call.two_variables.then_some(Local::Known(Ok(value))));
        let body = match call.filter.as_ref().map_or(Ok(true), |filter| self.test(filter)) {
            Ok(true) => self.eval(&call.body).map(Some),
            dropped => dropped.map(|_| None),
        };
        self.locals.truncate(outer);
        Ok(body?.map(|body| (first, body)))
    }

    fn fold(
        &mut self,
        call: &'s Macro,
        elements: &mut dyn Iterator<Item = Pair<'a>>,
        by_key: bool,
    ) -> Result<Value<'a>> {
        let budget = self.budget;
        let mut rounds = std::iter::from_fn(|| {
            loop {
                if let Some(round) = self.round(call, elements.next()?, by_key).transpose() {
                    return Some(round);
                }
            }
        });
        gather(call.kind, &mut rounds, budget)
    }
}

type Pair<'a> = (Value<'a>, Value<'a>);

/// Makes a macro's result of its first variable and its body in each round.
fn gather<'a>(
    kind: MacroKind,
    rounds: &mut dyn Iterator<Item = Result<Pair<'a>>>,
    budget: &Budget,
) -> Result<Value<'a>> {
    let chosen = |round: Result<Pair<'a>>| {
        round.and_then(|(first, body)| Ok(truth(&body)?.then_some(first))).transpose()
    };
    match kind {
        MacroKind::All | MacroKind::Exists => {
            decide(kind == MacroKind::Exists, rounds.map(|round| truth(&round?.1))).map(Value::Bool)
        }
        MacroKind::ExistsOne => rounds
            .filter_map(chosen)
            .try_fold(0, |count, one| one.map(|_| count + 1))
            .map(|count| Value::Bool(count == 1)),
        MacroKind::Filter => budget.try_list(rounds.filter_map(chosen)),
        MacroKind::SortBy => {
            rounds.collect::<Result<_>>().and_then(|keyed| library::sort_by_key(keyed, budget))
        }
        MacroKind::ToMap | MacroKind::ToEntries => to_map(kind, rounds, budget),
        _ => budget.try_list(rounds.map(|round| Ok(round?.1))),
    }
}

fn to_map<'a>(
    kind: MacroKind,
    rounds: &mut dyn Iterator<Item = Result<Pair<'a>>>,
    budget: &Budget,
) -> Result<Value<'a>> {
    let mut entries = Entries::new();
    for round in rounds {
        let added: Vec<_> = match (kind, round?) {
            (MacroKind::ToMap, (key, value)) => key.as_key().map(|key| (key, value)).into_iter().collect(),
            (_, (_, Value::Map(map))) => map.iter().collect(),
            (_, (_, other)) => {
                return Err(Error::failed(format!("expected a map, found {}", other.type_name())));
            }
        };
        budget.step(added.len())?;
        if added.into_iter().any(|(key, value)| entries.insert(key, value).is_some()) {
            return Err(Error::failed("transformMapEntry() yields a key twice"));
        }
    }
    budget.map(entries)
}

pub fn unwrap<'a>(optional: &Value<'a>) -> Result<Option<Value<'a>>> {
    match optional {
        Value::Optional(inner) => Ok(inner.as_ref().map(|inner| inner.content.clone())),
        other => Err(Error::failed(format!("expected an optional, found {}", other.type_name()))),
    }
}
