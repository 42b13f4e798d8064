//! Expressions about a Pod, rewritten for its controllers.

use policyc::expr::cel::rewrite::{for_controller, for_controller_mutation};

/// In each case, `~` marks where the template's path belongs.
fn assert_rewrites(rewrite: fn(&str, &str) -> String, cases: &[&str]) {
    for case in cases {
        for path in ["spec.template", "spec.jobTemplate.spec.template"] {
            assert_eq!(rewrite(&case.replace('~', ""), path), case.replace('~', &format!(".{path}")));
        }
    }
}

#[test]
fn moves_the_spec_and_metadata_in_every_spelling() {
    assert_rewrites(
        for_controller,
        &[
            "object~.spec.containers.all(c, c.name != oldObject~.spec.hostname)",
            "has(object~.metadata.labels) && has(object~.spec)",
            "object~.metadata.?labels.orValue({}) == object~.metadata['annotations']",
            "object~['spec'].hostPID || object~[\"metadata\"].labels.a",
            "object~\n  // why\n  .spec.hostPID",
            "request.object~.spec.hostPID ?object~.spec.a : 'é' + object~.metadata.namespaceFoo",
        ],
    );
}

#[test]
fn an_optional_selection_still_tolerates_a_null_object() {
    assert_eq!(
        for_controller("oldObject.?spec.hostPID", "spec.template"),
        "oldObject.?spec.?template.?spec.hostPID"
    );
}

#[test]
fn leaves_the_name_and_namespace() {
    assert_rewrites(
        for_controller,
        &[
            "object.metadata.name + oldObject.metadata.namespace",
            "object.?metadata.?name",
            "object.metadata['namespace']",
        ],
    );
}

#[test]
fn leaves_strings_comments_and_look_alikes() {
    assert_rewrites(
        for_controller,
        &[
            r#"'object.spec' + "it's object.spec" + 'a\'object.spec' + object~.spec.a"#,
            r#"r'\' + object~.spec.a + '''it's
               object.spec''' + """"object.spec" """ + object~.spec.b"#,
            "object~.spec.a // object.spec isn't\n + object~.spec.b",
            "namespaceObject.metadata.labels + myobject.spec + object2.spec + object_.spec",
            "variables.object.spec + a.?object.spec + a.request.object.spec",
            "object.specification + object.metadata_ + object.status.spec + object",
            "'never closed object.spec",
        ],
    );
}

#[test]
fn leaves_a_variable_that_hides_the_object() {
    assert_rewrites(
        for_controller,
        &[
            "object~.spec.a.all(object, object.spec.b && f(1, object.spec) && oldObject~.spec.c) && object~.spec.d",
            "a.exists(k, object, object.spec) || a.transformList(object, v, true, object.spec) || object~.spec.a",
            "cel.bind(object, object~.spec, object.spec) + object~.spec",
            "a.all(object, b.all(object, object.spec) && object.spec)",
            "a.map(x, object, object~.spec) + a.replace(object, object~.spec)",
        ],
    );
}

#[test]
fn a_mutation_moves_only_what_a_template_has() {
    assert_rewrites(
        for_controller_mutation,
        &["object~.metadata.labels.a + object.metadata.uid + object~.spec.a"],
    );
}

#[test]
fn a_mutation_is_nested_in_the_template_in_every_branch() {
    let expression = "a ? Object{spec: Object.spec{hostname: '}'}} : Object{}";
    assert_eq!(
        for_controller_mutation(expression, "spec.template"),
        "a ? Object{spec: Object.spec{template: Object.spec.template{\
         spec: Object.spec.template.spec{hostname: '}'}}}} : Object{}"
    );
}
