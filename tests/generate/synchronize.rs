//! Each event that a synchronized rule reacts to, for data, clone and cloneList, in both policy kinds.

use policyc::generate::label;
use serde_json::{Value, json};

use crate::rig::{Rig, cluster_policy, config_map, data_block, expect, generating_policy, namespace};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Data,
    Clone,
    CloneList,
}

/// A policy on Namespaces labelled `managed`. Data is `out` and holds the trigger's tier; a clone is a
/// copy of `hub/out`; a list is of the shared ConfigMaps in `hub`, which are `extra` and `out`.
#[derive(Clone, Copy, Debug)]
struct Case {
    classic: bool,
    form: Form,
    synchronize: bool,
    orphan: bool,
    existing: bool,
}

const SHOP: &str = "Namespace shop";
const OUT: &str = "ConfigMap shop/out";
const SOURCE: &str = "ConfigMap hub/out";

fn each(test: impl Fn(Case)) {
    for classic in [true, false] {
        for form in [Form::Data, Form::Clone, Form::CloneList] {
            let case = Case { classic, form, synchronize: true, orphan: false, existing: false };
            println!("{case:?}");
            test(case);
        }
    }
}

fn each_clone(test: impl Fn(Case)) {
    each(|case| {
        if case.form != Form::Data {
            test(case);
        }
    });
}

fn shared(namespace: &str, name: &str, value: &str) -> Value {
    let mut object = config_map(namespace, name, json!({"value": value}));
    object["metadata"]["labels"] = json!({"share": "yes", "app.kubernetes.io/managed-by": "Helm"});
    object
}

fn managed(name: &str) -> Value {
    namespace(name, json!({"managed": "yes", "tier": "gold"}))
}

fn label_patch(key: &str, value: Value) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

impl Case {
    fn policy_name(self) -> &'static str {
        if self.classic { "ClusterPolicy p" } else { "GeneratingPolicy p" }
    }

    fn policy(self) -> Value {
        let selector = json!({"matchLabels": {"managed": "yes"}});
        if !self.classic {
            let objects = match self.form {
                Form::Data => {
                    "[{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': 'out'}, \
                     'data': {'value': object.metadata.labels.tier}}]"
                }
                Form::Clone => "[resource.Get('v1', 'configmaps', 'hub', 'out')]",
                Form::CloneList => "[resource.list('v1', 'configmaps', 'hub', {'share': 'yes'})]",
            };
            let spec = json!({
                "matchConstraints": {"objectSelector": selector},
                "matchConditions": [{"name": "c", "expression": "!('paused' in object.metadata.labels)"}],
                "evaluation": {
                    "synchronize": {"enabled": self.synchronize},
                    "generateExisting": {"enabled": self.existing},
                    "orphanDownstreamOnPolicyDelete": {"enabled": self.orphan},
                },
            });
            return generating_policy(&format!("generator.apply(object.metadata.name, {objects})"), spec);
        }
        let mut block = data_block(json!({"value": "{{request.object.metadata.labels.tier}}"}));
        let list = json!({"namespace": "hub", "kinds": ["v1/ConfigMap"], "selector": {"matchLabels": {"share": "yes"}}});
        let form = match self.form {
            Form::Data => json!({}),
            Form::Clone => json!({"data": null, "clone": {"namespace": "hub", "name": "out"}}),
            Form::CloneList => {
                json!({"data": null, "apiVersion": null, "kind": null, "name": null, "cloneList": list})
            }
        };
        json_patch::merge(&mut block, &form);
        block["synchronize"] = self.synchronize.into();
        block["generateExisting"] = self.existing.into();
        block["orphanDownstreamOnPolicyDelete"] = self.orphan.into();
        cluster_policy(json!({
            "match": {"any": [{"resources": {"kinds": ["Namespace"], "selector": selector}}]},
            "preconditions": [{"key": "{{request.object.metadata.labels.paused || ''}}", "operator": "Equals", "value": ""}],
            "generate": block,
        }))
    }

    /// The policy with some of its text replaced.
    fn policy_with(self, from: &str, to: &str) -> Value {
        let text = self.policy().to_string();
        assert!(text.contains(from), "{text}");
        serde_json::from_str(&text.replace(from, to)).unwrap()
    }

    fn sources() -> Vec<Value> {
        let private = config_map("hub", "private", json!({}));
        vec![
            shared("hub", "out", "gold"),
            shared("hub", "extra", "more"),
            private,
            shared("depot", "out", "other"),
        ]
    }

    /// A cluster in which `blog` and `shop` have their objects.
    fn settled(self) -> Rig {
        let mut rig = Rig::with(Self::sources().into_iter().chain([self.policy()]));
        for name in ["blog", "shop"] {
            expect(rig.create(managed(name)), &self.all("create", &[name]));
        }
        assert_eq!(rig.get(OUT)["data"], json!({"value": "gold"}));
        rig
    }

    /// The effect `verb` on all that the policy generates in these namespaces.
    fn all(self, verb: &str, namespaces: &[&str]) -> String {
        let names: &[&str] = if self.form == Form::CloneList { &["extra", "out"] } else { &["out"] };
        let effects = namespaces
            .iter()
            .flat_map(|namespace| names.iter().map(move |name| format!("{verb} {namespace}/{name}")));
        effects.collect::<Vec<_>>().join(", ")
    }

    fn for_data(self, effects: &str) -> &str {
        if self.form == Form::Data { effects } else { "" }
    }
}

