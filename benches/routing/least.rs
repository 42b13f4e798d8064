//! Whether some policy acts on a request, by the engine's own matching and without the compiler: match,
//! exclude, matchConstraints, matchConditions and rules for Pod controllers. Of preconditions, only
//! those on the operation are read.

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, MatchResources, NamedRuleWithOperations};
use policyc::admission::conditions::{Conditions, Decision, Gaps};
use policyc::admission::{Operation, Request, Webhook, rule};
use policyc::catalog::Catalog;
use policyc::expr::cel::rewrite;
use policyc::policy::classic::Rule;
use policyc::policy::controllers::{Derivation, lists_pod};
use policyc::policy::matching::{Candidate, Matcher, Verdict};
use policyc::policy::{Body, Policy};
use serde_json::Value;

/// The workload's namespaces have only their name label.
const NO_LABELS: &Value = &Value::Null;

pub struct Policies(Vec<Variant>);

/// A policy or rule as written, or as derived for Pod controllers.
struct Variant {
    namespace: Option<String>,
    /// Holds the matchConditions.
    webhook: Webhook,
    test: Test,
}

enum Test {
    Classic(Matcher, Vec<Operation>),
    Cel(MatchResources),
}

impl Policies {
    pub fn read(manifests: &[String]) -> Self {
        let mut variants = Vec::new();
        for json in manifests {
            let Some(policy) = Policy::read(json).ok().filter(|it| it.webhook.admission) else { continue };
            let mut add = |test, template: Option<&str>| {
                let conditions = policy.webhook.conditions.iter().map(|it| MatchCondition {
                    name: it.name.clone(),
                    expression: template
                        .map_or(it.expression.clone(), |path| rewrite::for_controller(&it.expression, path)),
                });
                let webhook = Webhook { match_conditions: conditions.collect(), ..Webhook::default() };
                variants.push(Variant { namespace: policy.namespace().map(String::from), webhook, test });
            };
            match &policy.body {
                Body::Classic(classic) => {
                    for rule in &classic.rules {
                        add(classic_test(rule, None), None);
                        for derivation in classic.derivations().iter().filter(|_| rule.has_derived_rules()) {
                            add(classic_test(rule, Some(derivation)), None);
                        }
                    }
                }
                Body::Cel(cel) => {
                    let stated =
                        serde_json::from_str::<Value>(json).unwrap()["spec"]["matchConstraints"].take();
                    let constraints: MatchResources = serde_json::from_value(stated).unwrap_or_default();
                    for controller in cel.pod_controllers(policy.kind.family) {
                        let moved =
                            constraints.resource_rules.iter().flatten().map(|rule| NamedRuleWithOperations {
                                api_groups: Some(vec![controller.group.into()]),
                                resources: Some(vec![controller.resource.into()]),
                                ..rule.clone()
                            });
                        let derived =
                            MatchResources { resource_rules: Some(moved.collect()), ..constraints.clone() };
                        add(Test::Cel(derived), Some(controller.template().path()));
                    }
                    add(Test::Cel(constraints), None);
                }
            }
        }
        Self(variants)
    }

    pub fn accept(&self, request: &Request, catalog: &Catalog) -> bool {
        let candidate = Candidate::of(request, catalog, Some(NO_LABELS));
        self.0.iter().any(|Variant { namespace, webhook, test }| {
            let matches = || match test {
                Test::Classic(matcher, operations) => {
                    operations.contains(&request.operation) && matcher.verdict(&candidate) == Verdict::Yes
                }
                Test::Cel(constraints) => rule::constraints_match(constraints, request, NO_LABELS),
            };
            namespace.as_ref().is_none_or(|own| *own == request.namespace)
                && matches()
                && matches!(
                    Conditions::of(webhook).decide(request, None, &Gaps::default()),
                    Decision::Hold | Decision::Unknown(..)
                )
        })
    }
}

fn classic_test(rule: &Rule, derivation: Option<&Derivation>) -> Test {
    let (mut matches, mut excludes) = (rule.matches.clone(), rule.excludes.clone());
    if let Some(derivation) = derivation {
        let matched = matches.blocks.iter_mut().filter(|block| derivation.replaces(rule.matches.form, block));
        for block in matched.chain(excludes.blocks.iter_mut().filter(|block| lists_pod(block))) {
            block.kinds = derivation.kinds.iter().map(ToString::to_string).collect();
        }
    }
    // Nothing is left to change in a deleted object, and it triggers generation only if a rule says so.
    let sees_deletion = rule.actions.validates
        || rule.actions.mutates_existing
        || rule
            .generate
            .as_ref()
            .is_some_and(|it| it.synchronize || matches.blocks.iter().any(|it| it.operations.has("DELETE")));
    let acts =
        |it: &Operation| rule.operations.has(it.as_str()) && (*it != Operation::Delete || sees_deletion);
    Test::Classic(Matcher::new(&matches, &excludes), Operation::ALL.into_iter().filter(acts).collect())
}
