//! Kyverno's JMESPath dialect, variables and preconditions.

use std::cell::OnceCell;

use policyc::expr::conditions::Conditions;
use policyc::expr::template::{Query, Template, Text};
use policyc::expr::{Env, Error, ErrorKind, FixedWorld, Scope, jmespath};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

fn search(expression: &str, document: &Value) -> Result<Value, Error> {
    jmespath::compile(expression)?.search(document, &FixedWorld::default())
}

fn with<T>(names: &Value, run: impl FnOnce(&Env<'_>) -> Result<T, Error>) -> Result<T, Error> {
    run(&Env::new(names.as_object().unwrap(), &FixedWorld::default()))
}

fn render(template: Value, names: &Value) -> Result<Value, Error> {
    with(names, |env| Template::compile(&template)?.render(env))
}

/// Each line of `table` is `expression => JSON`, or `expression => error`.
fn check(table: &str, document: &Value) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (expression, expected) = line.rsplit_once(" => ").unwrap();
        let expected = (expected != "error").then(|| serde_json::from_str::<Value>(expected).unwrap());
        assert_eq!(search(expression, document).ok(), expected, "{expression}");
    }
}

#[test]
fn an_absent_key_is_an_error_only_along_a_plain_path() {
    let table = r#"
        a.gone => error
        a.gone[0] => error
        a.b && a.gone => error
        a.gone && a.b => null
        a.gone || 'x' => "x"
        a | gone => null
        a.gone[1:] => null
        a.gone[*].b => null
        [a.gone] => [null]
        a.b.deeper => null
        list[?gone != 'x'].n => [2, 1, 3]
        split(a.gone, ',')[] => null
        split(a.gone, ',')[*] => error
        a.b || no_such_function() => 1
        list[::-2].n => [3, 2]
        list[1::2147483647].n => [1]
        sort_by(list, &n)[].n => [1, 2, 3]
        max_by(list, &n).n => 3
        a.* => [1]
    "#;
    check(table, &json!({"a": {"b": 1}, "list": [{"n": 2}, {"n": 1}, {"n": 3}]}));
}

#[test]
fn integers_stay_exact_and_whole_results_are_integers() {
    let table = r#"
        add(big, `2`) => 9007199254740995
        big == `9007199254740992` => false
        to_string(big) => "9007199254740993"
        to_number('9007199254740993') => 9007199254740993
        multiply(`1.5`, `2`) => 3
        divide(`7`, `2`) => 3.5
        modulo(`-9223372036854775808`, `-1`) => error
        avg(`[]`) => error
    "#;
    check(table, &json!({"big": 9_007_199_254_740_993_i64}));
}

#[test]
fn quantities_and_durations_keep_go_s_notation() {
    let table = r#"
        add('768Mi', '0.25Gi') => "1Gi"
        add('0', '2Ki') => "2Ki"
        add('2e3', '3e3') => "5e3"
        subtract('1Ki', '24') => "1k"
        multiply('100m', `0.5`) => "50m"
        divide('2', `3`) => "0"
        divide('2000m', `3`) => "666m"
        divide('1.5Gi', `7`) => "230087533714285714n"
        add('1e999999', '1') => error
        add('90s', '.5h') => "31m30s"
        divide('1ms', `4`) => "250µs"
        multiply('2000000h', `2`) => error
    "#;
    check(table, &Value::Null);
}

#[test]
fn regular_expressions_are_re2() {
    let table = r#"
        regex_match('^[\w-.]+$', 'a-b.c') => true
        regex_match('^a{$', 'a{') => true
        regex_match('^[[]$', '[') => true
        regex_match('^[a&&b]$', '&') => true
        regex_match('^\Qa.b\E$', 'axb') => false
        regex_match('^\d$', '٣') => false
        regex_match('^\p{Greek}\PL$', 'α1') => true
        regex_match('\bb', 'éb') => true
        regex_match('a**', 'a') => error
        regex_match('a{1001}', 'a') => error
        regex_match('(?x)a', 'a') => error
        regex_match('(a)\1', 'aa') => error
    "#;
    check(table, &Value::Null);
}

