//! From a field path back to a line. Reading keeps no positions, so the text is parsed again.

use super::json;
use super::yaml::{self, Content, Node};

/// The line of one field of the `document`th object of [`read`](super::read). For many fields of one
/// text, use a [`Locator`].
pub fn locate(text: &str, document: usize, field: &str) -> Option<usize> {
    Locator::new(text).line(document, field)
}

/// The lines of all fields in a text.
pub struct Locator {
    objects: Vec<Place>,
}

struct Place {
    line: usize,
    /// The items of a list have empty keys.
    children: Vec<(String, Place)>,
}

impl Locator {
    pub fn new(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let mut objects = Vec::new();
        // YAML includes JSON, except for values that follow each other with nothing between.
        for (root, first_line) in json::roots(text).unwrap_or_else(|| vec![(text, 1)]) {
            let parsed = yaml::parse(root, |root| {
                root.objects(None, &mut |object, _| {
                    objects.push(Place::of(object, object.line, first_line - 1));
                    Ok(())
                })
            });
            if parsed.is_err() {
                break;
            }
        }
        Self { objects }
    }

    /// The line of a field such as `spec.rules[0].match`, or of its nearest ancestor that is present.
    pub fn line(&self, document: usize, field: &str) -> Option<usize> {
        let (mut place, mut rest) = (self.objects.get(document)?, field);
        while let Some((after, child)) = place.step(rest) {
            (place, rest) = (child, after);
        }
        Some(place.line)
    }
}

impl Place {
    fn of(node: &Node, line: usize, shift: usize) -> Self {
        let children = match &node.content {
            Content::Scalar(_) => Vec::new(),
            Content::List(items) => {
                items.iter().map(|item| (String::new(), Self::of(item, item.line, shift))).collect()
            }
            Content::Map(entries) => {
                let entries = entries.iter();
                entries
                    .map(|entry| (entry.key.to_string(), Self::of(&entry.value, entry.line, shift)))
                    .collect()
            }
        };
        Self { line: line + shift, children }
    }

    /// The child that `path` starts with, and the rest of the path. Keys may hold dots, so the longest wins.
    fn step<'p>(&self, path: &'p str) -> Option<(&'p str, &Self)> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
            let by_index = index.parse().ok().and_then(|index: usize| self.children.get(index));
            let (_, child) =
                by_index.or_else(|| self.children.iter().find(|(key, _)| key == index.trim_matches('"')))?;
            return Some((rest, child));
        }
        let path = path.strip_prefix('.').unwrap_or(path);
        let candidates = self.children.iter().filter(|(key, _)| !key.is_empty());
        candidates
            .filter_map(|(key, child)| Some((path.strip_prefix(key.as_str())?, child)))
            .filter(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(rest, _)| rest.len())
    }
}
