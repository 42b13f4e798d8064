//! The language and its libraries. Expected values are those of the kyverno CLI 1.17.1, except for what
//! Kyverno added later: mixed literals, `regex`, `gzip`, `hash`, `json.marshal`, `orValue` on any value.

use policyc::expr::FixedWorld;
use policyc::expr::cel::{self, Error, ErrorKind};
use serde_json::{Value, json};

fn evaluate(expression: &str) -> Result<Value, Error> {
    let object = json!({
        "metadata": {"name": "web", "labels": {"tier": "front", "app": "shop"}},
        "spec": {"replicas": 3, "ratio": 0.5, "big": 9007199254740993_u64, "none": null, "ports": [{"port": 80}, {}]},
        "data": {"password": "hunter2"},
    });
    cel::evaluate(expression, &json!({"object": object}), &FixedWorld::default())
}

/// Each line is `expression => JSON`, `expression => invalid` or `expression => fails`.
fn assert_cases(cases: &str) {
    for case in cases.lines().filter(|line| !line.trim().is_empty()) {
        let (expression, expected) = case.rsplit_once(" => ").unwrap();
        let expected = match expected {
            "invalid" => Err(ErrorKind::Invalid),
            "fails" => Err(ErrorKind::Failed),
            value => Ok(value.parse::<Value>().unwrap()),
        };
        let found = evaluate(expression);
        assert_eq!(found.clone().map_err(|error| error.kind), expected, "{expression}: {found:?}");
    }
}

#[test]
fn operators_and_conversions() {
    assert_cases(
        r#"
        [object.spec.replicas - 1, -7 / 2, -7 % 2, object.spec.big + 2] => [2, -3, -1, 9007199254740995]
        [object.spec.replicas == 3.0, 1 < 1.5, dyn(1u) == 1, dyn('1') == 1] => [true, true, true, false]
        [{1: 'a'}[dyn(1u)], {1: 'a'}[dyn(1.0)], ['a'][dyn(0.0)]] => ["a", "a", "a"]
        object.metadata.labels == {'app': 'shop', 'tier': 'front'} => true
        {'a': 1, 'b': ['x', 2.5, null]} => {"a": 1, "b": ["x", 2.5, null]}
        [string(1000000.0), string(123456.0), string(0.00001), string(1.0 / 0.0)] => ["1e+06", "123456", "1e-05", "+Inf"]
        [int(-2.9), int('+5'), uint('5') + 1u, double('1e3'), bool('T'), size('é')] => [-2, 5, 6, 1000, true, 1]
        [type(1u) == uint, type(null) == null_type, type(duration('1s')) == google.protobuf.Duration] => [true, true, true]
        [b'ab', duration('1h'), optional.of(1), optional.none()] => ["YWI=", "3600s", 1, null]
        object.spec.replicas * 1.5 => fails
        9223372036854775807 + 1 => fails
        -9223372036854775808 % -1 => fails
        uint(-1) => fails
        string(b'\xff') => fails
        [1, 2][-1] => fails
        {1: 2} => fails
        1 == 1.0 => invalid
        true ? 1 : 'a' => invalid
        false && nosuch => invalid
        false && nosuch(1) => invalid
        1 + => invalid
        "#,
    );
}

#[test]
fn logic_macros_and_optionals() {
    assert_cases(
        r#"
        [object.absent || true, object.absent && false, [0, 1].exists(x, 1 / x == 1)] => [true, false, true]
        object.absent && true => fails
        [0, 1].exists_one(x, 1 / x == 1) => fails
        object.metadata.labels.map(k, k) => ["app", "tier"]
        object.spec.ports.map(p, has(p.port), p.port + 1) => [81]
        [1, 2].map(x, [10].map(y, [100].map(x, x + y)[0] + x)[0]) => [111, 112]
        {'a': 1, 'b': 2}.transformMapEntry(k, v, v > 1, {string(v): k}) => {"2": "b"}
        {'a': 1}.transformMap(k, v, v + 1) => {"a": 2}
        ['a', 'a'].transformMapEntry(i, v, {v: i}) => fails
        cel.bind(x, 1 / 0, 5) => 5
        cel.bind(a, [1].map(x, x + 1), [7].map(y, cel.bind(b, a[0] + y, [0].map(z, b + z + y)[0]))) => [16]
        [has(object.spec.none), has(object.spec.none.a), has(object.?absent.a)] => [true, false, false]
        [object.?spec.absent.hasValue(), object.spec.none.?a.hasValue(), [1][?1].hasValue()] => [false, false, false]
        [optional.of(1).orValue(1 / 0), object.spec.replicas.orValue(0), optional.ofNonZeroValue('').orValue('x')] => [1, 3, "x"]
        {?'a': object.?absent, ?'b': object.spec.?ratio.optMap(r, r * 2.0)} => {"b": 1}
        [optional.of(1), optional.none()].unwrapOpt() => [1]
        object.?absent.value() => fails
        has(object) => invalid
        "#,
    );
}

