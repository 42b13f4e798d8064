//! One or more calls past each stated limit.

use policyc::grpc::pb;
use serde_json::{Value, json};

use super::call::Call;
use super::objects::*;

/// What is too much, the words that must name its limit, and the call.
pub type Excess = (&'static str, &'static str, fn() -> Call);

fn nested(open: &str, core: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

fn deep_json() -> String {
    nested(r#"{"a":"#, "0", "}", 100_000)
}

fn alias_bomb() -> String {
    let level = |at: usize| format!("a{}: &a{} [{}]\n", at + 1, at + 1, format!("*a{at},").repeat(9));
    format!("a0: &a0 lol\n{}", many(30, level).concat())
}

/// In memory these take a hundred times their text.
fn small_maps(count: usize) -> String {
    format!(r#"{{"a": [{}0]}}"#, r#"{"":0},"#.repeat(count))
}

/// 50 KB of YAML for 80,000 maps.
fn aliased_maps() -> String {
    format!("a: &a {}\nb: [{}]\n#{}", small_maps(1000), "*a,".repeat(79), " ".repeat(40_000))
}

fn in_a_snapshot(objects: Vec<String>) -> Call {
    Call::Generate(pb::GenerateRequest { snapshot: Some(pb::Snapshot { objects }), ..Default::default() })
}

fn thousand() -> Value {
    json!({"a": many(1000, |at| at)})
}

pub const ENDLESS_CEL: &str = "cel.bind(a, lists.range(999), a.all(x, a.all(y, a.all(z, true))))";

/// Each is refused as a whole, with RESOURCE_EXHAUSTED.
pub const CALLS: &[Excess] = &[
    ("request size", "--max-request-bytes", || Call::compile([" ".repeat(65 << 20)])),
    ("request size in a stream", "--max-request-bytes", || Call::sync([" ".repeat(65 << 20)])),
    ("entries of a request", "limit of 500000", || Call::compile(vec![""; 10 << 20])),
    ("entries of a request's part", "limit of 500000", || in_a_snapshot(vec![String::new(); 10 << 20])),
    ("nesting in Compile", "limit of 100", || Call::compile([deep_json()])),
    ("nesting in Sync", "limit of 100", || Call::sync([deep_json()])),
    ("nesting in Default", "limit of 100", || Call::default(deep_json())),
    ("nesting in Resolve", "limit of 100", || Call::resolve(Vec::new(), vec![deep_json()])),
    ("nesting in Check", "limit of 100", || Call::check([deep_json()])),
    ("nesting in Explain", "limit of 100", || Call::explain([""], deep_json())),
    ("nesting in Evaluate", "limit of 100", || Call::cel("1", deep_json())),
    ("nesting in Generate", "limit of 100", || Call::generate(Vec::new(), deep_json(), Vec::new())),
    ("nesting of YAML flows", "limit of 100", || Call::compile([format!("a: {}", "[".repeat(1 << 20))])),
    ("nesting of YAML blocks", "limit of 100", || Call::compile(["- ".repeat(1 << 20)])),
    ("aliases", "aliases expand past the limit", || Call::compile([alias_bomb()])),
    ("an object's memory", "limit of 64 MiB", || Call::compile([small_maps(8 << 20)])),
    ("a value's memory", "limit of 64 MiB", || Call::cel("1", small_maps(8 << 20))),
    ("a snapshot's memory", "limit of 256 MiB", || in_a_snapshot(vec![small_maps(80_000); 100])),
    ("a snapshot's aliases", "limit of 256 MiB", || in_a_snapshot(vec![aliased_maps(); 1000])),
    ("policies' memory", "limit of 256 MiB", || {
        let blocks = rule(0, json!({"match": {"any": many(50_000, |_| json!({}))}}));
        Call::compile(vec![classic(0, vec![blocks]).to_string(); 100])
    }),
    ("demands' memory", "limit of 256 MiB", || {
        let rule = patched(resource_rule(names("r", 1000)), json!({"apiGroups": names("a.b", 8)}));
        let patch = json!({"matchConstraints": {"resourceRules": [rule]}});
        Call::compile(many(500, |at| cel_policy("ValidatingPolicy", at, patch.clone())))
    }),
    ("configurations' memory", "limit of 256 MiB", || {
        let head = "apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\n";
        Call::check(vec![format!("{head}{}", aliased_maps()); 20])
    }),
    ("controllers to derive rules for", "limit of 8 MiB", || {
        let annotations =
            json!({"pod-policies.kyverno.io/autogen-controllers": names("K", 10_000).join(",")});
        let policy = classic(0, many(600, |at| rule(at, json!({}))));
        Call::default(patched(policy, json!({"metadata": {"annotations": annotations}})))
    }),
    ("values in YAML", "limit of 1200000", || Call::compile([format!("a:\n{}", "- a: 0\n".repeat(8 << 20))])),
    ("objects in a text", "limit of 100000", || Call::compile(["{}".repeat(30 << 20)])),
    ("objects in a List", "limit of 100000", || Call::compile([format!("[{}{{}}]", "{},".repeat(20 << 20))])),
    ("policies in Compile", "limit of 50000", || Call::compile(many(50_001, |at| classic(at, Vec::new())))),
    ("policies in Sync", "limit of 50000", || Call::sync(many(50_001, |at| classic(at, Vec::new())))),
    ("a policy to default", "limit of 8 MiB", || {
        Call::default(classic(0, many(5000, |at| rule(at, json!({})))))
    }),
    ("names in Resolve", "limit of 10000", || Call::resolve(names("Pod", 10_001), Vec::new())),
    ("resources in an answer", "limit of 100000", || Call::resolve(vec!["*/*".into(); 10_000], Vec::new())),
    ("matchers in Check", "limit of 1000", || {
        Call::Check(pb::CheckRequest { matchers: vec![Default::default(); 1001], ..Default::default() })
    }),
    ("length of CEL", "limit of 100000", || Call::cel("1+".repeat(1 << 20), "")),
    ("brackets in CEL", "limit of 96", || Call::cel(nested("(", "1", ")", 40_000), "")),
    ("operators in CEL", "limit of 96", || Call::cel(nested("1+", "1", "", 49_999), "")),
    ("selections in CEL", "limit of 96", || Call::cel(nested("", "a", ".a", 49_999), "")),
    ("choices in CEL", "limit of 96", || Call::cel(nested("a?1:", "1", "", 20_000), "")),
    ("steps of CEL", "limit of 5000000", || Call::cel(ENDLESS_CEL, "")),
    ("output of CEL", "limit of 64 MiB", || Call::cel("a.map(x, a.map(y, a))", thousand())),
    ("length of JMESPath", "limit of 65536", || Call::jmespath("a.".repeat(1 << 20), "")),
    ("brackets in JMESPath", "limit of 32", || Call::jmespath(nested("(", "a", ")", 2000), "")),
    ("operators in JMESPath", "limit of 128", || Call::jmespath(nested("a||", "a", "", 2000), "")),
    ("output of JMESPath", "limit of 128 MiB", || Call::jmespath(nested("[@,@]|", "@", "", 40), thousand())),
    ("a regular expression", "limit of 4 MiB", || Call::jmespath(r"regex_match('(\pL{1000})', 'a')", "")),
];

fn with_data(text: String) -> Value {
    classic(1, vec![generating(1, json!({"data": {"data": {"a": text}}}))])
}

fn with_expression(expression: &str) -> Value {
    cel_policy("GeneratingPolicy", 1, json!({"generate": [{"expression": expression}]}))
}

fn for_each(count: usize, data: Value) -> Value {
    let list = format!("`{}`", json!(many(count, |_| 0)));
    let each = json!({"list": list, "apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "s{{elementIndex}}", "data": data});
    classic(1, vec![generating(1, json!({"data": null, "foreach": [each]}))])
}

/// A sound policy `p0`, and one that is past a limit.
fn beside_a_sound_one(policy: Value) -> Call {
    Call::generate(vec![classic(0, vec![generating(0, json!({}))]), policy], pod(), Vec::new())
}

/// In each, one policy fails and the other is served.
pub const POLICIES: &[Excess] = &[
    ("elements of foreach", "limit of 10000", || beside_a_sound_one(for_each(10_001, json!({})))),
    ("output of foreach", "32 MiB for one trigger", || {
        beside_a_sound_one(for_each(5000, json!({"data": {"a": "a".repeat(1 << 20)}})))
    }),
    ("rules that generate", "limit of 100", || {
        beside_a_sound_one(classic(1, many(101, |at| generating(at + 1, json!({})))))
    }),
    ("wildcards", "limit of 1024", || {
        let filter = pods(json!({"annotations": {"a": "*a".repeat(50_000)}}));
        beside_a_sound_one(classic(
            1,
            vec![patched(generating(1, json!({})), json!({"match": {"any": [filter]}}))],
        ))
    }),
    ("nested variables", "limit of 8", || beside_a_sound_one(with_data(nested("{{", "a", "}}", 10_000)))),
    ("output of a variable", "limit of 128 MiB", || {
        beside_a_sound_one(with_data(format!("{{{{ request|{}@ }}}}", "[@,@]|".repeat(40))))
    }),
    ("steps of JMESPath", "limit of 5000000", || {
        let condition = json!({"key": "{{ list }}", "operator": "AnyIn", "value": names("?", 20_000)});
        let context = json!([{"name": "list", "variable": {"value": vec!["a"; 20_000]}}]);
        let patch = json!({"context": context, "preconditions": {"all": [condition]}});
        beside_a_sound_one(classic(1, vec![patched(generating(1, json!({})), patch)]))
    }),
    ("nesting of a policy's CEL", "limit of 96", || {
        beside_a_sound_one(with_expression(&nested("[", "1", "]", 9000)))
    }),
    ("steps of a policy's CEL", "limit of 5000000", || beside_a_sound_one(with_expression(ENDLESS_CEL))),
];
