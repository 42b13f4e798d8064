//! Kyverno's libraries that need nothing from outside: encodings, hashes, images and the rest.

use std::io::{Read, Write};
use std::rc::Rc;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use sha2::Digest;

use super::{Answer, Context, OrFail};
use crate::expr::cel::budget::{Budget, MAX_BYTES};
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::Value::{self, Bool, Bytes, List, Map, Str};
use crate::expr::cel::value::{Entries, Key};
use crate::expr::re2::STEPS_PER_PATTERN_BYTE;
use crate::expr::{image, json, random, x509};
use crate::manifest;

/// Setting up a parser, a compressor or a generator takes about as long as this many steps.
const STEPS_TO_START: usize = 500;

/// An image reference with the defaults of container runtimes, which are not those of `images`.
#[derive(PartialEq, Eq)]
pub struct Image {
    registry: String,
    repository: String,
    /// Empty if there is a digest.
    tag: String,
    digest: String,
}

impl Image {
    pub fn parse(text: &str) -> Option<Self> {
        const DOCKER_HUB: &str = "index.docker.io";
        let image::Reference { registry, path, tag, digest } = image::Reference::parse(text)?;
        // Here only a dot or a port makes a registry: `localhost/app` is on Docker Hub.
        let (registry, path) = match registry {
            Some(owner) if !owner.contains(['.', ':']) => (DOCKER_HUB, format!("{owner}/{path}")),
            None | Some("docker.io") => (DOCKER_HUB, path.to_owned()),
            Some(registry) => (registry, path.to_owned()),
        };
        if path.len() < 2 || path.contains(char::is_uppercase) {
            return None;
        }
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        Some(Self {
            registry: registry.to_owned(),
            repository: if is_official { format!("library/{path}") } else { path },
            tag: if digest.is_some() { "" } else { tag.unwrap_or("latest") }.to_owned(),
            digest: digest.unwrap_or_default().to_owned(),
        })
    }
}

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    // A parsed document takes many times the memory of its text.
    let parsing =
        |text: &str| budget.step(STEPS_TO_START + text.len() / 4).and(budget.allocate(8 * text.len()));
    let random = |pattern: &str| {
        budget.step(STEPS_TO_START + STEPS_PER_PATTERN_BYTE * pattern.len())?;
        let (text, steps) = random::generate_counting(pattern, context.world)?;
        budget.step(steps).and_then(|()| budget.string(text))
    };
    Ok(Some(match (name, arguments) {
        ("json.unmarshal", [Str(text)]) => {
            parsing(text)?;
            budget
                .import(&serde_json::from_str(text).ok().or_fail("the string is not JSON")?, as_go_decodes)?
        }
        ("json.marshal", [value]) => budget.string(json::to_text(&budget.export(value)?))?,
        ("yaml.parse", [Str(text)]) => {
            parsing(text)?;
            // The reader's message may quote the text.
            let value = manifest::value(text).map_err(|error| match error.is_limit() {
                true => Error::limit("the YAML is past the limits on nesting and aliases"),
                false => Error::failed("the string is not one YAML document"),
            });
            budget.import(&value?, as_go_decodes)?
        }
        ("md5" | "hash.md5", [Str(text)]) => budget.string(hex::encode(md5::Md5::digest(&**text)))?,
        ("sha1" | "hash.sha1", [Str(text)]) => budget.string(hex::encode(sha1::Sha1::digest(&**text)))?,
        ("sha256" | "hash.sha256", [Str(text)]) => {
            budget.string(hex::encode(sha2::Sha256::digest(&**text)))?
        }
        ("gzip.compress", [Str(text)]) => {
            budget.step(STEPS_TO_START + text.len())?;
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            budget.bytes(
                encoder.write_all(text.as_bytes()).and(encoder.finish()).ok().or_fail("cannot compress")?,
            )?
        }
        ("gzip.decompress", [Bytes(bytes)]) => {
            let mut text = Vec::new();
            let read = MultiGzDecoder::new(&**bytes).take(MAX_BYTES as u64 + 1).read_to_end(&mut text);
            budget.step(STEPS_TO_START).and(budget.allocate(text.len()))?;
            Value::string(
                read.ok().and(String::from_utf8(text).ok()).or_fail("the bytes are no gzipped text")?,
            )
        }
        ("random" | "random.random", []) => random("[0-9a-z]{8}")?,
        ("random" | "random.random", [Str(pattern)]) => random(pattern)?,
        ("x509.decode", [Str(pem)]) => {
            parsing(pem)?;
            budget.import(&x509::decode(pem)?, as_go_decodes)?
        }
        ("listObjToMap" | "transform.listObjToMap", [List(keys), List(values), Str(key), Str(value)]) => {
            if keys.len() != values.len() {
                return Err(Error::failed("the lists differ in length"));
            }
            zip_objects(keys.iter().zip(values.iter()), key, value, budget)?
        }
        ("parseServiceAccount", [Str(user)]) => {
            let account =
                user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
            let (namespace, name) = account.unwrap_or_default();
            budget.import(&serde_json::json!({"Name": name, "Namespace": namespace}), Value::number)?
        }

        ("isImage", [Str(text)]) => Bool(Image::parse(text).is_some()),
        ("image" | "parseImageReference", [Str(text)]) => {
            budget.allocate(size_of::<Image>() + text.len())?;
            Value::Image(Rc::new(Image::parse(text).or_fail("the string is no image reference")?))
        }
        (".containsDigest", [Value::Image(image)]) => Bool(!image.digest.is_empty()),
        (".registry", [Value::Image(image)]) => budget.string(&image.registry)?,
        (".repository", [Value::Image(image)]) => budget.string(&image.repository)?,
        (".tag", [Value::Image(image)]) => budget.string(&image.tag)?,
        (".digest", [Value::Image(image)]) => budget.string(&image.digest)?,
        (".identifier", [Value::Image(image)]) => budget.string([&*image.tag, &image.digest].concat())?,
        ("image.getMetadata" | "image.GetMetadata", [_]) => {
            return Err(Error::failed("registry lookups are unsupported: policyc never contacts a registry"));
        }
        _ => return Ok(None),
    }))
}

/// A double, as policies expect, unless that would change an integer's value.
fn as_go_decodes(number: &serde_json::Number) -> Value<'static> {
    match Value::number(number) {
        exact if exact.as_integer().is_some_and(|integer| integer.unsigned_abs() > 1 << 53) => exact,
        _ => Value::Double(json::float(number)),
    }
}

/// Takes a key from the first object of each pair, and its value from the second.
fn zip_objects<'a>(
    pairs: impl Iterator<Item = (Value<'a>, Value<'a>)>,
    key_field: &str,
    value_field: &str,
    budget: &Budget,
) -> Result<Value<'a>> {
    let mut entries = Entries::new();
    for pair in pairs {
        let (Map(first), Map(second)) = pair else { return Err(Error::failed("expected lists of objects")) };
        let Some(Str(key)) = first.field(key_field) else { return Err(Error::failed("a key is no string")) };
        budget.scan(key.len())?;
        entries.insert(Key::Str(key), second.field(value_field).unwrap_or(Value::Null));
    }
    budget.map(entries)
}
