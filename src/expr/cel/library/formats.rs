//! Kubernetes' named formats: `format.dns1123Label().validate(name)` lists what is wrong, or nothing.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Answer, Context, Url};
use crate::expr::cel::error::Result;
use crate::expr::cel::value::Value::{self, Format, Str};
use crate::expr::time::Time;

const NAMES: [&str; 13] = [
    "byte",
    "date",
    "datetime",
    "dns1035Label",
    "dns1035LabelPrefix",
    "dns1123Label",
    "dns1123LabelPrefix",
    "dns1123Subdomain",
    "dns1123SubdomainPrefix",
    "labelValue",
    "qualifiedName",
    "uri",
    "uuid",
];

const DNS_WORD: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const LABEL_WORD: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    let named = |name: &str| NAMES.iter().find(|known| **known == name).map(|known| Format(known));
    Ok(Some(match (name, arguments) {
        ("format.named", [Str(name)]) => budget.optional(named(name))?,
        (".validate", [Format(format), Str(text)]) => {
            let faults = faults(context, format, text)?;
            let list = budget.strings(faults.iter().map(String::as_str))?;
            budget.optional((!faults.is_empty()).then_some(list))?
        }
        (_, []) => return Ok(name.strip_prefix("format.").and_then(named)),
        _ => return Ok(None),
    }))
}

fn faults(context: &Context, format: &str, text: &str) -> Result<Vec<String>> {
    let unless = |holds: bool, fault: &str| Ok(Vec::from_iter((!holds).then(|| fault.to_owned())));
    let matches =
        |pattern: &str| context.regex(&format!("^(?:{pattern})$"), text).map(|regex| regex.is_match(text));
    let word = |longest: usize, pattern: &str| -> Result<Vec<String>> {
        let length = unless(text.len() <= longest, &format!("must be no more than {longest} characters"))?;
        Ok([length, unless(matches(pattern)?, &format!("must match {pattern}"))?].concat())
    };
    match format {
        "dns1123Label" => word(63, DNS_WORD),
        "dns1035Label" => word(63, "[a-z]([-a-z0-9]*[a-z0-9])?"),
        "dns1123Subdomain" => word(253, &format!(r"{DNS_WORD}(\.{DNS_WORD})*")),
        "labelValue" => word(63, &format!("({LABEL_WORD})?")),
        "qualifiedName" => match text.split_once('/') {
            Some((prefix, name)) if !name.contains('/') => {
                Ok([faults(context, "dns1123Subdomain", prefix)?, faults(context, format, name)?].concat())
            }
            _ => word(63, LABEL_WORD),
        },
        "uri" => unless(Url::parse(text).is_some(), "invalid URI"),
        "uuid" => unless(
            matches("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")?,
            "does not match the UUID format",
        ),
        "byte" => unless(!text.is_empty() && BASE64_STANDARD.decode(text).is_ok(), "invalid base64"),
        "date" => unless(Time::parse("2006-01-02", text).is_some(), "invalid date"),
        "datetime" => unless(Time::rfc3339(&text.to_ascii_uppercase()).is_some(), "invalid datetime"),
        // A prefix may end in a dash. Kubernetes then disregards the character before it, too.
        prefix => {
            let stem = text.strip_suffix('-').filter(|stem| !stem.is_empty());
            let completed =
                stem.map(|stem| format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)]));
            faults(context, prefix.trim_end_matches("Prefix"), completed.as_deref().unwrap_or(text))
        }
    }
}
