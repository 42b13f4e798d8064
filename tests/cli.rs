//! The conventions that all commands share, shown on `compile`.

mod support;

use std::fs;
use std::os::unix::fs::symlink;

use policyc::cli::output::Format;
use policyc::manifest;
use serde_json::{Map, Value, json};
use support::{Outcome, policyc, run};
use tempfile::TempDir;

fn policy(name: &str, kind: &str) -> String {
    format!(
        "\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: {name}
spec:
  rules:
    - name: rule
      match:
        resources:
          kinds: [{kind}]
      validate:
        deny: {{}}
"
    )
}

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    // Its own name starts with a dot.
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn compile_in(folder: &TempDir, paths: &[&str]) -> Outcome {
    Outcome::of(policyc().current_dir(folder).arg("compile").args(paths), b"")
}

#[test]
fn a_folder_gives_what_its_manifests_give_on_standard_input() {
    let [a, b, c] = [policy("a", "Secret"), policy("b", "ConfigMap"), policy("c", "LimitRange")];
    let files = [
        ("a.yaml", a.as_str()),
        ("deep/B.YML", &b),
        (".data/c.yaml", &c),
        (".git/x.json", "{"),
        ("README.md", "{"),
    ];
    let folder = folder_of(&files);
    symlink(".data/c.yaml", folder.path().join("c.yaml")).unwrap();
    let outcome = compile_in(&folder, &["."]);
    assert_eq!(outcome.stderr, "");
    assert_eq!(outcome.success(), run(&["compile", "-"], &[a, b, c].join("---\n")).success());
}

#[test]
fn json_and_yaml_output_hold_the_same_objects() {
    let objects =
        |format| manifest::values(&run(&["compile", "-o", format, "-"], &policy("a", "Pod")).success());
    assert_eq!(objects("json").unwrap().len(), 2);
    assert_eq!(objects("json"), objects("yaml"));
}

#[test]
fn a_file_from_powershell_reads_the_same() {
    let text = policy("a", "Secret");
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = run(&["compile", "-"], &text).success();
    assert_eq!(Outcome::of(policyc().args(["compile", "-"]), &utf16).success(), expected);
}

#[test]
fn findings_name_their_file_and_line_and_errors_exit_with_1() {
    let text = [policy("a", "Secret"), policy("b", "Secrte")].join("---\n");
    let outcome = compile_in(&folder_of(&[("policies.yaml", &text)]), &["policies.yaml"]);
    assert_eq!(outcome.code, 1);
    assert!(
        outcome.stderr.starts_with("policies.yaml:23: error[unknown-kind]: ClusterPolicy b: "),
        "{outcome:?}"
    );
    assert!(outcome.stdout.contains("- secrets"));
}

#[test]
fn unreadable_input_exits_with_2_and_prints_no_result() {
    let good = policy("a", "Secret");
    let folder = folder_of(&[("good.yaml", &good), ("bad.yaml", "a: b\n c: d"), ("empty/README.md", "")]);
    fs::write(folder.path().join("latin1.yaml"), b"a: caf\xe9").unwrap();
    for (path, complaint) in [
        ("bad.yaml", "bad.yaml: line 2"),
        ("absent.yaml", "cannot read absent.yaml"),
        ("latin1.yaml", "latin1.yaml: it is not valid UTF-8"),
        ("empty", "empty holds no .yaml"),
        ("--no-such-flag", "--no-such-flag"),
    ] {
        let outcome = compile_in(&folder, &["good.yaml", path]);
        assert_eq!((outcome.code, outcome.stdout.as_str()), (2, ""));
        assert!(outcome.stderr.contains(complaint), "{outcome:?}");
    }
}

#[test]
fn text_from_a_policy_cannot_drive_the_terminal() {
    let outcome = run(&["compile", "-"], &policy(r#""a\e[2J\nerror: forged\u202e""#, "Secrte"));
    assert!(outcome.stderr.contains(r"a\u{1b}[2J\nerror: forged\u{202e}"), "{outcome:?}");
    assert!(!(outcome.stdout + &outcome.stderr).contains(['\x1b', '\u{202e}']));
}

#[test]
fn completions_cover_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&["completions", shell], "").success();
        assert!(script.contains("compile") && script.contains("kubeconfig"), "{shell}");
    }
}

/// Text that YAML 1.1 or Go reads as something else unless it is quoted, as keys and as values.
fn treacherous_object() -> Value {
    let words = "y n Yes NO on Off true ~ null 0644 0o17 0x1F 0b11 1_000 1e3 1. .5 +1 -0 .inf .NaN 1:30 089 \
                 2024-01-02 2024-01-02T03:04:05Z << = * *a &a !a | > % @ ` # - ? --- ... [a] {a} 'a' \"a\"";
    let others =
        ["", " a", "a ", "a: b", "a #b", "a\n", "a\n\n", "\na", " a\nb", "a \nb", "a\r\nb", "a\tb", "\ta\nb"];
    let unprintable =
        ["\x1b[2J", "\u{7f}", "\u{85}", "a\u{2028}b", "\u{feff}a", "\u{fffe}", "é😀", "\n", " \n "];
    let texts = words.split(' ').chain(others).chain(unprintable);
    let data: Map<_, _> = texts.map(|text| (text.to_owned(), text.into())).collect();
    let spec =
        json!({"data": data, "long": "word ".repeat(50), "numbers": [0, -1, 1.5, 9_007_199_254_740_993_i64]});
    json!({"apiVersion": "a.example/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec})
}

#[test]
fn yaml_output_reads_back_the_same() {
    let object = treacherous_object();
    assert_eq!(manifest::value(&Format::Yaml.render(&object).unwrap()).unwrap(), object);
}

#[test]
#[ignore = "needs kubectl: run scripts/test-cluster"]
fn kubectl_reads_yaml_output_back_the_same() {
    let object = treacherous_object();
    let mut kubectl = std::process::Command::new("kubectl");
    kubectl.args(["--kubeconfig=/dev/null", "patch", "--local", "-f-", "--type=merge", "-p{}", "-ojson"]);
    let read = Outcome::of(&mut kubectl, Format::Yaml.render(&object).unwrap().as_bytes()).success();
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap(), object);
}

#[test]
fn generate_names_a_kind_that_a_rule_would_never_match() {
    let policy =
        std::fs::read_to_string(support::checkout().join("examples/controller/policy.yaml")).unwrap();
    let trigger = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trigger, "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").unwrap();
    let args = ["generate", "-", "--trigger", trigger.path().to_str().unwrap()];
    let outcome = support::run(&args, &policy.replace("[Namespace]", "[namespace]"));
    assert!(outcome.stderr.contains("did you mean Namespace?"), "{outcome:?}");
}
