//! Static types, and when one may stand for another. The rules are those of the API server's checker.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Known only when the expression runs.
    Dyn,
    /// Not settled yet, as the elements of `[]`: it becomes whatever it first meets.
    Open,
    /// `A` or `B` in a signature.
    Parameter(usize),
    Null,
    /// A primitive, a library's type or one of the request's structures.
    Named(&'static str),
    List(Arc<Type>),
    Optional(Arc<Type>),
    Map(Arc<Type>, Arc<Type>),
}

pub const BOOL: Type = Type::Named("bool");
pub const INT: Type = Type::Named("int");
pub const STRING: Type = Type::Named("string");

const PRIMITIVES: [&str; 7] = ["bool", "bytes", "double", "int", "string", "type", "uint"];
const OTHER_NAMES: [&str; 14] = [
    "duration",
    "timestamp",
    "Authorizer",
    "CIDR",
    "Decision",
    "Format",
    "GroupCheck",
    "IP",
    "Image",
    "PathCheck",
    "Quantity",
    "ResourceCheck",
    "Semver",
    "URL",
];

/// What `A` and `B` stand for in one call.
pub type Bindings = [Type; 2];

impl Type {
    /// Reads a type of the signature table.
    pub fn parse(text: &str) -> Self {
        match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            Some(("list", element)) => Self::parse(element).list(),
            Some(("optional", value)) => Self::parse(value).optional(),
            Some((_, entry)) => {
                let (key, value) = entry.split_once(',').expect("a map has two parameters");
                Self::map(Self::parse(key), Self::parse(value))
            }
            None => match text {
                "dyn" => Self::Dyn,
                "A" => Self::Parameter(0),
                "B" => Self::Parameter(1),
                _ => Self::Named(
                    PRIMITIVES.iter().chain(&OTHER_NAMES).find(|name| **name == text).expect("a known type"),
                ),
            },
        }
    }

    pub fn list(self) -> Self {
        Self::List(Arc::new(self))
    }

    pub fn optional(self) -> Self {
        Self::Optional(Arc::new(self))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Arc::new(key), Arc::new(value))
    }

    fn parts(&self) -> impl Iterator<Item = &Type> {
        let parts = match self {
            Self::List(part) | Self::Optional(part) => [Some(part), None],
            Self::Map(key, value) => [Some(key), Some(value)],
            _ => [None, None],
        };
        parts.into_iter().flatten().map(Arc::as_ref)
    }

    fn has_shape_of(&self, other: &Self) -> bool {
        self.parts().next().is_some() && std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    pub fn size(&self) -> usize {
        1 + self.parts().map(Self::size).sum::<usize>()
    }

    pub fn is_open(&self) -> bool {
        *self == Self::Open || self.parts().any(Self::is_open)
    }

    /// Whether the two are surely one type. Two open ones may yet differ, and so may the types of two types.
    pub fn is_exactly(&self, other: &Self) -> bool {
        match self {
            Self::Open | Self::Named("type") => false,
            _ if self.has_shape_of(other) => self.parts().zip(other.parts()).all(|(a, b)| a.is_exactly(b)),
            _ => self == other,
        }
    }

    /// Whether a value of type `argument` may stand here; `bindings` learns the parameters.
    pub fn accepts(&self, argument: &Self, bindings: &mut Bindings) -> bool {
        match (self, argument) {
            (Self::Parameter(index), _) => {
                bindings[*index].join(argument).map(|both| bindings[*index] = both).is_some()
            }
            (Self::Dyn | Self::Open, _) | (_, Self::Dyn | Self::Open) => true,
            (Self::Null, other) | (other, Self::Null) => match other {
                Self::Named(name) => !PRIMITIVES.contains(name),
                Self::Null | Self::Optional(_) => true,
                _ => false,
            },
            _ if self.has_shape_of(argument) => {
                self.parts().zip(argument.parts()).all(|(a, b)| a.accepts(b, bindings))
            }
            _ => self == argument,
        }
    }

    pub fn is_compatible_with(&self, other: &Self) -> bool {
        self.accepts(other, &mut [Self::Open, Self::Open])
    }

    /// The type of a place that holds both: the more general of the two, else the first.
    pub fn join(&self, next: &Self) -> Option<Self> {
        self.is_compatible_with(next).then(|| {
            let (first, next) = (self.settled_by(next), next.settled_by(self));
            if next.is_as_general_as(&first) { next } else { first }
        })
    }

    fn settled_by(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Open, _) => other.clone(),
            (Self::List(a), Self::List(b)) => a.settled_by(b).list(),
            (Self::Optional(a), Self::Optional(b)) => a.settled_by(b).optional(),
            (Self::Map(a, x), Self::Map(b, y)) => Self::map(a.settled_by(b), x.settled_by(y)),
            _ => self.clone(),
        }
    }

    fn is_as_general_as(&self, other: &Self) -> bool {
        match self {
            Self::Dyn => true,
            _ if self.has_shape_of(other) => {
                self.parts().zip(other.parts()).all(|(a, b)| a.is_as_general_as(b))
            }
            _ => self == other,
        }
    }

    /// This type with its parameters replaced.
    pub fn bound(&self, bindings: &Bindings) -> Self {
        match self {
            Self::Parameter(index) => bindings[*index].clone(),
            Self::List(element) => element.bound(bindings).list(),
            Self::Optional(value) => value.bound(bindings).optional(),
            Self::Map(key, value) => Self::map(key.bound(bindings), value.bound(bindings)),
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Open | Self::Parameter(_) => f.write_str("dyn"),
            Self::Null => f.write_str("null"),
            Self::Named(name) => f.write_str(name),
            Self::List(element) => write!(f, "list({element})"),
            Self::Optional(value) => write!(f, "optional({value})"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
        }
    }
}
