//! The proof that a matchCondition is acceptable, held against the real API server.

mod routed;
mod support;

use std::collections::HashMap;

use policyc::expr::cel::condition::{check, check_for};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use support::ApiServer;

const ACCEPTED: &[&str] = &[
    "true",
    "request.operation != 'CREATE' || (object.spec.replicas > 1)",
    "!('system:nodes' in request.userInfo.groups)",
    "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')",
    "!(request.resource.group == 'coordination.k8s.io' && request.resource.resource == 'leases')",
    "request.?namespace.orValue('') in ['a', 'b']",
    "request.?subResource.orValue('') == '' && request.dryRun",
    "request.userInfo.?extra[?'scopes'].orValue([]).exists(scope, scope == 'admin')",
    "has(object.metadata.labels) && object.metadata.labels.prod == 'true'",
    "object.metadata.?labels['app.kubernetes.io/name'].orValue('') == 'shop'",
    "object.metadata.?annotations[?'a/b'].hasValue()",
    "object.spec[?'a'].b != 'c'",
    "object.metadata.labels[?'tier'] == optional.of('web')",
    "object.spec.?volumes.orValue([]).size() > 0",
    "(object != null ? object : oldObject).metadata.name.matches('^web-[a-z0-9]{1,5}(-\\\\d+)?$')",
    "object.spec.containers.all(c, c.image.split(':')[0].endsWith('/nginx'))",
    "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, has(c.ports))",
    "object.spec.containers.map(c, c.name).filter(n, n.lowerAscii() != 'app').size() == 0",
    "object.metadata.labels.exists(k, v, k.startsWith('team.') && v != '')",
    "[object, oldObject].exists(o, o != null && 'a' in o.metadata.?labels.orValue({}))",
    "quantity(object.spec.resources.requests.storage).isGreaterThan(quantity('1Gi'))",
    "timestamp(object.metadata.creationTimestamp) + duration('1h30m') > timestamp('2024-01-01T00:00:00Z')",
    "cidr('10.0.0.0/8').containsIP(object.spec.clusterIP)",
    "sets.intersects(request.userInfo.groups, ['a', 'b'])",
    "'%s/%s'.format([request.namespace, object.metadata.name]) != 'a/b'",
    "!authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()",
    "authorizer.requestResource.subresource('status').check('update').allowed()",
    "bool(object.spec.paused) // a comment",
    "1 < 2.0",
];

/// Each with a part of the reason.
const REFUSED: &[(&str, &str)] = &[
    ("", "line 1"),
    ("object.spec.paused", "requires bool"),
    ("object.spec.?paused.orValue(false)", "requires bool"),
    ("true ? object.spec.paused : false", "requires bool"),
    ("request.uid == ''", "no field uid"),
    ("request.object.kind == 'Pod'", "no field object"),
    ("request.name == 1", "(string, int)"),
    ("request.name == null", "(string, null)"),
    ("1 == 1.0", "(int, double)"),
    ("variables.exempt == true", "no variable variables"),
    ("params.a == 1", "no variable params"),
    ("object.kind in [object.a, 'Pod']", "mixes dyn and string"),
    ("cel.bind(n, object.kind, n == 'Pod')", "cel.bind"),
    ("math.abs(-1) == 1", "math.abs"),
    ("[2, 1].sort() == [1, 2]", "1.35"),
    ("resource.Get('v1', 'pods', 'a', 'b') != null", "resource.Get"),
    ("image(object.image).registry() == ''", "does not have"),
    ("object.name.startswith('a')", "did you mean startsWith"),
    ("object.name.matches('(?=a)')", "regular expression"),
    ("object.name.matches('a{1001}')", "regular expression"),
    ("object.name.matches('(a{100}){11}')", "regular expression"),
    ("object.name.find(string('a**')) == ''", "regular expression"),
    ("duration('1d') > duration('1h')", "conversion"),
    ("[int].all(x, x == int)", "over types"),
    ("int('x') == 1", "conversion"),
    ("object[[1]] == 1", "constant index"),
    ("[].all(x, x > 0 && x.startsWith('a'))", "cannot be checked"),
    ("'%d'.format(['a']) == ''", "format()"),
];

