//! `policyc compile`.

mod support;

use serde_json::Value;
use support::{checkout, run};

fn example() -> String {
    std::fs::read_to_string(checkout().join("examples/policies/require-owner-label.yaml")).unwrap()
}

fn compile(text: &str, flags: &[&str]) -> support::Outcome {
    run(&[&["compile", "-"], flags].concat(), text)
}

#[test]
fn the_examples_compile_cleanly_to_yaml_and_json_alike() {
    let folder = checkout().join("examples/policies");
    let [yaml, json] =
        ["yaml", "json"].map(|format| run(&["compile", folder.to_str().unwrap(), "-o", format], ""));
    assert_eq!((yaml.code, yaml.stderr.as_str()), (0, ""));
    let objects = policyc::manifest::values(&yaml.stdout).unwrap();
    assert_eq!(objects, policyc::manifest::values(&json.stdout).unwrap());
    assert_eq!(objects.iter().map(|it| it["webhooks"].as_array().unwrap().len()).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_file_gives_the_same_however_it_is_saved() {
    let clean = compile(&example(), &[]).success();
    let indented = example().lines().map(|line| format!("  {line}\n")).collect::<String>();
    for saved in [
        format!("\u{feff}{}", example().replace('\n', "\r\n")),
        format!("---\n# Source: chart/templates/empty.yaml\n---\n{}\n---\n", example()),
        format!("apiVersion: v1\nkind: List\nitems:\n-\n{indented}  status: {{ready: true}}\n"),
        example()
            .replace("kinds: [Pod]", "kinds: [&pod Pod]")
            .replace("name: owner", "name: *pod")
            .replace("    - name: *pod\n      match", "    - match")
            .replace("      validate:", "      name: *pod\n      validate:"),
    ] {
        assert_eq!(compile(&saved, &[]).success(), clean, "{saved}");
    }
}

#[test]
fn a_wrong_policy_exits_1_with_its_line_and_still_prints() {
    let outcome = compile(&example().replace("[CREATE, UPDATE]", "[CREATE, update]"), &[]);
    assert_eq!(outcome.code, 1);
    assert!(
        outcome.stderr.contains(":13: error[invalid-value]")
            && outcome.stderr.contains("did you mean UPDATE?"),
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.stdout, compile(&example(), &[]).stdout);
}

#[test]
fn unreadable_or_empty_input_and_wrong_flags_exit_2_and_print_nothing() {
    for (text, flags, cause) in [
        (format!("{}---\na: [", example()), &[][..], "line "),
        ("# nothing\n".to_owned(), &[], "the input is empty"),
        (example(), &["--url", "http://a"], "https://"),
        (example(), &["--service", "hook"], "NAMESPACE/NAME"),
    ] {
        let outcome = compile(&text, flags);
        assert_eq!((outcome.code, outcome.stdout.as_str()), (2, ""));
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert!(!compile("{\"kind\": \"List\", \"items\": []}", &[]).success().contains("webhooks:"));
}

#[test]
fn flags_reach_the_configurations_and_a_selector_keeps_the_default_exemptions() {
    let flags = "-o json --name guard --service system/hook:8443 --timeout 4 --force-ignore --label a=b --annotation c=d --object-selector !skip --narrowing kyverno";
    let printed: Value =
        serde_json::from_str(&compile(&example(), &flags.split(' ').collect::<Vec<_>>()).success()).unwrap();
    let (metadata, webhook) = (&printed["items"][0]["metadata"], &printed["items"][0]["webhooks"][0]);
    assert_eq!(
        [&metadata["labels"]["a"], &metadata["annotations"]["c"], &webhook["name"]],
        ["b", "d", "validate.guard.svc-ignore"]
    );
    assert_eq!([&webhook["timeoutSeconds"], &webhook["clientConfig"]["service"]["port"]], [4, 8443]);
    assert_eq!(
        webhook["namespaceSelector"]["matchExpressions"][0]["values"].to_string(),
        r#"["kube-system","system"]"#
    );
    assert_eq!(webhook["objectSelector"]["matchExpressions"][0]["key"], "skip");
}
