//! Type inference from the leaves up. It answers one of two questions, and errs to that one's safe side.

use super::error::{Error, Result};
use super::signatures::{Function, Overload};
use super::syntax::{Access, Item, Literal, Macro, MacroKind, Node};
use super::types::{BOOL, INT, STRING, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// Could a policy run it? Fails only for what is surely wrong; every variable is `dyn`.
    MayRun,
    /// Does the API server of this minor version take it as a matchCondition? Fails whenever unsure.
    SurelyAccepted(u32),
}

/// `x.map(a, {a: a})` doubles a type, so types need a bound of their own.
const MAX_TYPE_SIZE: usize = 24;

pub fn infer(node: &Node, question: Question) -> Result<Type> {
    Checker { question, locals: Vec::new() }.infer(node)
}

struct Checker {
    question: Question,
    locals: Vec<Type>,
}

impl Checker {
    fn proves(&self) -> bool {
        self.question != Question::MayRun
    }

    /// For what this checker cannot follow.
    fn unsure(&self, what: &str) -> Result<Type> {
        if self.proves() { Err(Error::invalid(format!("{what} cannot be checked"))) } else { Ok(Type::Dyn) }
    }

    fn is_available(&self, since: Option<u32>) -> bool {
        match self.question {
            Question::MayRun => true,
            Question::SurelyAccepted(minor) => since.is_some_and(|since| since <= minor),
        }
    }

    fn require(&self, since: Option<u32>, what: &str) -> Result<()> {
        match since {
            _ if self.is_available(since) => Ok(()),
            Some(since) => Err(Error::invalid(format!("{what} needs Kubernetes 1.{since}"))),
            None => Err(Error::invalid(format!("the API server does not have {what}"))),
        }
    }

    fn infer(&mut self, node: &Node) -> Result<Type> {
        let inferred = match node {
            Node::Literal(Literal::Type(name))
                if self.proves() && (name.contains('.') || *name == "optional_type") =>
            {
                self.unsure(name)
            }
            Node::Literal(literal) => Ok(of_literal(literal)),
            Node::Variable(name) => self.variable(name),
            Node::Local(position) => Ok(self.locals[*position].clone()),
            Node::Field(operand, field, access) => self.field(operand, field, *access),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::And(terms) | Node::Or(terms) => {
                terms.iter().try_for_each(|term| self.test(term)).map(|()| BOOL)
            }
            Node::Conditional(parts) => self.conditional(parts),
            Node::Call(function, arguments) => self.call(function, arguments),
            Node::Macro(call) => self.expansion(call),
        }?;
        if inferred.size() > MAX_TYPE_SIZE { self.unsure("so deep a value") } else { Ok(inferred) }
    }

    fn test(&mut self, node: &Node) -> Result<()> {
        match self.infer(node)? {
            found if BOOL.is_compatible_with(&found) => Ok(()),
            found => Err(Error::invalid(format!("expected bool, found {found}"))),
        }
    }

    fn variable(&self, name: &str) -> Result<Type> {
        match name {
            _ if !self.proves() => Ok(Type::Dyn),
            "object" | "oldObject" => Ok(Type::Dyn),
            "request" => Ok(Type::Named("AdmissionRequest")),
            "authorizer" => Ok(Type::Named("Authorizer")),
            "authorizer.requestResource" => Ok(Type::Named("ResourceCheck")),
            "namespaceObject" => Err(Error::invalid("namespaceObject is always null for a webhook")),
            _ => Err(Error::invalid(format!("the API server has no variable {name:.100}"))),
        }
    }

    fn field(&mut self, operand: &Node, field: &str, access: Access) -> Result<Type> {
        let (owner, chained) = match self.infer(operand)? {
            Type::Optional(value) => (Type::clone(&value), true),
            owner => (owner, false),
        };
        let value = match &owner {
            Type::Dyn | Type::Open => Some(Type::Dyn),
            Type::Map(_, value) => Some(Type::clone(value)),
            Type::Named(structure) => request_field(structure, field),
            _ => None,
        };
        let value = value.ok_or_else(|| Error::invalid(format!("{owner} has no field {field:.100}")))?;
        match access {
            Access::Presence => Ok(BOOL),
            Access::Required if !chained => Ok(value),
            _ => self.require(Some(29), "optional syntax").map(|()| value.optional()),
        }
    }

    fn item(&mut self, item: &Item) -> Result<Type> {
        match self.infer(&item.value)? {
            value if !item.optional => Ok(value),
            Type::Optional(value) => Ok(Type::clone(&value)),
            Type::Dyn | Type::Open => self.unsure("an optional element of unknown type"),
            found => Err(Error::invalid(format!("expected an optional after ?, found {found}"))),
        }
    }