#[test]
fn a_settled_cluster_needs_no_write() {
    each(|case| {
        let mut rig = case.settled();
        expect(rig.repair(), "");
        expect(rig.update(SHOP, label_patch("unrelated", json!("x"))), "");
        expect(rig.update(SOURCE, json!({})), "");
        expect(rig.update(OUT, label_patch("someone-elses", json!("x"))), "");
        expect(rig.update(case.policy_name(), json!({})), "");
    });
}

#[test]
fn a_trigger_that_changes_is_rendered_again() {
    each(|case| {
        let mut rig = case.settled();
        rig.patch(SOURCE, json!({"data": {"value": "silver"}}));
        expect(rig.update(SHOP, label_patch("tier", json!("silver"))), "update shop/out");
        assert_eq!(rig.get(OUT)["data"], json!({"value": "silver"}));
    });
}

#[test]
fn only_a_generating_policy_deletes_what_a_changed_trigger_no_longer_yields() {
    each(|case| {
        let policy = match case.classic {
            true => case
                .policy_with("{{request.object.metadata.name}}", "{{request.object.metadata.labels.tier}}"),
            false => case.policy_with("(object.metadata.name", "(object.metadata.labels.tier"),
        };
        let mut rig = Rig::with(Case::sources().into_iter().chain([policy]));
        expect(rig.create(managed("shop")), &case.all("create", &["gold"]));
        let (created, deleted) = (case.all("create", &["iron"]), case.all("delete", &["gold"]));
        let expected = if case.classic { created } else { format!("{created}, {deleted}") };
        expect(rig.update(SHOP, label_patch("tier", json!("iron"))), &expected);
        let left: &[&str] = if case.classic { &["gold", "iron"] } else { &["iron"] };
        expect(rig.delete(SHOP), &case.all("delete", left));
    });
}

#[test]
fn a_trigger_that_goes_or_stops_matching_takes_its_objects() {
    each(|case| {
        let deleted = case.all("delete", &["shop"]);
        expect(case.settled().delete(SHOP), &deleted);
        expect(case.settled().update(SHOP, label_patch("managed", Value::Null)), &deleted);
        expect(case.settled().update(SHOP, label_patch("paused", json!("yes"))), &deleted);
        expect(
            case.settled().update(SHOP, json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})),
            &deleted,
        );
    });
}