#[test]
fn strings_and_patterns() {
    assert_cases(
        r#"
        ['héllo'.charAt(1), 'abc'.charAt(3), 'héllo'.substring(1, 3), '\u00a0a '.trim()] => ["é", "", "él", "a"]
        ['éab'.indexOf('b'), 'abc'.indexOf('c', 3), 'abcabc'.lastIndexOf('bc', 3), 'abcabc'.lastIndexOf('bc', 4)] => [2, -1, 1, 4]
        ['abc'.replace('', '-'), 'aaa'.replace('a', 'b', 2), 'aaa'.replace('a', 'b', -1)] => ["-a-b-c-", "bba", "bbb"]
        ['abc'.split('', 2), ''.split(','), 'a,b'.split(',', 0)] => [["a", "bc"], [""], []]
        strings.quote('a\n"') => "\"a\\n\\\"\""
        '%s'.format([{'b': 1.5, 'a': [duration('1m')]}]) => "{\"a\":[duration(\"60s\")], \"b\":1.500000}"
        '%f %.0f %e'.format([1234567.891, 2.5, 0.00123]) => "1,234,567.891000 2 1.230000×10⁻⁰³"
        '%d%% %b %o %X %x'.format([1234567, 5, 8, -255, 'hi']) => "1234567% 101 10 -FF 6869"
        ['é'.matches('^\\w$'), matches('abc', 'b'), 'abc'.find('x')] => [false, true, ""]
        ['a1b22'.findAll('\\d+'), 'abc'.findAll('.', 1), regex.extractAll('a=1 b=', '=(\\d*)')] => [["1", "22"], ["a"], ["1"]]
        [regex.replace('a-b-c', '(\\w)-', '\\1$'), regex.extract('id:12', ':(\\d+)').value()] => ["a$b$c", "12"]
        regex.replace('ab', 'a', '\\2') => fails
        'abc'.substring(2, 1) => fails
        'abc'.matches('(') => fails
        '%d'.format([1.0]) => fails
        '%s'.format([1, 2]) => invalid
        "#,
    );
}

#[test]
fn lists_and_math() {
    assert_cases(
        r#"
        [[3, 1, 2].sort(), [3, 1, 2].sortBy(x, -x), [1, 2, 3].slice(1, 2), lists.range(2)] => [[1, 2, 3], [3, 2, 1], [2], [0, 1]]
        [[1, 1.0, 'a', 'a', [1], [1]].distinct(), [1, [2, [3]]].flatten()] => [[1, "a", [1]], [1, 2, [3]]]
        [[].sum(), [1.5, 2.0].sum(), ['b', 'a'].min(), [1, 2, 1].lastIndexOf(1), [2, 1].isSorted()] => [0, 3.5, "a", 2, false]
        [sets.contains([], []), sets.intersects(dyn([1]), [1.0]), sets.equivalent([1], [1, 2])] => [true, true, false]
        [math.greatest(1, 2.5, 2u), math.least([4, 2]), math.round(-2.5), math.round(1234.5, -2), math.sqrt(16)] => [2.5, 2, -3, 1200, 4]
        [math.bitAnd(6, 3), math.bitNot(0), math.bitShiftRight(-1, 60), math.bitShiftLeft(1, 64)] => [2, -1, 15, 0]
        [1, 2.0].sort() => fails
        dyn([1, 2.5]).sum() => fails
        [].min() => fails
        math.least('a', 'b') => fails
        [1, 2].flatten() => invalid
        "#,
    );
}

#[test]
fn times() {
    assert_cases(
        r#"
        string(timestamp('2024-01-01T00:00:00.120+02:00') + duration('1.5s')) => "2024-01-01T00:00:01.62+02:00"
        cel.bind(t, timestamp('2024-07-04T23:00:00Z'), [t.getHours('Europe/Paris'), t.getMinutes('-00:30'), t.getDayOfYear()]) => [1, 30, 185]
        [timestamp('2024-07-04T23:00:00-05:00').getDayOfWeek(), duration('1.5s').getMilliseconds()] => [5, 1500]
        string(time.now() - timestamp('2025-01-01T00:00:00Z')) => "43200s"
        time.toCron(time.truncate(timestamp('2024-07-04T23:45:00Z'), duration('1h'))) => "0 23 4 7 4"
        timestamp('2024-01-01') => fails
        timestamp('0001-01-01T00:00:00Z') - duration('1s') => fails
        "#,
    );
}