#[test]
fn times_follow_go_s_layouts_and_the_world_s_clock() {
    let table = r#"
        time_now_utc() => "2025-01-01T12:00:00Z"
        time_since('', '2025-01-01T10:30:00Z', '') => "1h30m0s"
        time_parse('Monday, 02-Jan-06 15:04:05 MST', 'friday, 05-mar-99 01:02:03 CET') => "1999-03-05T01:02:03Z"
        time_parse('2006 002 3pm -07', '2024 060 12am +09') => "2024-02-29T00:00:00+09:00"
        time_parse('15:04:05.000', '10:00:00.5') => error
        time_parse('15:04', '10:00') => "0000-01-01T10:00:00Z"
        time_before('2025-01-01T00:00:00Z', '9999-12-31T23:59:59Z') => true
        time_add('9999-12-31T23:59:59Z', '1s') => error
    "#;
    check(table, &Value::Null);
}

#[test]
fn binary_data_survives_decoding_and_encoding() {
    check(r#"base64_encode(base64_decode('/wCA')) => "/wCA""#, &Value::Null);
}

#[test]
fn random_text_matches_its_pattern_and_differs_between_calls() {
    let pattern = r"^(pw|key)-[^a-z]{20}\d.$";
    let drawn = search("[random(@), random(@)]", &pattern.into()).unwrap();
    assert_ne!(drawn[0], drawn[1]);
    for text in drawn.as_array().unwrap().iter().map(|text| text.as_str().unwrap()) {
        assert!(text.is_ascii() && regex::Regex::new(pattern).unwrap().is_match(text), "{text}");
    }
}

#[test]
fn work_past_a_limit_is_refused_on_a_small_stack() {
    let document = json!({"text": "x".repeat(20_000), "list": vec![0; 5000]});
    let refused = [
        "f(".repeat(2000),
        format!("a{}", "[*].a".repeat(600)),
        format!("{}a{}", "(".repeat(30), format!("{})", ".a".repeat(60)).repeat(30)),
        "a".repeat(70_000),
        format!("a{}", " || a".repeat(200)),
        format!("{}a", "!".repeat(200)),
        format!("list{}", " | [@, @]".repeat(40)),
        format!("text{}", " | [[[[[[[[@]]]]]]]] | {a: {a: {a: {a: {a: @}}}}}".repeat(12)),
        "replace_all(text, '', text)".to_owned(),
        "regex_replace_all('', text, text)".to_owned(),
        "join(text, split(text, ''))".to_owned(),
        "random('((a{1000}){1000}){1000}')".to_owned(),
        "(replace_all(text, '', text))[] || 'hidden'".to_owned(),
    ];
    for expression in refused {
        assert_eq!(search(&expression, &document).unwrap_err().kind, ErrorKind::Limit, "{expression:.60}");
    }
    let deepest = format!("{}list{}{}", "not_null(".repeat(31), "[*].a".repeat(50), ")".repeat(31));
    assert_eq!(search(&deepest, &document), Ok(json!([])));
}

#[test]
fn a_name_loads_only_when_it_is_read_and_its_failure_is_never_hidden() {
    struct Lazy(OnceCell<Value>);
    impl Scope for Lazy {
        fn get(&self, name: &str) -> Result<Option<&Value>, Error> {
            if name == "good" {
                Ok(Some(self.0.get_or_init(|| json!(1))))
            } else {
                Err(Error::load("down", true))
            }
        }
        fn names(&self) -> Vec<String> {
            vec!["good".into(), "broken".into()]
        }
    }
    let (scope, world) = (Lazy(OnceCell::new()), FixedWorld::default());
    let run = |text| Query::compile(text).unwrap().search(&Env::new(&scope, &world));
    assert_eq!(run("@.good || broken"), Ok(json!(1)));
    assert!(run("broken[] || good").unwrap_err().is_retryable());
}

#[test]
fn variables_keep_their_type_alone_and_are_text_in_a_longer_string() {
    let names = json!({"n": 3, "key": "b", "map": {"b": [true]}, "none": null});
    let template = json!({
        "{{ key }}": ["{{n}}", "{{ n }}{{ n }}", "x{{ map }}", "{{ none }}", "-{{ none }}"],
        "nested": "{{ map.{{ key }} }}",
        "braces": "{{ {v: n} }}",
        "json": "{\"a\":{{ n }}}",
        "shallow": "{{- key }}!",
        "plain": ["\\{{ n }}", "{{ open", "$(date +%s)", "\\$(HOME)"],
        "copy": "$(./../shallow)?",
    });
    let expected = json!({
        "b": [3, "33", "x{\"b\":[true]}", null, "-null"],
        "nested": [true],
        "braces": {"v": 3},
        "json": "{\"a\":3}",
        "shallow": "b!",
        "plain": ["{{ n }}", "{{ open", "$(date +%s)", "$(HOME)"],
        "copy": "b!?",
    });
    assert_eq!(render(template, &names), Ok(expected));
    assert!(render(json!({"{{ n }}": 1}), &names).unwrap_err().message.contains("must be a string"));
    assert!(render(json!({"a": "$(POD_NAME)"}), &names).unwrap_err().message.contains(r"write \$(POD_NAME)"));
}

fn awkward_texts() -> impl Iterator<Item = String> {
    let pieces = [
        "'",
        "\"",
        "`",
        "\\",
        "{{ secret }}",
        "\\{{",
        "}}",
        "$(./a)",
        " || secret",
        "é",
        "\n",
        "a",
        "/",
        "..",
        "?",
        "#",
        "%2F",
        "&",
        ",",
        "=",
        "{",
        "}",
        "[",
        "(",
        "*",
    ];
    let mut random = StdRng::seed_from_u64(7);
    (0..2000)
        .map(move |_| (0..random.random_range(0..6)).map(|_| *pieces.choose(&mut random).unwrap()).collect())
}

#[test]
fn text_from_an_object_stays_text() {
    let template = json!([
        "{{ text }}",
        "<{{ text }}>",
        "{{ '{{ text }}' }}",
        "{{ 'it\\'s \\d{{ text }}' }}",
        "{{ `\"{{ text }}\"` }}",
        "{{ map.\"{{ text }}\" }}",
        "{{ `{{ map }}` }}",
    ]);
    for text in awkward_texts() {
        let names = json!({"text": text, "secret": "hunter2", "map": {&text: "{{ secret }}"}});
        let expected = json!([
            text,
            format!("<{text}>"),
            text,
            format!("it's \\d{text}"),
            text,
            "{{ secret }}",
            names["map"]
        ]);
        assert_eq!(render(template.clone(), &names), Ok(expected));
        let bare = render(json!("{{ map.{{ text }} }}"), &names);
        assert_eq!(bare.is_ok(), !text.is_empty() && text.chars().all(|letter| letter == 'a'), "{text}");
    }
}

#[test]
fn no_text_makes_a_parser_panic() {
    for text in awkward_texts() {
        let names = json!({"secret": "s", "a": text});
        let outcomes =
            [render(json!([text]), &names), search(&text, &names), search("regex_match(a, a)", &names)];
        assert!(
            outcomes
                .iter()
                .all(|outcome| outcome.as_ref().err().is_none_or(|error| !error.message.is_empty()))
        );
    }
}

#[test]
fn a_value_cannot_change_the_shape_of_a_url() {
    let url = |template, text: &str| {
        with(&json!({"x": text, "apiVersion": text}), |env| Text::compile(template)?.render_url(env)).ok()
    };
    let path = "/api/v1/namespaces/{{ x }}/pods";
    assert_eq!(url(path, "a?b#%2F").as_deref(), Some("/api/v1/namespaces/a%3Fb%23%252F/pods"));
    for text in ["", ".", "..", "a/secrets/b"] {
        assert_eq!(url(path, text), None, "{text}");
    }
    assert_eq!(url("/pods/{{ x }}{{ x }}", "."), None);
    assert_eq!(url("/pods?limit={{ x }}", "1&watch=1").as_deref(), Some("/pods?limit=1%26watch%3D1"));
    assert_eq!(url("/pods?labelSelector=a={{ x }}", "b,c"), None);
    assert_eq!(url("https://{{ x }}.example.com/", "other.example/"), None);
    assert_eq!(url("/apis/{{ apiVersion }}/jobs", "batch/v1").as_deref(), Some("/apis/batch/v1/jobs"));
    assert_eq!(url("/apis/{{ apiVersion }}/jobs", "../v1"), None);
}

#[test]
fn errors_never_hold_the_data() {
    let names = json!({"s": "hunter2", "bad": "hunter2: [(", "map": {}});
    let expressions = [
        "to_boolean(s)",
        "parse_json(s)",
        "parse_yaml(bad)",
        "regex_match(bad, s)",
        "random(bad)",
        "add(s, s)",
        "base64_decode(s)",
        "time_parse(s, bad)",
        "semver_compare(s, s)",
        "image_normalize(bad)",
        "abs(s)",
        "x509_decode(s)",
        "is_external_url(s)",
        "map.{{ s }}",
        "map.{{ bad }}",
        "{{ s }}(@)",
        "'{{ s }}' 'x'",
    ];
    for expression in expressions {
        let error = with(&names, |env| Query::compile(expression)?.search(env)).unwrap_err();
        assert!(!error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn operators_read_strings_as_kyverno_does() {
    let table = r#"
        ["1h", "Equals", 3600, true]
        ["1Gi", "Equals", "1024Mi", true]
        ["10", "Equals", "1*", false]
        ["web-1", "Equals", "web-*", true]
        [3, "Equals", "3", true]
        ["3", "Equals", 3, false]
        [{"a": [1]}, "Equals", {"a": [1.0]}, true]
        [null, "NotEquals", "a", false]
        ["5", "NotEquals", "five", true]
        ["a*", "AnyIn", ["abc"], true]
        ["a", "AnyIn", "a,b", false]
        ["a", "AnyIn", "[\"a\"]", true]
        [["200Mi", "2Gi"], "AnyIn", "128Mi-1Gi", true]
        [["200Mi", "2Gi"], "AllIn", "128Mi-1Gi", false]
        [[0, 11], "AllNotIn", "1-10", true]
        [["x"], "AnyNotIn", "1-10", false]
        [[], "AllIn", ["a"], true]
        [[], "AnyNotIn", ["a"], false]
        [{}, "AnyNotIn", ["a"], false]
        [1, "AnyNotIn", 2, false]
        [["a", "b"], "In", ["a", "b", "c"], true]
        [["a"], "In", ["*"], false]
        ["a", "NotIn", "b", false]
        ["5m", "GreaterThan", "200s", true]
        ["90", "GreaterThan", "1m0s", true]
        ["1Gi", "GreaterThan", "1G", true]
        ["1Gi", "GreaterThan", 1000, false]
        ["1.10.0", "GreaterThanOrEquals", "1.9.0", true]
        [2, "LessThan", "2.5", true]
        [60, "DurationLessThanOrEquals", "1m", true]
    "#;
    for line in table.trim().lines() {
        let [key, operator, value, expected]: [Value; 4] = serde_json::from_str(line).unwrap();
        let conditions =
            Conditions::compile(&json!([{"key": key, "operator": operator, "value": value}])).unwrap();
        assert_eq!(with(&json!({}), |env| conditions.holds(env)).unwrap(), expected, "{line}");
    }
}

#[test]
fn conditions_stop_early_and_an_unresolved_variable_is_an_error() {
    let [yes, no, broken] =
        ["{{ a }}", "b", "{{ gone }}"].map(|key| json!({"key": key, "operator": "Equals", "value": "a"}));
    let holds = |conditions| with(&json!({"a": "a"}), |env| Conditions::compile(&conditions)?.holds(env));
    assert_eq!(holds(Value::Null), Ok(true));
    assert_eq!(holds(json!({"any": [no, yes, broken], "all": [yes]})), Ok(true));
    assert_eq!(holds(json!({"any": [yes], "all": [no, broken]})), Ok(false));
    assert_eq!(holds(json!([yes, broken])).unwrap_err().kind, ErrorKind::Missing);
    assert!(holds(json!([{"operator": "Equalz"}])).unwrap_err().message.contains("did you mean"));
}
