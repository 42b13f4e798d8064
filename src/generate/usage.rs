//! What an expression depends on beside the trigger, read from its text.
//!
//! This decides what can be judged or rendered again later. A mention that is never evaluated counts too:
//! the error is then on the side of leaving objects alone.

use std::ops::BitOr;

use crate::expr::template::Query;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Who made the request.
    pub identity: bool,
    /// Their roles, which a review does not carry.
    pub roles: bool,
    /// Anything that only an admission has: the operation, the old object, the identity.
    pub admission: bool,
    /// Other objects, services, the clock or chance.
    pub outside: bool,
}

impl Usage {
    const NONE: Self = Self { identity: false, roles: false, admission: false, outside: false };
    const ADMISSION: Self = Self { admission: true, ..Self::NONE };
    const IDENTITY: Self = Self { identity: true, ..Self::ADMISSION };
    const ROLES: Self = Self { roles: true, ..Self::IDENTITY };
    pub const OUTSIDE: Self = Self { outside: true, ..Self::NONE };

    pub fn all(usages: impl IntoIterator<Item = Self>) -> Self {
        usages.into_iter().fold(Self::NONE, BitOr::bitor)
    }

    /// `entry` gives the usage of a context entry by its name.
    pub fn of_queries<'q>(
        queries: impl IntoIterator<Item = &'q Query>,
        entry: impl Fn(&str) -> Option<Self>,
    ) -> Self {
        Self::all(queries.into_iter().map(|query| {
            let named = roots(query.source(), false).into_iter().map(|(root, member)| match root {
                "request" => Self::of_request(member),
                "serviceAccountName" | "serviceAccountNamespace" => Self::IDENTITY,
                _ => entry(root).unwrap_or_default(),
            });
            Self::all(named) | Self { outside: query.is_volatile(), ..Self::NONE }
        }))
    }

    /// `variable` gives the usage of one of `variables` by its name.
    pub fn of_cel(expression: &str, variable: impl Fn(&str) -> Option<Self>) -> Self {
        Self::all(roots(expression, true).into_iter().map(|(root, member)| match root {
            "request" => Self::of_request(member),
            "oldObject" => Self::ADMISSION,
            "resource" | "http" | "globalContext" | "time" | "random" => Self::OUTSIDE,
            "variables" => variable(member).unwrap_or_default(),
            _ => Self::NONE,
        }))
    }

    fn of_request(member: &str) -> Self {
        match member {
            "object" | "name" | "namespace" | "kind" | "resource" | "requestKind" | "requestResource" => {
                Self::NONE
            }
            "userInfo" => Self::IDENTITY,
            "roles" | "clusterRoles" | "" => Self::ROLES,
            _ => Self::ADMISSION,
        }
    }
}

impl BitOr for Usage {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            identity: self.identity || other.identity,
            roles: self.roles || other.roles,
            admission: self.admission || other.admission,
            outside: self.outside || other.outside,
        }
    }
}

/// Each word that does not follow a dot, with the member that is selected from it, if any. JMESPath's
/// literals may hold variables, so only CEL's are passed over.
fn roots(text: &str, is_cel: bool) -> Vec<(&str, &str)> {
    let word_of = |text: &'_ str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let (mut found, mut rest, mut selected) = (Vec::new(), text, false);
    while let Some(first) = rest.chars().next() {
        let (word, after) = rest.split_at(word_of(rest));
        rest = if !word.is_empty() {
            let member = after.trim_start().strip_prefix(['.', '[']).unwrap_or_default();
            let member = member.trim_start_matches(['?', '"', '\'', ' ', '\n']);
            // JMESPath names the key of a new map without quotes.
            if !selected && (is_cel || !after.trim_start().starts_with(':')) {
                found.push((word, &member[..word_of(member)]));
            }
            after
        } else if is_cel && matches!(first, '"' | '\'') {
            &rest[literal_length(rest)..]
        } else if is_cel && rest.starts_with("//") {
            rest.split_once('\n').map_or("", |(_, after)| after)
        } else {
            &rest[first.len_utf8()..]
        };
        selected = first == '.' || selected && (first.is_whitespace() || matches!(first, '?' | '"'));
    }
    found
}

/// The length of the quoted CEL string that `text` starts with, or of all of it if that never closes.
pub fn literal_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        if byte == bytes[0] {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_roots_count() {
        let of = |text| {
            Usage::of_queries([&Query::compile(text).unwrap()], |name| {
                (name == "cm").then_some(Usage::OUTSIDE)
            })
        };
        assert_eq!(of("request.object.spec.serviceAccountName"), Usage::NONE);
        assert_eq!(of("{serviceAccountName: request.object.cm}"), Usage::NONE);
        assert_eq!(of("to_upper(serviceAccountName)"), Usage::IDENTITY);
        assert_eq!(of("request.\"userInfo\".username"), Usage::IDENTITY);
        assert_eq!(of("request.operation || cm.data"), Usage::ADMISSION | Usage::OUTSIDE);

        let of = |text| Usage::of_cel(text, |name| (name == "who").then_some(Usage::IDENTITY));
        assert_eq!(of("{'request': 'oldObject'} // the user's request\n == object.resource"), Usage::NONE);
        assert_eq!(of("request['userInfo'].username"), Usage::IDENTITY);
        assert_eq!(of("true ? oldObject : object"), Usage::ADMISSION);
        assert_eq!(of("variables.?who"), Usage::IDENTITY);
    }
}
