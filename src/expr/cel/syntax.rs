//! Text to a tree. The `cel` crate parses; macros stay whole nodes, and names are resolved here once.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};

use super::error::{Error, Result};
use super::signatures::{self, Function};
use crate::caller;

/// In characters; the API server's own limit.
pub const MAX_LENGTH: usize = 100_000;
pub const MAX_DEPTH: u16 = 96;

const TYPE_NAMES: [&str; 15] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "net.CIDR",
    "net.IP",
];

#[derive(Debug)]
pub enum Node {
    Literal(Literal),
    /// A name that the caller binds.
    Variable(String),
    /// A name that a macro binds, by its position among those in scope, outermost first.
    Local(usize),
    /// `a.b`, `a.?b` or `has(a.b)`.
    Field(Box<Node>, String, Access),
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    And(Vec<Node>),
    Or(Vec<Node>),
    Conditional(Box<[Node; 3]>),
    /// A function or an operator. A receiver is the first argument.
    Call(&'static Function, Vec<Node>),
    Macro(Box<Macro>),
}

#[derive(Debug)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    Type(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Required,
    Optional,
    Presence,
}

/// An element or entry of a literal; an optional one (`?x`) is left out when it is empty.
#[derive(Debug)]
pub struct Item {
    pub value: Node,
    pub optional: bool,
}

#[derive(Debug)]
pub struct Macro {
    pub kind: MacroKind,
    pub target: Node,
    /// Binds an index and an element, or a key and a value.
    pub two_variables: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    SortBy,
    OptMap,
    OptFlatMap,
    Bind,
}