    /// The type of a literal's elements, keys or values. Only policies may mix them.
    fn common(&self, types: Vec<Type>) -> Result<Type> {
        let mut types = types.into_iter();
        let first = types.next().unwrap_or(Type::Open);
        match types.find(|other| !first.is_exactly(other)) {
            None => Ok(first),
            Some(_) if !self.proves() => Ok(Type::Dyn),
            Some(other) => {
                Err(Error::invalid(format!("a literal mixes {first} and {other}; wrap each in dyn()")))
            }
        }
    }

    fn list(&mut self, items: &[Item]) -> Result<Type> {
        let types = items.iter().map(|item| self.item(item)).collect::<Result<_>>()?;
        Ok(self.common(types)?.list())
    }

    fn map(&mut self, entries: &[(Node, Item)]) -> Result<Type> {
        let entry = |(key, item): &(Node, Item)| Ok((self.infer(key)?, self.item(item)?));
        let (keys, values) = entries.iter().map(entry).collect::<Result<(Vec<_>, Vec<_>)>>()?;
        Ok(Type::map(self.common(keys)?, self.common(values)?))
    }

    fn conditional(&mut self, [test, then, otherwise]: &[Node; 3]) -> Result<Type> {
        self.test(test)?;
        let (then, otherwise) = (self.infer(then)?, self.infer(otherwise)?);
        then.join(&otherwise)
            .ok_or_else(|| Error::invalid(format!("the branches of ?: are {then} and {otherwise}")))
    }

    fn call(&mut self, function: &Function, arguments: &[Node]) -> Result<Type> {
        let since = function.overloads.iter().filter_map(|overload| overload.since).min();
        self.require(since, &format!("{}()", function.label()))?;
        if function.name == ".format" {
            let clauses = format_clauses(arguments)?;
            if self.proves() {
                return self.format(clauses);
            }
        }
        let types = arguments.iter().map(|argument| self.infer(argument)).collect::<Result<Vec<_>>>()?;
        if function.name == ".orValue" && types.len() == 2 && !self.proves() {
            // Kyverno allows it on a plain value, and with a fallback of another type.
            return Ok(Type::Dyn);
        }
        let available = function.overloads.iter().filter(|overload| self.is_available(overload.since));
        let mut results = available.filter_map(|overload| self.result(overload, &types));
        let Some(first) = results.next() else {
            let types: Vec<_> = types.iter().take(8).map(Type::to_string).collect();
            return Err(Error::invalid(format!(
                "`{}` cannot be applied to ({})",
                function.label(),
                types.join(", ")
            )));
        };
        if function.name == "_[?_]" && types.first() == Some(&Type::Dyn) && !self.proves() {
            // cel-go cannot tell a list's overload from a map's here, and so forgets that the result is optional.
            return Ok(Type::Dyn);
        }
        match results.all(|other| first.is_exactly(&other)) {
            true => Ok(first),
            // The API server settles an open type by the order of its overloads.
            false if types.iter().any(Type::is_open) => {
                self.unsure("an operation on an empty or untyped value")
            }
            false => Ok(Type::Dyn),
        }
    }

    fn result(&self, overload: &Overload, arguments: &[Type]) -> Option<Type> {
        let Some(parameters) = &overload.parameters else { return Some(overload.result.clone()) };
        // In a policy, a `dyn` may be a variable that Kyverno knows as list(dyn): infer nothing from beside it.
        let unbound = if !self.proves() && arguments.contains(&Type::Dyn) { Type::Dyn } else { Type::Open };
        let mut bindings = [unbound.clone(), unbound];
        let fits = parameters.len() == arguments.len()
            && parameters
                .iter()
                .zip(arguments)
                .all(|(parameter, argument)| parameter.accepts(argument, &mut bindings));
        fits.then(|| overload.result.bound(&bindings))
    }

    /// The API server checks a literal format against its arguments, which may be of mixed types.
    fn format(&mut self, clauses: Option<Clauses>) -> Result<Type> {
        let Some(clauses) = clauses else { return self.unsure("format() without a literal format and list") };
        for (clause, item) in clauses {
            match (clause, self.infer(&item.value)?) {
                (Some('s' | 'd'), Type::Dyn | Type::Named("int"))
                | (Some('s'), Type::Named("string" | "bool"))
                    if !item.optional => {}
                _ => return self.unsure("format() beyond %s and %d on simple values"),
            }
        }
        Ok(STRING)
    }

