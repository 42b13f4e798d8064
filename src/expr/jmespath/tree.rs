//! From text to the tree that is evaluated.

use jpx_core::ast::{Ast, Comparator};
use jpx_core::lexer::{Token, tokenize};
use jpx_core::{ErrorReason, JmespathError};
use serde_json::Value;

use super::Expression;
use super::functions::{self, Function};
use crate::expr::Error;

const MAX_TOKENS: usize = 4096;
const MAX_NESTING: usize = 32;
const MAX_SELECTIONS: usize = 100;
const MAX_TREE_DEPTH: usize = 160;

#[derive(Debug)]
pub enum Node {
    Current,
    Literal(Value),
    Field(String),
    Index(i32),
    /// `a.b` and `a[0]`, through which an absent key surfaces.
    Path(Box<[Node; 2]>),
    Pipe(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    And(Box<[Node; 2]>),
    Not(Box<Node>),
    Compare(Comparator, Box<[Node; 2]>),
    List(Vec<Node>),
    Hash(Vec<(String, Node)>),
    Project(Box<Projection>),
    Call(&'static Function, Vec<Node>),
    /// A call of no known function. Kyverno minds it only once it is reached.
    Unknown(String),
    /// `&expression`.
    Reference(Box<Node>),
}

#[derive(Debug)]
pub struct Projection {
    pub source: Node,
    pub elements: Elements,
    pub each: Node,
}

#[derive(Debug)]
pub enum Elements {
    All,
    Flattened,
    Values,
    Where(Node),
    Slice { start: Option<i32>, stop: Option<i32>, step: i32 },
}

pub fn parse(source: &str) -> Result<Expression, Error> {
    check_shape(source)?;
    let ast = jpx_core::parse(source).map_err(syntax)?;
    let mut lowering = Lowering { source, depth: 0, volatile: false };
    Ok(Expression { root: lowering.node(ast)?, volatile: lowering.volatile })
}

fn syntax(error: JmespathError) -> Error {
    let reason = match error.reason {
        ErrorReason::Parse(reason) => reason,
        other => other.to_string(),
    };
    if reason.starts_with("Expression nesting exceeds") {
        return Error::limit("an expression passed the limit of 128 operators in a chain");
    }
    let reason =
        reason.replace("Unexpected nud token", "Expected an expression").replace("led token", "token");
    Error::syntax(format!("invalid JMESPath at offset {}: {reason:.200}", error.offset))
}

/// The parser recurses without a bound through calls and projections, so these are counted first.
fn check_shape(source: &str) -> Result<(), Error> {
    let tokens = tokenize(source).map_err(syntax)?;
    let (mut nesting, mut deepest, mut selections) = (0_usize, 0, 0);
    for (_, token) in &tokens {
        match token {
            Token::Lparen | Token::Lbrace | Token::Lbracket | Token::Filter => nesting += 1,
            Token::Rparen | Token::Rbrace | Token::Rbracket => nesting = nesting.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(nesting);
        selections +=
            usize::from(matches!(token, Token::Lbracket | Token::Filter | Token::Flatten | Token::Star));
    }
    within(tokens.len(), MAX_TOKENS, "tokens")?;
    within(deepest, MAX_NESTING, "nested brackets")?;
    within(selections, MAX_SELECTIONS, "indexes and projections")
}

fn within(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count > limit {
        Err(Error::limit(format!("an expression passed the limit of {limit} {what}")))
    } else {
        Ok(())
    }
}

struct Lowering<'a> {
    source: &'a str,
    depth: usize,
    volatile: bool,
}

impl Lowering<'_> {
    fn node(&mut self, ast: Ast) -> Result<Node, Error> {
        self.depth += 1;
        within(self.depth, MAX_TREE_DEPTH, "chained operators")?;
        let node = match ast {
            Ast::Identity { .. } => Ok(Node::Current),
            Ast::Literal { value, .. } => Ok(Node::Literal(value)),
            Ast::Field { name, .. } => Ok(Node::Field(name)),
            Ast::Index { idx, .. } => Ok(Node::Index(idx)),
            // The parser gives a pipe and a dot the same node.
            Ast::Subexpr { offset, lhs, rhs } if self.source.as_bytes().get(offset) == Some(&b'|') => {
                self.pair(*lhs, *rhs).map(Node::Pipe)
            }
            // `@.name` must not load every name of a scope.
            Ast::Subexpr { lhs, rhs, .. } if matches!(*lhs, Ast::Identity { .. }) => self.node(*rhs),
            Ast::Subexpr { lhs, rhs, .. } => self.path(*lhs, *rhs),
            Ast::Or { lhs, rhs, .. } => self.pair(*lhs, *rhs).map(Node::Or),
            Ast::And { lhs, rhs, .. } => self.pair(*lhs, *rhs).map(Node::And),
            Ast::Not { node, .. } => self.node(*node).map(|node| Node::Not(node.into())),
            Ast::Comparison { comparator, lhs, rhs, .. } => {
                self.pair(*lhs, *rhs).map(|sides| Node::Compare(comparator, sides))
            }
            Ast::MultiList { elements, .. } => self.nodes(elements).map(Node::List),
            Ast::MultiHash { elements, .. } => {
                let entries = elements.into_iter().map(|entry| Ok((entry.key, self.node(entry.value)?)));
                entries.collect::<Result<_, _>>().map(Node::Hash)
            }
            Ast::Projection { lhs, rhs, .. } => self.projection(*lhs, *rhs),
            Ast::Function { name, args, .. } => self.call(name, args),
            Ast::Expref { ast, .. } => self.node(*ast).map(|node| Node::Reference(node.into())),
            _ => Err(Error::syntax("invalid JMESPath: the expression is not in Kyverno's dialect")),
        };
        self.depth -= 1;
        node
    }

    fn pair(&mut self, left: Ast, right: Ast) -> Result<Box<[Node; 2]>, Error> {
        Ok(Box::new([self.node(left)?, self.node(right)?]))
    }

    fn path(&mut self, left: Ast, right: Ast) -> Result<Node, Error> {
        Ok(match (self.node(left)?, self.node(right)?) {
            // What is sliced belongs to the projection, where an absent key is null.
            (left, Node::Project(mut slice))
                if matches!((&slice.source, &slice.elements), (Node::Current, Elements::Slice { .. })) =>
            {
                slice.source = left;
                Node::Project(slice)
            }
            (left, right) => Node::Path(Box::new([left, right])),
        })
    }

    fn nodes(&mut self, asts: Vec<Ast>) -> Result<Vec<Node>, Error> {
        asts.into_iter().map(|ast| self.node(ast)).collect()
    }

    fn projection(&mut self, left: Ast, right: Ast) -> Result<Node, Error> {
        let (source, elements, each) = match (left, right) {
            (source, Ast::Condition { predicate, then, .. }) => {
                (source, Elements::Where(self.node(*predicate)?), *then)
            }
            (Ast::Flatten { node, .. }, each) => (*node, Elements::Flattened, each),
            (Ast::ObjectValues { node, .. }, each) => (*node, Elements::Values, each),
            (Ast::Slice { offset, start, stop, step }, each) => {
                (Ast::Identity { offset }, Elements::Slice { start, stop, step }, each)
            }
            (source, each) => (source, Elements::All, each),
        };
        Ok(Node::Project(Box::new(Projection {
            source: self.node(source)?,
            elements,
            each: self.node(each)?,
        })))
    }

    fn call(&mut self, name: String, arguments: Vec<Ast>) -> Result<Node, Error> {
        let Some(function) = functions::find(&name) else { return Ok(Node::Unknown(name)) };
        self.volatile |= function.is_volatile();
        Ok(Node::Call(function, self.nodes(arguments)?))
    }
}
