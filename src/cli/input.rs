//! Files, folders and standard input, as text with a name for messages.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use crate::manifest::{self, Document};

/// As for a request to the server.
const MAX_FILE_BYTES: u64 = 64 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The text of one file.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Its objects. This and the other readers name the file in their errors.
    pub fn documents(&self) -> anyhow::Result<Vec<Document<'_>>> {
        manifest::read(&self.text).with_context(|| self.name.clone())
    }

    pub fn values(&self) -> anyhow::Result<Vec<Value>> {
        manifest::values(&self.text).with_context(|| self.name.clone())
    }

    /// Its one value, of any type.
    pub fn value(&self) -> anyhow::Result<Value> {
        manifest::value(&self.text).with_context(|| self.name.clone())
    }
}

/// Reads each path: a file, `-` for standard input, or every manifest below a folder in name order.
pub fn read(paths: &[impl AsRef<Path>]) -> anyhow::Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let files = if path != "-" && path.is_dir() { manifests_below(path)? } else { vec![path.into()] };
        for file in files {
            sources.push(read_one(file)?);
        }
    }
    Ok(sources)
}

/// Reads one file, or standard input for `-`.
pub fn read_one(path: impl AsRef<Path>) -> anyhow::Result<Source> {
    let path = path.as_ref();
    let (name, text) = if path == "-" {
        ("<stdin>".to_owned(), decode(io::stdin()))
    } else {
        (path.display().to_string(), File::open(path).map_err(Into::into).and_then(decode))
    };
    Ok(Source { text: text.with_context(|| format!("cannot read {name}"))?, name })
}

fn decode(reader: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
    // As for kubectl, a byte order mark makes it UTF-16, which is what PowerShell's `>` writes.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not valid {}; save it as UTF-8", encoding.name());
    Ok(text.into_owned())
}

/// Hidden entries are left out: `.git`, and the second copy of each file in a mounted ConfigMap.
fn manifests_below(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_manifest = |path: &Path| {
        path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let mut files = Vec::new();
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || !entry.is_hidden()) {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        if !entry.file_type().is_dir() && is_manifest(entry.path()) {
            files.push(entry.into_path());
        }
    }
    // An empty result would read as "no policies", and applying that removes every webhook.
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", folder.display());
    Ok(files)
}