    /// The types of the variables that a macro binds.
    fn bound_by(&self, call: &Macro, target: Type) -> Result<Vec<Type>> {
        let wrong = |wanted| Err(Error::invalid(format!("expected {wanted}, found {target}")));
        let mut bound = match (call.kind, &target) {
            (MacroKind::Bind, _) => vec![target.clone()],
            (MacroKind::OptMap | MacroKind::OptFlatMap, Type::Optional(value)) => vec![Type::clone(value)],
            (MacroKind::OptMap | MacroKind::OptFlatMap, Type::Dyn | Type::Open) => vec![Type::Open],
            (MacroKind::OptMap | MacroKind::OptFlatMap, _) => return wrong("an optional"),
            (_, Type::List(element)) if call.two_variables => vec![INT, Type::clone(element)],
            (_, Type::List(element)) => vec![Type::clone(element)],
            (_, Type::Map(key, value)) => vec![Type::clone(key), Type::clone(value)],
            (_, Type::Dyn | Type::Open) => vec![Type::Dyn, Type::Dyn],
            _ => return wrong("a list or a map"),
        };
        bound.truncate(1 + usize::from(call.two_variables));
        let settled = |variable: Type| match variable {
            // The API server takes the name of such a variable for that of a type.
            Type::Named("type") => self.unsure("a macro over types"),
            // Each use of an open variable would settle it for the others.
            _ if variable.is_open() => self.unsure("a macro over an empty or untyped value"),
            _ => Ok(variable),
        };
        bound.into_iter().map(settled).collect()
    }

    fn expansion(&mut self, call: &Macro) -> Result<Type> {
        match call.kind {
            MacroKind::Bind => self.require(None, "cel.bind()")?,
            MacroKind::SortBy => self.require(None, "sortBy()")?,
            _ if call.two_variables => self.require(Some(33), "a macro with two variables")?,
            _ => {}
        }
        let target = self.infer(&call.target)?;
        let outer = self.locals.len();
        self.locals.extend(self.bound_by(call, target)?);
        let first = self.locals[outer].clone();
        call.filter.iter().try_for_each(|filter| self.test(filter))?;
        let body = &call.body;
        let result = match call.kind {
            MacroKind::All | MacroKind::Exists | MacroKind::ExistsOne => self.test(body).map(|()| BOOL),
            MacroKind::Filter => self.test(body).map(|()| first.list()),
            MacroKind::SortBy => self.infer(body).map(|_| first.list()),
            MacroKind::ToList => self.infer(body).map(Type::list),
            MacroKind::ToMap => self.infer(body).map(|value| Type::map(first, value)),
            MacroKind::OptMap => self.infer(body).map(Type::optional),
            MacroKind::Bind => self.infer(body),
            MacroKind::ToEntries | MacroKind::OptFlatMap => match (call.kind, self.infer(body)?) {
                (MacroKind::ToEntries, found @ Type::Map(..))
                | (MacroKind::OptFlatMap, found @ Type::Optional(_)) => Ok(found),
                _ => self.unsure("the body of this macro"),
            },
        };
        self.locals.truncate(outer);
        result
    }
}

/// The character after each `%` of a format, with its argument.
type Clauses<'n> = Vec<(Option<char>, &'n Item)>;

/// `None` unless both the format and its list are literals.
fn format_clauses(arguments: &[Node]) -> Result<Option<Clauses<'_>>> {
    let [Node::Literal(Literal::String(format)), Node::List(items)] = arguments else { return Ok(None) };
    let clauses: Vec<_> =
        format.replace("%%", "").split('%').skip(1).map(|clause| clause.chars().next()).collect();
    if clauses.len() != items.len() {
        return Err(Error::invalid("format() needs one argument for each clause"));
    }
    Ok(Some(clauses.into_iter().zip(items).collect()))
}

fn of_literal(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => BOOL,
        Literal::Int(_) => INT,
        Literal::Uint(_) => Type::Named("uint"),
        Literal::Double(_) => Type::Named("double"),
        Literal::String(_) => STRING,
        Literal::Bytes(_) => Type::Named("bytes"),
        Literal::Type(_) => Type::Named("type"),
    }
}

/// `request` as the API server declares it: no `uid`, and no objects.
fn request_field(structure: &str, field: &str) -> Option<Type> {
    Some(match (structure, field) {
        ("AdmissionRequest", "kind" | "requestKind") => Type::Named("GroupVersionKind"),
        ("AdmissionRequest", "resource" | "requestResource") => Type::Named("GroupVersionResource"),
        ("AdmissionRequest", "userInfo") => Type::Named("UserInfo"),
        ("AdmissionRequest", "dryRun") => BOOL,
        ("AdmissionRequest", "options") => Type::Dyn,
        ("AdmissionRequest", "subResource" | "requestSubResource" | "name" | "namespace" | "operation")
        | ("GroupVersionKind", "group" | "version" | "kind")
        | ("GroupVersionResource", "group" | "version" | "resource")
        | ("UserInfo", "username" | "uid") => STRING,
        ("UserInfo", "groups") => STRING.list(),
        ("UserInfo", "extra") => Type::map(STRING, STRING.list()),
        _ => return None,
    })
}
