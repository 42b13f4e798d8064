//! Reading JSON and YAML, held to what kubectl makes of the same text.

use std::borrow::Cow;
use std::io::Write;
use std::process::{Command, Stdio};

use policyc::manifest::{self, Locator, MAX_DEPTH};
use serde_json::{Value, json};

const HEAD: &str = "apiVersion: x/v1\nkind: A\nmetadata: {name: a, labels: {}}\n";
const JSON: &str = r#"{"apiVersion":"x/v1","kind":"A","metadata":{"name":"a","labels":{}}}"#;

/// YAML values and their meaning; `None` is a refusal.
fn meanings() -> Vec<(&'static str, Option<Value>)> {
    vec![
        (
            "[0644, 0o17, 0x1F, -0b11, 1_000, +1, 08, 0x_f, -0]",
            Some(json!([420, 15, 31, -3, 1000, 1, 8, 15, 0])),
        ),
        ("[1e3, 1.0, .5, 1., +.5, 1.5e-7, 1e21]", Some(json!([1000, 1, 0.5, 1, 0.5, 1.5e-7, 1e21]))),
        ("[9223372036854775807, 18446744073709551616]", Some(json!([i64::MAX, 18446744073709551616.0]))),
        ("[1:30, 2001-01-01, _1, 1e400, 0x, ._5, +inf, 1.2.3]", {
            Some(json!(["1:30", "2001-01-01", "_1", "1e400", "0x", "._5", "+inf", "1.2.3"]))
        }),
        (
            "[~, Null, nULL, y, Off, oN, 'no', <<]",
            Some(json!([null, null, "nULL", true, false, "oN", "no", "<<"])),
        ),
        (
            "[!!binary aGk=, !!str 1, !!int '1', !!float 1, !own 1, ! 1]",
            Some(json!(["hi", "1", 1, 1, "1", "1"])),
        ),
        ("{1.5: a, 1.0: b, 0x10: c, on: d}", Some(json!({"1.5": "a", "1": "b", "16": "c", "true": "d"}))),
        ("{a: 1, a: 2}", Some(json!({"a": 2}))),
        ("{a: 1, <<: {a: 2, b: 3}, b: 4}", Some(json!({"a": 2, "b": 4}))),
        ("[&x {a: 1}, {<<: [*x, {a: 2, b: 2}]}]", Some(json!([{"a": 1}, {"a": 1, "b": 2}]))),
        ("{'<<': {a: 1}}", Some(json!({"<<": {"a": 1}}))),
        ("[\n1,\n2\n]", Some(json!([1, 2]))),
        ("\"a\nb\"", Some(json!("a b"))),
        ("\ta", Some(json!("a"))),
        ("|\r\n a\r\n b\r\n", Some(json!("a\nb\n"))),
        ("|\n a", Some(json!("a\n"))),
        (">-\n a\n b\n\n c", Some(json!("a b\nc"))),
        (".inf", None),
        ("!!int x", None),
        ("{~: a}", None),
        ("{{ x }}", None),
        ("{<<: 1}", None),
        ("&a [*a]", None),
        ("*b", None),
        ("a\n\tw: 1", None),
    ]
}