impl Node {
    /// Calls `visit` on this node and all below it, until it fails.
    pub fn walk<'n, E>(&'n self, visit: &mut impl FnMut(&'n Node) -> Result<(), E>) -> Result<(), E> {
        visit(self)?;
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::Local(_) => Ok(()),
            Self::Field(operand, ..) => operand.walk(visit),
            Self::List(items) => items.iter().try_for_each(|item| item.value.walk(visit)),
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, item)| [key, &item.value])
                .try_for_each(|node| node.walk(visit)),
            Self::And(nodes) | Self::Or(nodes) | Self::Call(_, nodes) => {
                nodes.iter().try_for_each(|node| node.walk(visit))
            }
            Self::Conditional(nodes) => nodes.iter().try_for_each(|node| node.walk(visit)),
            Self::Macro(call) => [&call.target, &call.body]
                .into_iter()
                .chain(&call.filter)
                .try_for_each(|node| node.walk(visit)),
        }
    }

    /// `a.b`, `a.?b`, `has(a.b)`, `a['b']` or `a[?'b']`, taken apart.
    pub fn as_selection(&self) -> Option<(&Node, &str, Access)> {
        match self {
            Self::Field(operand, field, access) => Some((operand, field, *access)),
            Self::Call(function, arguments) => match (function.name, arguments.as_slice()) {
                ("_[_]", [operand, key]) => Some((operand, key.as_string()?, Access::Required)),
                ("_[?_]", [operand, key]) => Some((operand, key.as_string()?, Access::Optional)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn as_string(&self) -> Option<&str> {
        match self {
            Self::Literal(Literal::String(text)) => Some(text),
            _ => None,
        }
    }
}

pub fn parse(text: &str) -> Result<Node> {
    static WITHOUT_MACROS: LazyLock<cel::Env> = LazyLock::new(cel::Env::default);

    caller::stop_if_gone();
    if text.len() > MAX_LENGTH && text.chars().count() > MAX_LENGTH {
        return Err(Error::limit(format!(
            "the expression is longer than the limit of {MAX_LENGTH} characters"
        )));
    }
    let parser = WITHOUT_MACROS.parser().max_recursion_depth(MAX_DEPTH).error_recovery_limit(1);
    let tree = parser.parse(text).map_err(|failure| {
        if failure.errors.iter().any(|error| error.msg.to_lowercase().contains("recursion")) {
            return Error::limit(format!("the expression nests deeper than the limit of {MAX_DEPTH} levels"));
        }
        match failure.errors.iter().find(|error| error.pos.0 > 0).or(failure.errors.first()) {
            Some(error) => {
                Error::invalid(format!("line {}, column {}: {:.200}", error.pos.0, error.pos.1, error.msg))
            }
            None => Error::invalid("syntax error"),
        }
    })?;
    Lowering::default().node(&tree)
}

#[derive(Default)]
struct Lowering<'t> {
    locals: Vec<&'t str>,
}

impl<'t> Lowering<'t> {
    fn node(&mut self, tree: &'t IdedExpr) -> Result<Node> {
        Ok(match &tree.expr {
            Expr::Literal(value) => Node::Literal(literal(value)),
            Expr::Ident(name) => match self.locals.iter().rposition(|local| local == name) {
                Some(position) => Node::Local(position),
                None => type_named(name).unwrap_or_else(|| Node::Variable(name.clone())),
            },
            Expr::Select(select) => match Self::dotted_name(tree) {
                Some(named) => named,
                None => {
                    Node::Field(Box::new(self.node(&select.operand)?), select.field.clone(), Access::Required)
                }
            },
            Expr::List(list) => {
                let item = |(index, element)| {
                    let optional = list.optional_indices.binary_search(&index).is_ok();
                    Ok(Item { value: self.node(element)?, optional })
                };
                Node::List(list.elements.iter().enumerate().map(item).collect::<Result<_>>()?)
            }
            Expr::Map(map) => {
                Node::Map(map.entries.iter().map(|entry| self.entry(&entry.expr)).collect::<Result<_>>()?)
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Struct(message) => {
                return Err(Error::invalid(format!("unknown type {}", message.type_name)));
            }
            Expr::Comprehension(_) | Expr::Unspecified => return Err(Error::invalid("syntax error")),
        })
    }

    fn entry(&mut self, entry: &'t EntryExpr) -> Result<(Node, Item)> {
        let EntryExpr::MapEntry(entry) = entry else { return Err(Error::invalid("syntax error")) };
        Ok((self.node(&entry.key)?, Item { value: self.node(&entry.value)?, optional: entry.optional }))
    }

    /// The few selections that are one name, even under a macro's variable: a type, or the second authorizer.
    fn dotted_name(tree: &IdedExpr) -> Option<Node> {
        let (mut parts, mut rest) = (Vec::new(), tree);
        while let (Expr::Select(select), 0..2) = (&rest.expr, parts.len()) {
            parts.insert(0, select.field.as_str());
            rest = &select.operand;
        }
        let root = identifier(rest).filter(|root| ["authorizer", "google", "net"].contains(root))?;
        match format!("{root}.{}", parts.join(".")) {
            name if name == "authorizer.requestResource" => Some(Node::Variable(name)),
            name => type_named(&name),
        }
    }

    fn call(&mut self, call: &'t CallExpr) -> Result<Node> {
        let name = call.func_name.as_str();
        match (call.target.as_deref(), name, call.args.as_slice()) {
            (None, operators::LOGICAL_AND, _) => Ok(Node::And(self.terms(call)?)),
            (None, operators::LOGICAL_OR, _) => Ok(Node::Or(self.terms(call)?)),
            (None, operators::CONDITIONAL, [test, then, otherwise]) => {
                Ok(Node::Conditional(Box::new([self.node(test)?, self.node(then)?, self.node(otherwise)?])))
            }
            (
                None,
                operators::OPT_SELECT,
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }],
            ) => Ok(Node::Field(Box::new(self.node(operand)?), field.inner().to_owned(), Access::Optional)),
            (None, "has", [argument]) => match &argument.expr {
                Expr::Select(select) => Ok(Node::Field(
                    Box::new(self.node(&select.operand)?),
                    select.field.clone(),
                    Access::Presence,
                )),
                _ => Err(Error::invalid("has() takes a field selection, such as has(object.spec)")),
            },
            (None, _, arguments) => self.function(name, None, arguments),
            (Some(target), "bind", [variable, value, body]) if identifier(target) == Some("cel") => {
                self.expand(MacroKind::Bind, value, std::slice::from_ref(variable), None, body)
            }
            (Some(target), _, arguments) => {
                if let Some((kind, bound)) = macro_named(name, arguments.len())
                    && let (variables, [filter @ .., body]) = arguments.split_at(bound)
                {
                    return self.expand(kind, target, variables, filter.first(), body);
                }
                match identifier(target).map(|library| format!("{library}.{name}")) {
                    Some(qualified) if signatures::find(&qualified).is_some() => {
                        self.function(&qualified, None, arguments)
                    }
                    _ => self.function(&format!(".{name}"), Some(target), arguments),
                }
            }
        }
    }

    /// The operands of a chain of one logical operator, which the parser gives as a balanced tree.
    fn terms(&mut self, call: &'t CallExpr) -> Result<Vec<Node>> {
        let mut terms = Vec::new();
        for argument in &call.args {
            match &argument.expr {
                Expr::Call(inner) if inner.func_name == call.func_name => {
                    terms.append(&mut self.terms(inner)?)
                }
                _ => terms.push(self.node(argument)?),
            }
        }
        Ok(terms)
    }

    fn function(
        &mut self,
        name: &str,
        receiver: Option<&'t IdedExpr>,
        arguments: &'t [IdedExpr],
    ) -> Result<Node> {
        let function = signatures::find(name).ok_or_else(|| signatures::unknown(name))?;
        let arguments = receiver.into_iter().chain(arguments).map(|argument| self.node(argument));
        Ok(Node::Call(function, arguments.collect::<Result<_>>()?))
    }

    fn expand(
        &mut self,
        kind: MacroKind,
        target: &'t IdedExpr,
        variables: &'t [IdedExpr],
        filter: Option<&'t IdedExpr>,
        body: &'t IdedExpr,
    ) -> Result<Node> {
        let target = self.node(target)?;
        let outer = self.locals.len();
        for variable in variables {
            // `__result__` is the accumulator of the API server's own expansion.
            let fresh = |name: &&str| {
                *name != "__result__" && !name.starts_with('.') && !self.locals[outer..].contains(name)
            };
            let name = identifier(variable).filter(fresh);
            self.locals.push(
                name.ok_or_else(|| Error::invalid("a macro's variables must be distinct, simple names"))?,
            );
        }
        let (filter, body) = (filter.map(|filter| self.node(filter)).transpose()?, self.node(body)?);
        self.locals.truncate(outer);
        Ok(Node::Macro(Box::new(Macro { kind, target, two_variables: variables.len() == 2, filter, body })))
    }
}

/// The macro that a method call is, and how many of its first arguments are variables.
pub fn macro_named(name: &str, arguments: usize) -> Option<(MacroKind, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (MacroKind::All, arguments - 1),
        ("exists", 2 | 3) => (MacroKind::Exists, arguments - 1),
        ("exists_one", 2 | 3) | ("existsOne", 3) => (MacroKind::ExistsOne, arguments - 1),
        ("filter", 2) => (MacroKind::Filter, 1),
        ("map", 2 | 3) => (MacroKind::ToList, 1),
        ("transformList", 3 | 4) => (MacroKind::ToList, 2),
        ("transformMap", 3 | 4) => (MacroKind::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (MacroKind::ToEntries, 2),
        ("sortBy", 2) => (MacroKind::SortBy, 1),
        ("optMap", 2) => (MacroKind::OptMap, 1),
        ("optFlatMap", 2) => (MacroKind::OptFlatMap, 1),
        _ => return None,
    })
}

fn identifier(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

fn type_named(name: &str) -> Option<Node> {
    TYPE_NAMES.iter().find(|known| **known == name).map(|known| Node::Literal(Literal::Type(known)))
}

fn literal(value: &LiteralValue) -> Literal {
    match value {
        LiteralValue::Null => Literal::Null,
        LiteralValue::Boolean(value) => Literal::Bool(*value.inner()),
        LiteralValue::Int(value) => Literal::Int(*value.inner()),
        LiteralValue::UInt(value) => Literal::Uint(*value.inner()),
        LiteralValue::Double(value) => Literal::Double(*value.inner()),
        LiteralValue::String(value) => Literal::String(value.inner().into()),
        LiteralValue::Bytes(value) => Literal::Bytes(value.inner().into()),
    }
}
