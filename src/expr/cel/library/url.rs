//! Kubernetes' URLs, which are read as Go reads them. The `url` crate follows browsers instead: it
//! drops default ports, resolves `..` and refuses a bare path, so its answers differ.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use regex::Regex;

use super::{Answer, Context, OrFail};
use crate::expr::cel::error::Result;
use crate::expr::cel::value::Key;
use crate::expr::cel::value::Value::{self, Bool, Str};

/// A path with any of these is escaped afresh; any other is given as it was written.
const NEEDS_ESCAPE: &[u8] = b" \"#<>?\\^`{|}";
const ESCAPED_AFRESH: &AsciiSet = &{
    let (mut set, bytes, mut index) = (CONTROLS.add(b'%'), b" \"#<>?\\^`{|}!'()*[]", 0);
    while index < bytes.len() {
        set = set.add(bytes[index]);
        index += 1;
    }
    set
};

pub struct Url {
    pub text: String,
    scheme: String,
    hostname: String,
    host: String,
    port: String,
    path: String,
    query: String,
}

impl Url {
    /// An absolute URL or an absolute path.
    pub fn parse(text: &str) -> Option<Self> {
        static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
            let user = r"(?:(?:[-A-Za-z0-9._:~!$&'()*+,;=@]|%[0-9A-Fa-f]{2})*@)?";
            let name = r#"(?:[^\x00-\x20\x7f%/?#@\[\\^`{|}]|%[89A-Fa-f][0-9A-Fa-f])*?"#;
            let host =
                format!(r"(?<host>(?:\[(?<literal>[0-9A-Za-z:.%]*)\]|(?<name>{name}))(?::(?<port>[0-9]*))?)");
            let path = r"(?<path>/(?:[^%?#]|%[0-9A-Fa-f]{2})*)?";
            let rest = format!(r"(?://{user}{host})?{path}|[^/?#][^?#]*");
            let pattern = format!(
                r"^(?:(?<scheme>[A-Za-z][-+.A-Za-z0-9]*):)?(?:{rest})(?:\?(?<query>[^#]*))?(?:#.*)?$"
            );
            Regex::new(&pattern).expect("a valid pattern")
        });
        let found = GRAMMAR.captures(text).filter(|_| !text.contains(|c: char| c.is_ascii_control()))?;
        let part = |name| found.name(name).map_or("", |part| part.as_str()).to_owned();
        let has_scheme = found.name("scheme").is_some();
        let has_bad_host = match found.name("host") {
            // What follows `scheme://` is a host, and never the start of a path.
            None => has_scheme && part("path").starts_with("//"),
            // A last colon starts a port, and a fragment cannot follow a host.
            Some(host) => {
                (part("name").contains(':') && found.name("port").is_none())
                    || text[host.end()..].starts_with('#')
            }
        };
        ((has_scheme || text.starts_with('/') || text == "*") && !has_bad_host).then(|| Self {
            text: text.to_owned(),
            scheme: part("scheme").to_ascii_lowercase(),
            hostname: part("literal") + &part("name"),
            host: part("host"),
            port: part("port"),
            path: part("path"),
            query: part("query"),
        })
    }

    fn escaped_path(&self) -> String {
        if self.path.bytes().all(|byte| byte.is_ascii() && !NEEDS_ESCAPE.contains(&byte)) {
            return self.path.clone();
        }
        percent_encode(&percent_decode_str(&self.path).collect::<Vec<_>>(), ESCAPED_AFRESH).to_string()
    }
}

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    let parse = |text: &str| budget.step(20 + text.len()).map(|()| Url::parse(text));
    Ok(Some(match (name, arguments) {
        ("url", [Str(text)]) => {
            budget.allocate(size_of::<Url>() + 3 * text.len())?;
            Value::Url(Rc::new(parse(text)?.or_fail("the string is no absolute URL or path")?))
        }
        ("isURL", [Str(text)]) => Bool(parse(text)?.is_some()),
        (".getScheme", [Value::Url(url)]) => budget.string(&url.scheme)?,
        (".getHost", [Value::Url(url)]) => budget.string(&url.host)?,
        (".getHostname", [Value::Url(url)]) => budget.string(&url.hostname)?,
        (".getPort", [Value::Url(url)]) => budget.string(&url.port)?,
        (".getEscapedPath", [Value::Url(url)]) => budget.string(url.escaped_path())?,
        (".getQuery", [Value::Url(url)]) => {
            let mut parameters = BTreeMap::<_, Vec<_>>::new();
            // Go skips a parameter with a semicolon or a broken escape in it.
            let is_escape = |rest: &str| rest.get(..2).is_some_and(|digits| hex::decode(digits).is_ok());
            let pairs = url
                .query
                .split('&')
                .filter(|pair| !pair.contains(';') && pair.split('%').skip(1).all(is_escape));
            for (key, value) in pairs.flat_map(|pair| ::url::form_urlencoded::parse(pair.as_bytes())) {
                parameters.entry(key).or_default().push(budget.string(value)?);
            }
            let entries =
                parameters.into_iter().map(|(key, values)| Ok((Key::string(key), budget.list(values)?)));
            budget.map(entries.collect::<Result<_>>()?)?
        }
        _ => return Ok(None),
    }))
}