#[test]
fn accepts_the_conditions_that_people_write() {
    for expression in ACCEPTED {
        assert_eq!(check(expression), Ok(()), "{expression}");
        assert!(policyc::expr::cel::compile(expression).is_ok(), "{expression}");
    }
}

#[test]
fn says_why_it_refuses() {
    let useless = [("namespaceObject.metadata.name == 'a'", "always null")];
    for (expression, reason) in REFUSED.iter().chain(&useless) {
        let refusal = check(expression).expect_err(expression).to_string();
        assert!(refusal.contains(reason), "{expression}: {refusal}");
    }
    assert_eq!(
        check("object.kind != 'namespaceObject' && [1].all(namespaceObject, namespaceObject > 0)"),
        Ok(())
    );
}

#[test]
fn an_older_api_server_has_fewer_functions() {
    for (expression, since) in
        [("isIP(object.ip)", 31), ("object.a.all(k, v, v)", 33), ("isSemver(object.v)", 34)]
    {
        assert_eq!(check_for(expression, since), Ok(()));
        let refusal = check_for(expression, since - 1).unwrap_err().to_string();
        assert!(refusal.contains(&format!("1.{since}")), "{refusal}");
    }
}

/// The API server's complaint about each expression that it refuses.
async fn complaints(api: &ApiServer, expressions: &[String]) -> HashMap<String, String> {
    let mut complaints = HashMap::new();
    for batch in expressions.chunks(64) {
        let condition = |(index, text)| json!({"name": format!("c{index}"), "expression": text});
        let configuration = json!({
            "metadata": {"name": "conditions"},
            "webhooks": [{
                "name": "conditions.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
                "matchConditions": batch.iter().enumerate().map(condition).collect::<Value>(),
            }],
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations?dryRun=All";
        let (status, answer) = api.request("POST", path, &configuration).await;
        assert!(matches!(status, 201 | 422), "{answer} for {batch:#?}");
        for cause in answer["details"]["causes"].as_array().into_iter().flatten() {
            let index: usize =
                cause["field"].as_str().unwrap().split(['[', ']']).nth(3).unwrap().parse().unwrap();
            complaints.insert(batch[index].clone(), cause["message"].to_string());
        }
    }
    complaints
}

/// For each type, its leaves and then its compound forms, in which `$` and a letter is a part of that type.
#[rustfmt::skip]
const GRAMMAR: &[(char, &[&str], &[&str])] = &[
    ('b', &["true", "request.dryRun", "has(object.a)", "has(request.name)"], &[
        "$b && $b", "$b || $b", "!($b)", "!!$d", "($s == $s)", "($* == $*)", "($* != null)", "($i < $i)", "($* >= $*)",
        "($s in $l)", "($* in $*)", "($s in $m)", "has($*.a)", "has($o.a)", "$s.startsWith($s)", "$s.matches($r)",
        "matches($s, $r)", "$l.all(x, $b)", "$*.exists(x, x == $*)", "$m.exists_one(x, $b)", "$*.all(x, y, y == $*)",
        "$l.existsOne(x, y, x > $i)", "$o.hasValue()", "$l.isSorted()", "sets.contains($l, $*)", "isURL($s)",
        "bool($*)", "($t < $t)", "(type($*) == string)", "quantity($s).isLessThan(quantity($s))", "isSemver($s, $b)",
        "cidr($s).containsIP($*)", "format.uri().validate($s).hasValue()", "authorizer.path($s).check($*).allowed()",
    ]),
    ('s', &["'a'", "\"é\\n\\u00e9\\x41\\101\"", "r'\\d'", "'''a\nb'''", "request.name", "request.kind.group", "x", "'1'", "'1h'"], &[
        "($s + $s)", "string($*)", "$s.trim()", "$s.replace($s, $s)", "$s.substring($i)", "$l.join($s)", "$s.find($r)",
        "$l[$i]", "$m[$s]", "$m.a", "$o.orValue($s)", "$o.value()", "$l.min()", "url($s).getHost()", "strings.quote($s)",
        "'%s %d'.format([$*, $*])", "'%%%s%%'.format([$*])", "$s.format($l)", "string(ip($s))",
    ]),
    ('i', &["0", "-1", "0x1F", "9223372036854775807", "1u", "2.5", "1e3"], &[
        "size($*)", "$*.size()", "($i + $i)", "($* - $*)", "($d % $d)", "(-$i)", "int($*)", "uint($*)", "double($*)",
        "$*.indexOf($*)", "$*.sum()", "$t.getHours()", "$t.getDate($s)", "sign(quantity($s))", "semver($s).major()",
    ]),
    ('l', &["[]", "['a', 'b',]", "request.userInfo.groups", "[1]"], &[
        "[$s]", "[$*, $*]", "[$s, $s]", "[?$o, $s]", "[?$*]", "($l + $l)", "$s.split($s)", "$*.map(x, $*)",
        "$l.map(x, $b, $s)", "$*.filter(x, $b)", "$*.transformList(x, y, $*)", "$o.orValue($l)", "$s.findAll($r)",
        "[$o].unwrapOpt()", "optional.unwrap($*)",
    ]),
    ('m', &["{}", "{'a': 'b'}", "request.userInfo.extra", "request.userInfo", "{1: 'a', 1: 'b'}"], &[
        "{$s: $s}", "{$*: $*}", "{'a': $*, 'b': $*}", "{?'a': $o, 'b': $s}", "{?$*: $*}", "$*.transformMap(x, y, $*)",
        "$l.transformMapEntry(x, y, $m)", "$o.orValue($m)",
    ]),
    ('o', &["object.?a", "request.?namespace", "optional.none()", "object[?'a']"], &[
        "$*.?a", "$m[?$s]", "$*[?$*]", "$o[$*]", "$o.a", "optional.of($*)", "$o.or($o)", "$o.optMap(x, $*)",
        "$o.optFlatMap(x, $o)", "$l.first()",
    ]),
    ('t', &["duration('1h')", "timestamp('2024-01-01T00:00:00Z')"], &["duration($*)", "timestamp($*)", "($t + $t)", "($t - $t)"]),
    ('d', &["object", "oldObject.a", "request.options", "null", "b'\\xff'", "int", "null_type", "type", "y"], &["$d.a", "$d[$*]", "dyn($*)", "($d + $d)"]),
];

const PATTERN_PARTS: &[&str] = &[
    "a",
    "z",
    ".",
    "*",
    "+",
    "?",
    "|",
    "(",
    ")",
    "(?:",
    "(?i)",
    "(?P<n>",
    "[",
    "[^",
    "]",
    "]",
    "-",
    "^",
    "$",
    "{2}",
    "{40,}",
    "{",
    "\\d",
    "\\b",
    "\\pL",
    "\\.",
    "\\-",
    "\\z",
    "\\x41",
    "\\ ",
    "[:alpha:]",
    "[:",
    ":]",
    "&&",
    "é",
    "[a-z]",
];
const NOISE: &[&str] = &[
    "", " ", "\n", "\u{a0}", ".", ",", "?", "-", "!", "\\", "'", "`", "(", "0", "u", "e", "//", "in", "\\u",
];

fn generate(wanted: char, depth: usize, random: &mut StdRng) -> String {
    if wanted == 'r' && random.random_bool(0.8) {
        let parts = (0..random.random_range(1..7)).map(|_| *PATTERN_PARTS.choose(random).unwrap());
        return format!("r'{}'", parts.collect::<String>());
    }
    let wanted = if random.random_bool(0.12) { 'd' } else { wanted };
    let any = GRAMMAR.choose(random).unwrap();
    let (_, leaves, forms) = GRAMMAR.iter().find(|(of, ..)| *of == wanted).unwrap_or(any);
    let form = match random.random_range(0..20) {
        _ if depth == 0 => *leaves.choose(random).unwrap(),
        0..5 => leaves.choose(random).unwrap(),
        5 => &format!("($b ? ${wanted} : ${wanted})"),
        _ => forms.choose(random).unwrap(),
    };
    let mut parts = form.split('$');
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, part| {
        text + &generate(part.chars().next().unwrap(), depth - 1, random) + &part[1..]
    })
}

fn generate_condition(random: &mut StdRng) -> String {
    let mut text = generate('b', random.random_range(1..5), random);
    if random.random_bool(0.15) {
        let position = text.floor_char_boundary(random.random_range(0..text.len()));
        let end = text.ceil_char_boundary(position + random.random_range(0..2));
        text.replace_range(position..end, NOISE.choose(random).unwrap());
    }
    text
}

#[test]
fn a_condition_stays_accepted_when_it_follows_the_pod_into_controllers() {
    let mut random = StdRng::seed_from_u64(1);
    let generated = std::iter::repeat_with(|| generate_condition(&mut random));
    let generated =
        generated.map(|text| text.replace("t.a", "t.spec").replace("?a", "?spec").replace("'a']", "'spec']"));
    let deep = format!("object.spec{} == 1", ".a".repeat(72));
    let awkward = ["[{'spec': true}].all(Object, Object.spec)", "bool(object[?'spec'])", &deep];
    let written = ACCEPTED.iter().chain(&awkward).map(|text| (*text).to_owned());
    let mut rewritten = 0;
    for text in written.chain(generated.filter(|text| text.contains("spec") && check(text).is_ok()).take(400))
    {
        let spec = format!("matchConditions: [{{name: c, expression: {}}}]", json!(text));
        let routed = routed::Routed::new(&[routed::cel("ValidatingPolicy", "p", "pods", "", &spec)]);
        for condition in routed.all().flat_map(|webhook| &webhook.match_conditions) {
            assert_eq!(check(&condition.expression), Ok(()), "{}", condition.expression);
            rewritten += usize::from(condition.expression != text);
        }
    }
    assert!(rewritten > 50, "{rewritten}");
}

#[tokio::test]
#[ignore = "needs an API server: run scripts/test-cluster"]
async fn never_accepts_what_the_api_server_refuses() {
    let api = ApiServer::start().await;
    let refused: Vec<_> = REFUSED.iter().map(|(text, _)| (*text).to_owned()).collect();
    let complained = complaints(&api, &refused).await;
    let needless: Vec<_> = refused.iter().filter(|text| !complained.contains_key(*text)).collect();
    assert!(needless.is_empty(), "the API server accepts {needless:#?}");

    let mut proved: Vec<_> = ACCEPTED.iter().map(|text| (*text).to_owned()).collect();
    let nestings = [
        ("(", "true", ")"),
        ("[1].all(x, ", "true", ")"),
        ("true ? true : ", "true", ""),
        ("", "object", ".a"),
    ];
    for (before, core, after) in nestings {
        let nested = |depth| format!("{}{core}{} == true", before.repeat(depth), after.repeat(depth));
        proved.push((1..300).map(nested).take_while(|text| check(text).is_ok()).last().unwrap());
    }
    let count = std::env::var("CEL_CONDITIONS").map_or(2500, |count| count.parse().unwrap());
    let mut random = StdRng::seed_from_u64(count as u64);
    let mut seen = std::collections::HashSet::new();
    let generated = std::iter::repeat_with(|| generate_condition(&mut random));
    proved.extend(generated.filter(|text| seen.insert(text.clone()) && check(text).is_ok()).take(count));
    let wrong = complaints(&api, &proved).await;
    assert!(wrong.is_empty(), "{} of {} are refused: {wrong:#?}", wrong.len(), proved.len());
}
