//! What surrounds an evaluation: variables, unknowns, the host, the limits, the call and the command.

mod support;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use policyc::expr::FixedWorld;
use policyc::expr::cel::{self, ErrorKind, Host, HttpRequest, Program, Scope};
use policyc::grpc::pb::{self, evaluate_request::Expression};
use serde_json::{Value, json};
use support::{Sidecar, run};

fn compile(text: &str) -> Arc<Program> {
    cel::compile(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn definitions(pairs: &[(&str, &str)]) -> Vec<(String, Arc<Program>)> {
    pairs.iter().map(|(name, text)| ((*name).to_owned(), compile(text))).collect()
}

/// Notes each call.
#[derive(Default)]
struct Recorder {
    namespace: Option<&'static str>,
    calls: RefCell<Vec<String>>,
}

impl Recorder {
    fn note<T>(&self, call: String, answer: T) -> Result<T, String> {
        self.calls.borrow_mut().push(call);
        Ok(answer)
    }
}

impl Host for Recorder {
    fn namespace(&self) -> Option<&str> {
        self.namespace
    }

    fn apply(&self, namespace: &str, objects: Vec<Value>) -> Result<(), String> {
        self.note(format!("apply {namespace} {}", json!(objects)), ())
    }

    fn get(&self, api_version: &str, resource: &str, namespace: &str, name: &str) -> Result<Value, String> {
        self.note(format!("get {api_version} {resource} {namespace} {name}"), json!({"n": 1}))
    }

    fn list(
        &self,
        version: &str,
        resource: &str,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<Value>, String> {
        self.note(format!("list {version} {resource} {namespace} {labels:?}"), vec![json!({"n": 1})])
    }

    fn post(&self, api_version: &str, resource: &str, namespace: &str, body: Value) -> Result<Value, String> {
        self.note(format!("post {api_version} {resource} {namespace} {body}"), body)
    }

    fn resource_of(&self, _: &str, kind: &str) -> Result<String, String> {
        Ok(kind.to_lowercase() + "s")
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, String> {
        self.note(format!("global {name} {projection}"), json!(1))
    }

    fn http(
        &self,
        HttpRequest { method, url, headers, body, ca_bundle }: HttpRequest,
    ) -> Result<(u16, Value), String> {
        self.note(format!("{method} {url} {headers:?} {} {ca_bundle}", json!(body)), (200, json!([1])))
    }
}

#[test]
fn every_form_of_a_call_reaches_the_host() {
    let world = FixedWorld::default();
    for (namespace, expression, call) in [
        (None, "generator.Apply('a', [{'kind': 'X'}])", r#"apply a [{"kind":"X"}]"#),
        (Some("own"), "generator.apply([{}])", "apply own [{}]"),
        (None, "resource.Get('v1', 'pods', 'a', 'b').n + 1 == 2", "get v1 pods a b"),
        (Some("own"), "resource.get(resource.toGVR('v1', 'Pod'), 'b').n == 1", "get v1 pods own b"),
        (None, "resource.List('v1', 'pods', '').items[0].n == 1", "list v1 pods  {}"),
        (
            Some("own"),
            "resource.list('v1', 'pods', {'a': 'b'}).items.size() == 1",
            r#"list v1 pods own {"a": "b"}"#,
        ),
        (None, "resource.Post('v1', 'reviews', {'n': 1}).n == 1", r#"post v1 reviews  {"n":1}"#),
        (None, "globalContext.Get('a', 'b') == 1", "global a b"),
        (None, "http.Get('/u') == {'body': [1], 'statusCode': 200}", "GET /u {} null "),
        (None, "http.client('ca').post('/u', 1, {'h': 'v'}).statusCode == 200", r#"POST /u {"h": "v"} 1 ca"#),
    ] {
        let host = Recorder { namespace, ..Recorder::default() };
        assert_eq!(Scope::new(&world).with_host(&host).test(&compile(expression)), Ok(true), "{expression}");
        assert_eq!(host.calls.take(), [call]);
    }
    let host = Recorder::default();
    for wrong in ["generator.apply([{}])", "generator.apply('a', [{}, 1])", "resource.get('v1', 'pods', 'b')"]
    {
        assert_eq!(
            Scope::new(&world).with_host(&host).run(&compile(wrong)).unwrap_err().kind,
            ErrorKind::Failed
        );
    }
    assert!(host.calls.take().is_empty());
}

#[test]
fn variables_are_evaluated_once_and_only_when_read() {
    let (world, host) = (FixedWorld::default(), Recorder::default());
    let defined = definitions(&[
        ("early", "variables.pod"),
        ("pod", "resource.get('v1', 'pods', 'a', 'b')"),
        ("unused", "generator.apply('a', [])"),
        ("twice", "variables.pod.n + variables['pod'].n"),
    ]);
    let scope = Scope::new(&world).with_host(&host).with_variables(&defined);
    assert_eq!(
        scope.evaluate(&compile("[variables.twice, variables.pod.n, has(variables.other)]")),
        Ok(json!([2, 1, false]))
    );
    assert_eq!(
        scope.test(&compile("cel.bind(applied, generator.apply('a', []), false && applied)")),
        Ok(false)
    );
    assert_eq!(host.calls.take(), ["get v1 pods a b"]);
    assert_eq!(
        scope.run(&compile("variables.early")).unwrap_err().message,
        "variables.early: no such key: pod"
    );
}

#[test]
fn a_result_is_unknown_only_if_it_depends_on_the_unknown() {
    let (world, request) = (FixedWorld::default(), json!({"operation": "CREATE", "userInfo": {}}));
    let scope =
        Scope::new(&world).with("request", &request).with_unknown("request.userInfo").with_unknown("object");
    let all = |conditions: &[&str]| {
        let programs: Vec<_> = conditions.iter().map(|text| compile(text)).collect();
        scope.all(programs.iter().map(Arc::as_ref)).map_err(|error| error.kind)
    };
    let allowed = "authorizer.requestResource.check('get').allowed()";
    for unknown in [
        allowed,
        "has(object.a)",
        "request.?userInfo.uid.hasValue()",
        "[request].all(r, has(r.userInfo.uid))",
    ] {
        assert_eq!(all(&[unknown]), Err(ErrorKind::Unknown), "{unknown}");
        assert_eq!(all(&[&format!("{unknown} || request.operation == 'CREATE'")]), Ok(true));
        assert_eq!(all(&[unknown, "request.absent", "false"]), Ok(false));
        assert_eq!(all(&["request.absent", unknown]), Err(ErrorKind::Unknown));
    }
    assert_eq!(all(&["true", "request.absent"]), Err(ErrorKind::Failed));
}

#[test]
fn a_partial_map_decides_only_by_the_keys_that_it_shows() {
    let (world, object) = (FixedWorld::default(), json!({"metadata": {"namespace": "a", "labels": {}}}));
    let scope = Scope::new(&world).with("object", &object).with("oldObject", &Value::Null);
    let scope = ["object", "object.metadata", "oldObject"].into_iter().fold(scope, Scope::with_partial);
    for known in [
        "object.metadata.namespace == 'a'",
        "object != null && has(object.metadata) && !has(object.metadata.labels.a)",
        "oldObject == null && !has(oldObject.spec)",
    ] {
        assert_eq!(scope.test(&compile(known)), Ok(true), "{known}");
    }
    for unknown in [
        "has(object.spec.a)",
        "object.metadata.?name",
        "object.spec == null",
        "'a' in object.metadata",
        "[object]",
    ] {
        assert_eq!(scope.run(&compile(unknown)).unwrap_err().kind, ErrorKind::Unknown, "{unknown}");
    }
}

#[test]
fn past_a_limit_it_refuses_and_names_the_limit() {
    let doubling = |first: &str, twice: &str, last: &str| {
        format!(
            "cel.bind(x, {first}, {}{last}{})",
            format!("cel.bind(x, {twice}, ").repeat(40),
            ")".repeat(40)
        )
    };
    let text = "lists.range(20000).map(i, 'AAAAAAAAAA').join()";
    let cases = [
        (format!("'{}'", "a".repeat(100_000)), "characters"),
        ("(".repeat(10_000), "levels"),
        (format!("{}1{}", "[".repeat(10_000), "]".repeat(10_000)), "levels"),
        (format!("1{}", "+1".repeat(20_000)), "levels"),
        (format!("a{}", ".b()".repeat(10_000)), "levels"),
        (format!("{}1", "true?1:".repeat(10_000)), "levels"),
        (format!("[1]{}", ".map(x, [[[[[x]]]]])".repeat(40)), "levels"),
        ("lists.range(9223372036854775807)".to_owned(), "MiB"),
        (doubling("'ab'", "x + x", "x"), "limit of"),
        (doubling("[1]", "x + x", "x"), "MiB"),
        (doubling("1", "[x, x]", "x"), "MiB"),
        (doubling("1", "[x, x]", "x == x || true"), "steps"),
        (doubling("1", "[x, x]", "'%s'.format([x])"), "MiB"),
        ("cel.bind(l, lists.range(5000), l.all(a, l.all(b, true)))".to_owned(), "steps"),
        ("lists.range(5000).distinct()".to_owned(), "steps"),
        (format!("cel.bind(s, {text}, s.replace('A', s))"), "MiB"),
    ];
    for (expression, limit) in &cases {
        let error = cel::evaluate(expression, &Value::Null, &FixedWorld::default()).unwrap_err();
        assert!(error.kind == ErrorKind::Limit && error.message.contains(limit), "{expression:.80}: {error}");
    }
}

#[test]
fn the_deepest_expressions_and_chains_of_variables_fit_a_threads_stack() {
    let world = FixedWorld::default();
    let nested = format!("{}variables.v{}", "[1].map(x, ".repeat(30), ")[0]".repeat(30));
    let mut defined = definitions(&[("v", "1")]);
    defined.extend(std::iter::repeat_n(("v".to_owned(), compile(&nested)), 1000));
    let error = Scope::new(&world).with_variables(&defined).run(&compile("variables.v")).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Limit);
    assert_eq!(
        Scope::new(&world).with_variables(&defined[..3]).evaluate(&compile("variables.v")),
        Ok(json!(1))
    );

    let wide = vec!["1 == 2"; 5000].join(" || ");
    let deep = format!("{}true{}", "[1].all(x, ".repeat(90), ")".repeat(90));
    assert_eq!(Scope::new(&world).test(&compile(&format!("{wide} || {deep}"))), Ok(true));
}

#[tokio::test]
async fn the_call_evaluates_both_languages() {
    let sidecar = Sidecar::start(&[]).await;
    let call = async |expression, data: &str| {
        let answer =
            sidecar.client().evaluate(pb::EvaluateRequest { expression, data: data.to_owned() }).await;
        answer.map(|answer| answer.into_inner().value).map_err(|status| status.code())
    };
    let cel = |text: &str| Some(Expression::Cel(text.to_owned()));
    assert_eq!(call(cel("a + 1"), "a: 9007199254740992").await.unwrap(), "9007199254740993");
    assert_eq!(call(cel("'a'"), "").await.unwrap(), "\"a\"");
    assert_eq!(call(Some(Expression::Jmespath("[0]".to_owned())), "[true]").await.unwrap(), "true");
    for (expression, data) in [(None, ""), (cel("a.b"), "a: {}"), (cel("1"), "[1]"), (cel("1"), "{")] {
        assert_eq!(call(expression, data).await, Err(tonic::Code::InvalidArgument));
    }
    assert_eq!(call(cel("lists.range(100000000)"), "").await, Err(tonic::Code::ResourceExhausted));
}

#[test]
fn the_command_evaluates_both_languages() {
    let pod = "metadata: {name: web}";
    assert_eq!(
        run(&["eval", "--cel", "object.metadata.name", "--as", "object", "-"], pod).success(),
        "web\n"
    );
    let query = [
        "eval",
        "--jmespath",
        "to_upper(request.object.metadata.name)",
        "--as",
        "request.object",
        "-ojson",
        "-",
    ];
    assert_eq!(run(&query, pod).success(), "\"WEB\"\n");
    assert_eq!(run(&["eval", "--cel", "-1 + 3"], "").success(), "2\n");

    let outcome = run(&["eval", "--cel", "metdata.name", "-"], pod);
    assert!(
        outcome.code == 1 && outcome.stdout.is_empty() && outcome.stderr.contains("did you mean metadata"),
        "{outcome:?}"
    );
    assert_eq!(run(&["eval", "--cel", "1", "-"], "{").code, 2);
    assert_eq!(run(&["eval"], "").code, 2);
}