/// Ways to save several objects, and how many each holds.
fn streams() -> Vec<(String, usize)> {
    vec![
        (format!("{JSON}{JSON}\n{JSON}"), 3),
        (format!("\u{feff}{JSON}\n# note\n"), 1),
        (format!("{JSON}\n---\n{HEAD}"), 2),
        (format!("---\n# Source: a.yaml\n---\n{HEAD}--- # note\nnull\n---\n\u{feff}{HEAD}---\n"), 2),
        (format!("\u{feff}{HEAD}---\n{HEAD}").replace('\n', "\r\n"), 2),
        (format!("apiVersion: v1\nkind: List\nitems:\n- {JSON}\n- {JSON}\n"), 2),
        (format!(r#"{{"apiVersion":"v1","items":[{JSON},{JSON}],"kind":"List"}}"#), 2),
        (r#"{"apiVersion":"x/v1","kind":"AList","items":[{"metadata":{"name":"a","labels":{}}}]}"#.into(), 1),
        ("apiVersion: x/v1\nkind: AList\nitems:\n- metadata: {name: a, labels: {}}\n".into(), 1),
        (r#"{"apiVersion":"v1","kind":"List","items":null}"#.into(), 0),
        ("{apiVersion: x/v1, kind: A, metadata: {name: a, labels: {}}}".into(), 1),
    ]
}

#[test]
fn yaml_values_have_kubectls_meaning() {
    for (text, meaning) in meanings() {
        let read = manifest::values(&format!("{HEAD}v: {text}")).ok().map(|objects| objects[0]["v"].clone());
        assert_eq!(read, meaning, "{text}");
    }
}

#[test]
fn every_way_of_saving_gives_the_same_objects() {
    let object: Value = serde_json::from_str(JSON).unwrap();
    for (text, count) in streams().into_iter().chain([(format!("[{JSON}, {JSON}]"), 2), (String::new(), 0)]) {
        assert_eq!(manifest::values(&text), Ok(vec![object.clone(); count]), "{text}");
        assert!(
            manifest::read(&text).unwrap().iter().all(|read| read.kind == "A" && read.api_version == "x/v1")
        );
    }
}

#[test]
#[ignore = "needs kubectl: run scripts/test-cluster"]
fn kubectl_reads_the_same() {
    let values = meanings().into_iter().map(|(text, _)| format!("{HEAD}v: {text}"));
    for text in values.chain(streams().into_iter().map(|(text, _)| text)) {
        let mut kubectl = Command::new("kubectl")
            .args(["label", "--local", "--kubeconfig=/dev/null", "-f", "-", "unset-", "-o", "json"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        kubectl.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        let output = kubectl.wait_with_output().unwrap();
        let objects = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let expected = output.status.success().then(|| objects.map(Result::unwrap).collect::<Vec<_>>());
        assert_eq!(manifest::values(&text).ok(), expected, "{text}");
    }
}

#[test]
fn json_is_lent_out_with_its_lines() {
    let text = format!("\n{JSON}\n{{\"kind\":\"List\",\"items\":[\n{JSON},\n\n{JSON}]}}");
    let documents = manifest::read(&text).unwrap();
    assert!(documents.iter().all(|document| matches!(document.json, Cow::Borrowed(JSON))));
    assert_eq!(documents.iter().map(|document| document.line).collect::<Vec<_>>(), [2, 4, 6]);
}

#[test]
fn errors_name_the_place_and_the_cause() {
    for (text, line, column, cause) in [
        (format!("{JSON}\n{{\"a\": 1\n \"b\": 2}}"), 3, 2, "expected `,`"),
        (format!("{HEAD}v: {{{{ x }}}}\n"), 4, 5, "quote a value"),
        (format!("{HEAD}---\nhello\n"), 5, 1, "expected an object"),
        (format!("{HEAD}{HEAD}"), 5, 1, "--- between objects"),
    ] {
        let error = manifest::read(&text).unwrap_err();
        assert_eq!((error.line, error.column, error.is_limit()), (line, column, false), "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn depth_is_limited_in_both_formats() {
    let nested =
        |key: &str, depth: usize| format!("{{{key}: {}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    for key in ["\"a\"", "a"] {
        assert!(manifest::values(&nested(key, MAX_DEPTH)).is_ok());
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(manifest::read(&nested(key, depth)).unwrap_err().is_limit());
            assert!(manifest::value(&nested(key, depth)).unwrap_err().is_limit());
        }
    }
    assert!(manifest::read(&format!(r#"{{"a": "\"{}"}}"#, "[".repeat(1000))).is_ok());
    let chain: String = (0..200).map(|n| format!("a{0}: &a{0} [*a{n}]\n", n + 1)).collect();
    assert!(manifest::read(&format!("a0: &a0 []\n{chain}")).unwrap_err().is_limit());
}

#[test]
fn an_alias_bomb_is_refused_and_heavy_reuse_is_not() {
    let levels: String = (0..30).map(|n| format!("a{0}: &a{0} [*a{n}, *a{n}, *a{n}]\n", n + 1)).collect();
    assert!(manifest::read(&format!("a0: &a0 x\n{levels}")).unwrap_err().is_limit());
    let reuse = format!("a: &a {}\nb:\n{}", "x".repeat(300), "- *a\n".repeat(1000));
    assert_eq!(manifest::value(&reuse).unwrap()["b"].as_array().unwrap().len(), 1000);
}

#[test]
fn value_takes_any_one_value() {
    assert_eq!(manifest::value("3"), Ok(json!(3)));
    assert_eq!(manifest::value("[1.0]"), Ok(json!([1.0])));
    assert_eq!(manifest::value("---\n- a\n---\n"), Ok(json!(["a"])));
    assert_eq!(manifest::value(""), Ok(Value::Null));
    assert_eq!(manifest::value("a\n---\nb").unwrap_err().line, 3);
}

#[test]
fn fields_are_located() {
    let yaml = "kind: A\n---\nkind: List\nitems:\n- kind: B\n  spec:\n    a.b/c: 1\n    rules:\n    - x\n    - name: y\n";
    let locator = Locator::new(yaml);
    let lines =
        ["", "spec", "spec.a.b/c", "spec.rules[1].name", "spec.rules[7].name"].map(|at| locator.line(1, at));
    assert_eq!(lines, [5, 6, 7, 10, 8].map(Some));
    assert_eq!(manifest::locate("{}\n{\n\"a\": [\n1,\n2]}", 1, "a[1]"), Some(5));
    assert_eq!(locator.line(2, ""), None);
}
