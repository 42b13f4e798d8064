//! Holds the direction of dependencies, which the compiler cannot within one crate.

use std::path::Path;

use regex::Regex;

/// Each may use only those before it.
const LAYERS: [&str; 18] = [
    "cache",
    "caller",
    "diagnostic",
    "glob",
    "parallel",
    "quota",
    "manifest",
    "catalog",
    "expr",
    "admission",
    "policy",
    "check",
    "compile",
    "explain",
    "generate",
    "cluster",
    "grpc",
    "cli",
];

#[test]
fn each_layer_uses_only_those_above_it_and_the_core_does_no_io() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let uses = Regex::new(r"crate::(?:\{([^;]*)\};|(\w+))").unwrap();
    let impure = Regex::new(r"\b(tokio|tonic|kube|hyper|prost)::|\basync\b[^.\n]*\(|std::(fs|env|process|thread)\b|thread::(spawn|sleep)|(Instant|SystemTime|Timestamp)::now|rand::rng\(").unwrap();
    let position = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let mut files = 0;
    for entry in walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix(&source).unwrap();
        let top = path
            .with_extension("")
            .iter()
            .next()
            .map(|it| it.to_string_lossy().into_owned())
            .unwrap_or_default();
        if path.extension().is_none_or(|it| it != "rs") || matches!(top.as_str(), "lib" | "main") {
            continue;
        }
        let own = position(&top).unwrap_or_else(|| panic!("{top} has no place among the layers"));
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let code = code.join("\n");
        for found in uses.captures_iter(&code) {
            let named = found.get(1).or(found.get(2)).unwrap().as_str().split(|c: char| !c.is_alphanumeric());
            assert!(named.filter_map(position).all(|used| used <= own), "{path:?} has {}", &found[0]);
        }
        if Some(own) < position("cluster") {
            // The number of cores decides how fast a result comes, never what it is.
            let code = code.replace("std::thread::available_parallelism", "");
            assert_eq!(impure.find(&code).map(|it| it.as_str()), None, "in {path:?}");
        }
        files += 1;
    }
    assert!(files > LAYERS.len());
}
