//! Sets of admission operations.

use std::ops::{BitAnd, BitOr, Sub};

use super::reader::Field;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operations(u8);

/// In alphabetical order, as a webhook's rule lists them.
const NAMES: [&str; 4] = ["CONNECT", "CREATE", "DELETE", "UPDATE"];

impl Operations {
    pub const NONE: Self = Self(0);
    pub const CONNECT: Self = Self(1);
    pub const CREATE: Self = Self(2);
    pub const DELETE: Self = Self(4);
    pub const UPDATE: Self = Self(8);
    pub const ALL: Self = Self(15);

    /// The one operation of this name, or none.
    pub fn named(name: &str) -> Self {
        Self::those(|known| known == name)
    }

    /// The operations whose name passes `test`.
    pub fn those(mut test: impl FnMut(&'static str) -> bool) -> Self {
        Self((0..4).filter(|bit| test(NAMES[*bit])).map(|bit| 1 << bit).sum())
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    /// Whether the operation of this name is in the set.
    pub fn has(self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    /// Each operation as a set of its own.
    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..4).map(|bit| Self(1 << bit)).filter(move |one| self.contains(*one))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.each().map(|one| NAMES[one.0.trailing_zeros() as usize])
    }

    /// Reads a list of operations. One that cannot be understood stands for all.
    pub(super) fn read(list: &Field<'_>, allows_wildcard: bool) -> Self {
        let read = |item: Field<'_>| match item.text() {
            Some("*") if allows_wildcard => Self::ALL,
            _ => item.choice(&NAMES).map_or(Self::ALL, Self::named),
        };
        list.items().map(read).fold(Self::NONE, BitOr::bitor)
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Operations {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Operations {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