#[test]
fn a_rule_that_lists_delete_generates_instead() {
    each(|case| {
        let policy = match case.classic {
            true => case
                .policy_with(r#""kinds":["Namespace"]"#, r#""kinds":["Namespace"],"operations":["DELETE"]"#),
            false => {
                let text = case.policy_with(r#""CREATE","UPDATE""#, r#""DELETE""#).to_string();
                serde_json::from_str(&text.replace("object.metadata", "oldObject.metadata")).unwrap()
            }
        };
        let mut rig = Rig::with(Case::sources().into_iter().chain([policy]));
        expect(rig.create(managed("shop")), "");
        expect(rig.delete(SHOP), &case.all("create", &["shop"]));
        expect(rig.repair(), "");
    });
}

#[test]
fn a_generated_object_that_is_edited_or_deleted_comes_back() {
    each(|case| {
        let mut rig = case.settled();
        for edit in [
            json!({"data": {"value": "tin"}}),
            json!({"data": {"added": "x"}}),
            json!({"data": null}),
            json!({"metadata": {"labels": null}}),
        ] {
            expect(rig.update(OUT, edit), "update shop/out");
            assert_eq!(rig.get(OUT)["data"], json!({"value": "gold"}));
        }
        for _ in 0..2 {
            expect(rig.delete(OUT), "create shop/out");
        }
    });
}

#[test]
fn a_clone_follows_its_source() {
    each_clone(|case| {
        let mut rig = case.settled();
        expect(rig.update(SOURCE, json!({"data": {"value": "new"}})), "update blog/out, update shop/out");
        assert_eq!(rig.get(OUT)["data"], json!({"value": "new"}));
        expect(rig.update("ConfigMap depot/out", json!({"data": {"value": "x"}})), "");
        expect(rig.delete("ConfigMap depot/out"), "");

        let clone = rig.get(OUT).clone();
        expect(rig.delete(SOURCE), "delete blog/out, delete shop/out");
        // The deletion that this caused is seen in turn, and is no failure.
        rig.store(clone);
        expect(rig.delete(OUT), "");
        expect(rig.create(shared("hub", "out", "again")), "create blog/out, create shop/out");
    });
}

#[test]
fn a_list_follows_what_its_selector_selects() {
    each(|case| {
        if case.form == Form::CloneList {
            let mut rig = case.settled();
            let private = "ConfigMap hub/private";
            expect(
                rig.update(private, label_patch("share", json!("yes"))),
                "create blog/private, create shop/private",
            );
            expect(
                rig.update(private, label_patch("share", Value::Null)),
                "delete blog/private, delete shop/private",
            );
        }
    });
}

#[test]
fn a_changed_body_updates_in_place() {
    each(|case| {
        let mut rig = case.settled();
        let policy = match (case.form, case.classic) {
            (Form::Data, true) => case.policy_with(r#""value":"{{"#, r#""renamed":"{{"#),
            (Form::Data, false) => case.policy_with("'value'", "'renamed'"),
            (_, true) => case.policy_with(r#""value":"""#, r#""value":"*""#),
            (_, false) => case.policy_with("'hub'", "'depot'"),
        };
        let expected = match (case.form, case.classic) {
            (Form::Clone | Form::CloneList, true) => "",
            (Form::CloneList, false) => {
                "delete blog/extra, delete shop/extra, update blog/out, update shop/out"
            }
            _ => "update blog/out, update shop/out",
        };
        expect(rig.replace(policy), expected);
        if case.form == Form::Data {
            assert_eq!(rig.get(OUT)["data"], json!({"renamed": "gold"}));
        }
    });
}

#[test]
fn a_classic_rule_that_is_aimed_elsewhere_lets_go_of_its_objects() {
    each(|case| {
        if !case.classic {
            return;
        }
        let mut renames = vec![("{{request.object.metadata.name}}", "{{request.object.metadata.name}}-2")];
        renames.extend((case.form != Form::Data).then_some(("\"hub\"", "\"depot\"")));
        for (from, to) in renames {
            let mut rig = case.settled();
            let plan = rig.replace(case.policy_with(from, to));
            let released = case.all("update", &["blog", "shop"]);
            let moved = format!("{}, {released}", case.all("create", &["blog-2", "shop-2"]));
            expect(plan, if to.ends_with("-2") { &moved } else { &released });
            let labels = &rig.get(OUT)["metadata"]["labels"];
            assert!(labels[label::POLICY_NAME].is_null() && labels[label::RULE_NAME].is_null(), "{labels}");
            assert_eq!(rig.get(OUT)["data"], json!({"value": "gold"}));
            rig.delete(SHOP);
            assert!(rig.find(OUT).is_some());
        }
    });
}

#[test]
fn data_goes_with_its_policy_unless_orphaned_and_clones_stay() {
    each(|case| {
        let deleted = case.for_data("delete blog/out, delete shop/out");
        expect(case.settled().delete(case.policy_name()), deleted);
        expect(Case { orphan: true, ..case }.settled().delete(case.policy_name()), "");
        if case.classic {
            let mut policy = case.policy();
            policy["spec"]["rules"][0] =
                json!({"name": "v", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"deny": {}}});
            expect(case.settled().replace(policy), deleted);
        }
    });
}

#[test]
fn a_renamed_rule_waits_for_its_predecessors_objects_to_go() {
    let case = Case { classic: true, form: Form::Data, synchronize: true, orphan: false, existing: false };
    let mut rig = case.settled();
    let plan = rig.replace(case.policy_with(r#""name":"r""#, r#""name":"other""#));
    assert!(plan.steps.iter().all(|step| step.result.retryable == (step.result.code == "target-owned")));
    expect(plan, "delete blog/out, delete shop/out, error target-owned, error target-owned");
    expect(rig.repair(), "create blog/out, create shop/out");
}

#[test]
fn a_policy_that_lets_go_is_remembered_when_it_is_gone() {
    each(|case| {
        for later in [Case { orphan: true, ..case }, Case { synchronize: false, ..case }] {
            let mut rig = case.settled();
            expect(rig.replace(later.policy()), case.for_data("update blog/out, update shop/out"));
            rig.remove(case.policy_name());
            expect(rig.repair(), "");
        }
    });
}

#[test]
fn without_synchronize_only_a_missing_object_is_made() {
    each(|case| {
        let case = Case { synchronize: false, ..case };
        let mut rig = case.settled();
        expect(rig.update(SHOP, label_patch("tier", json!("silver"))), "");
        expect(rig.update(OUT, json!({"data": {"value": "tin"}})), "");
        expect(rig.update(SOURCE, json!({"data": {"value": "new"}})), "");
        expect(rig.delete(OUT), "");
        expect(rig.repair(), "");
        expect(rig.update(SHOP, json!({})), "create shop/out");
        expect(rig.delete(SOURCE), "");
        expect(rig.update(SHOP, label_patch("managed", Value::Null)), "");
        expect(rig.delete("Namespace blog"), "");
        expect(rig.delete(case.policy_name()), "");
    });
}

#[test]
fn generate_existing_covers_the_triggers_that_came_first() {
    each(|case| {
        let earlier = || {
            Rig::with(Case::sources().into_iter().chain([
                managed("blog"),
                managed("shop"),
                namespace("wild", json!({})),
            ]))
        };
        expect(earlier().create(case.policy()), "");
        for synchronize in [true, false] {
            let mut rig = earlier();
            expect(
                rig.create(Case { existing: true, synchronize, ..case }.policy()),
                &case.all("create", &["blog", "shop"]),
            );
            rig.remove(OUT);
            expect(rig.repair(), "create shop/out");
            expect(rig.repair(), "");
        }
    });
}

#[test]
fn a_pass_repairs_what_happened_while_nobody_was_looking() {
    each(|case| {
        let after = |change: &dyn Fn(&mut Rig), expected: &str| {
            let mut rig = case.settled();
            change(&mut rig);
            expect(rig.repair(), expected);
        };
        after(&|rig| _ = rig.store(managed("news")), &case.all("create", &["news"]));
        after(&|rig| _ = rig.remove(OUT), "create shop/out");
        after(&|rig| _ = rig.patch(OUT, json!({"data": {"added": "x"}})), "update shop/out");
        after(
            &|rig| _ = rig.patch(SHOP, label_patch("managed", Value::Null)),
            &case.all("delete", &["shop"]),
        );
        after(&|rig| _ = rig.remove(SHOP), &case.all("delete", &["shop"]));
        after(&|rig| _ = rig.remove(case.policy_name()), case.for_data("delete blog/out, delete shop/out"));
        if case.form != Form::Data {
            after(
                &|rig| _ = rig.patch(SOURCE, json!({"data": {"value": "new"}})),
                "update blog/out, update shop/out",
            );
            after(&|rig| _ = rig.remove(SOURCE), "delete blog/out, delete shop/out");
        }
    });
}

#[test]
fn delete_downstream_needs_proof() {
    each(|case| {
        let mut rig = case.settled();
        let trigger = json!({"apiVersion": "v1", "kind": "Namespace", "name": "shop", "uid": rig.get(SHOP)["metadata"]["uid"]});
        let request = json!({"spec": {
            "requestType": if case.classic { "generate" } else { "cel-generate" },
            "policy": "p",
            "ruleContext": [{"rule": "r", "trigger": trigger, "deleteDownstream": true}],
        }});
        expect(rig.process(&request), "");
        if case.form != Form::Data {
            let mut rig = rig.clone();
            rig.remove(SOURCE);
            expect(rig.process(&request), "delete shop/out");
        }
        let mut without_policy = rig.clone();
        without_policy.remove(case.policy_name());
        expect(without_policy.process(&request), case.for_data("delete shop/out"));
        rig.remove(SHOP);
        expect(rig.process(&request), &case.all("delete", &["shop"]));
    });
}

#[test]
fn a_failed_evaluation_deletes_nothing() {
    each(|case| {
        let mut rig = case.settled();
        if case.form == Form::Data {
            expect(rig.update(SHOP, label_patch("tier", Value::Null)), "error evaluation-failed");
            expect(rig.repair(), "error evaluation-failed");
        } else if case.form == Form::Clone {
            rig.remove(SOURCE);
            expect(rig.update(SHOP, json!({})), "error source-missing");
        }
        let broken = if case.classic {
            case.policy_with("Equals", "Eqals")
        } else {
            case.policy_with(" in ", " inn ")
        };
        expect(rig.replace(broken), "error invalid-policy");
        assert!(rig.find(OUT).is_some());
    });
}