#[test]
fn kubernetes_libraries() {
    assert_cases(
        r#"
        [quantity('1Gi').sub(quantity('1Mi')).asInteger(), quantity('1.5Gi').isInteger(), isQuantity('1K')] => [1072693248, false, false]
        [semver('1.0.0-alpha').compareTo(semver('1.0.0')), semver('v01.02', true).minor(), isSemver('1.2-rc', true)] => [-1, 2, false]
        cel.bind(u, url('HTTPS://u:p@[::1]:443/é/../(x)#f'), [u.getScheme(), u.getHost(), u.getHostname(), u.getEscapedPath()]) => ["https", "[::1]:443", "::1", "/%C3%A9/../%28x%29"]
        url('/a?b=1+2&b&d=%zz&e=%41#x').getQuery() => {"b": ["1 2", ""], "e": ["A"]}
        ['https://a:b', 'https://a b/', 'https://a.com#f', 'https://a/%zz', 'a/b', '', 'mailto:a@b', 'file:///a'].filter(u, isURL(u)) => ["mailto:a@b", "file:///a"]
        [isIP('::ffff:1.2.3.4'), isIP('fe80::1%eth0'), isCIDR('10.0.0.1/08'), ip('255.255.255.255').isGlobalUnicast()] => [false, false, false, false]
        [string(cidr('10.1.2.3/8').masked()), cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16')] => ["10.0.0.0/8", true]
        ['a.b/C', 'a/b/c', '', 'A/b'].map(n, format.qualifiedName().validate(n).hasValue()) => [false, true, true, true]
        [format.dns1123LabelPrefix().validate('a-').hasValue(), format.named('date').value().validate('2024-02-30').hasValue()] => [false, true]
        quantity('1Gi') > quantity('1Mi') => invalid
        "#,
    );
}

#[test]
fn kyverno_libraries() {
    assert_cases(
        r#"
        [json.unmarshal('{"a": 3}').a + 0.5, yaml.parse('a: yes').a, json.unmarshal('9007199254740993')] => [3.5, true, 9007199254740993]
        json.marshal({'b': 1, 'a': ['<']}) => "{\"a\":[\"\\u003c\"],\"b\":1}"
        [md5('a'), hash.sha1('a')] => ["0cc175b9c0f1b6a831c399e269772661", "86f7e437faa5a7fce15d1ddcb9eaeaea377667b8"]
        [gzip.decompress(gzip.compress('é')), string(base64.decode('aGl=')), random('a{3}'), size(random())] => ["é", "hi", "aaa", 8]
        ['nginx', 'docker.io/a/b:1', 'localhost/app', 'localhost:5000/app'].map(i, image(i).registry() + ' ' + image(i).repository()) => ["index.docker.io library/nginx", "index.docker.io a/b", "index.docker.io localhost/app", "localhost:5000 app"]
        ['Nginx', 'Foo/bar', 'a', 'nginx@sha256:ab'].exists(i, isImage(i)) => false
        listObjToMap([{'k': 'a'}], [{'v': 1}], 'k', 'v') => {"a": 1}
        x509.decode('no certificate') => fails
        "#,
    );
    assert!(evaluate("image.GetMetadata('nginx')").unwrap_err().message.contains("unsupported"));
}

#[test]
fn no_message_quotes_data() {
    for expression in [
        "int(p)",
        "{'a': 1}[p]",
        "duration(p)",
        "timestamp(p)",
        "quantity(p)",
        "url(p)",
        "ip(p)",
        "semver(p)",
        "json.unmarshal(p)",
        "yaml.parse('[' + p)",
        "'a'.matches('(' + p)",
        "random('(' + p)",
        "image(p + ' ')",
        "('%' + p).format([1])",
        "time.now().getHours(p)",
        "[p, p].transformMapEntry(i, v, {v: i})",
        "p + 1",
    ] {
        let error = evaluate(&format!("cel.bind(p, object.data.password, {expression})")).unwrap_err();
        assert!(
            error.kind == ErrorKind::Failed && !error.message.contains("unter2"),
            "{expression}: {error}"
        );
    }
}
