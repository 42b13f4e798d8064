//! The generate rules of a ClusterPolicy or a Policy: match, context, preconditions and what they write.

mod context;
mod pattern;
mod variables;

use std::sync::Arc;

use serde_json::Value;

use self::context::{Context, Entries};
use self::pattern::Pattern;
use self::variables::Builtins;
use super::generating::MatchConditions;
use super::output::{MAX_OBJECTS, Rendered};
use super::ownership::digest;
use super::plan::{Failure, items, text};
use super::policy::{self, Body, Reader};
use super::session::Session;
use super::trigger::{Evaluation, Trigger, Trust};
use super::usage::Usage;
use crate::catalog::Catalog;
use crate::expr::conditions::Conditions;
use crate::expr::template::Query;
use crate::expr::{Budget, Env, Scope};
use crate::policy::Operations;
use crate::policy::classic::{self as routing, ClassicPolicy};
use crate::policy::matching::{MAX_WILDCARD_BYTES, Matcher, Verdict};

/// Each rule has a budget of its own, so their number bounds what one policy can cost.
const MAX_RULES: usize = 100;

const RULE_SETTINGS: [&str; 4] =
    ["synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete", "foreach"];
const LOOP_SETTINGS: [&str; 3] = ["list", "context", "preconditions"];

pub struct Rule {
    pub matcher: Matcher,
    /// The policy's `webhookConfiguration.matchConditions`.
    webhook_conditions: MatchConditions,
    context: Entries,
    preconditions: Preconditions,
    /// The rule's own pattern, if it has no `foreach`.
    pattern: Option<Pattern>,
    loops: Vec<Loop>,
}

/// One entry of `foreach`.
struct Loop {
    list: Query,
    context: Entries,
    preconditions: Conditions,
    pattern: Pattern,
}

/// Each condition stands alone, so that one which cannot be judged leaves the others their say.
#[derive(Default)]
struct Preconditions {
    any: Option<Vec<(Conditions, Usage)>>,
    all: Vec<(Conditions, Usage)>,
}

/// The rules that generate, each with its field.
pub fn read_rules(routed: &ClassicPolicy, spec: &Value, reader: &mut Reader) -> Vec<(policy::Rule, String)> {
    let generate_existing = reader.flag(spec, "spec", "generateExisting");
    let generate_existing = generate_existing.or(spec["generateExistingOnPolicyUpdate"].as_bool());
    // A lone rule where a list belongs is an error that routing has reported.
    let bodies = spec["rules"].as_array().map_or(std::slice::from_ref(&spec["rules"]), Vec::as_slice);
    let mut rules: Vec<(policy::Rule, String)> = Vec::new();
    for (index, (routed, body)) in routed.rules.iter().zip(bodies).enumerate() {
        let acts_otherwise = ["validate", "mutate", "verifyImages"].iter().any(|key| !body[key].is_null());
        if routed.generate.is_none() && acts_otherwise {
            continue;
        }
        let field = format!("spec.rules[{index}]");
        if rules.len() == MAX_RULES {
            reader.error("spec.rules", format!("more rules generate than the limit of {MAX_RULES}"));
        }
        if rules.iter().take(MAX_RULES).any(|(earlier, _)| earlier.name == routed.name) {
            reader.error(format!("{field}.name"), "an earlier rule has this name");
        }
        let conditions = &spec["webhookConfiguration"]["matchConditions"];
        let conditions =
            MatchConditions::read(conditions, "spec.webhookConfiguration.matchConditions", reader);
        rules.push((read_rule(routed, body, conditions, generate_existing, &field, reader), field));
    }
    rules
}

fn read_rule(
    routed: &routing::Rule,
    body: &Value,
    webhook_conditions: MatchConditions,
    generate_existing: Option<bool>,
    field: &str,
    reader: &mut Reader,
) -> policy::Rule {
    let (block, at) = (&body["generate"], format!("{field}.generate"));
    let matcher = Matcher::new(&routed.matches, &routed.excludes);
    if matcher.has_too_many_wildcards() {
        let problem =
            format!("its labels and annotations pass the limit of {MAX_WILDCARD_BYTES} bytes of wildcards");
        reader.error(field, problem);
    } else if matcher.blocks().any(|block| block.incomplete) {
        reader.error(field, "a term of its match or exclude is not understood");
    }
    let context = Entries::read(&body["context"], &format!("{field}.context"), &|_| None, reader);
    let entry = |name: &str| context.usage(name);
    let preconditions = Preconditions::read(&body["preconditions"], &entry);
    let preconditions = reader.keep(format!("{field}.preconditions"), preconditions).unwrap_or_default();

    reader.expect_keys(block, &at, &[&RULE_SETTINGS[..], &pattern::KEYS].concat());
    let entries = reader.list(&block["foreach"], &format!("{at}.foreach"));
    let pattern = if entries.is_empty() { Pattern::read(block, &at, reader) } else { None };
    let mut renders = Usage::all(pattern.iter().map(|pattern| Usage::of_queries(pattern.queries(), entry)));
    let mut loops = Vec::new();
    for (index, body) in entries.iter().enumerate() {
        if let Some((read, usage)) = Loop::read(body, &format!("{at}.foreach[{index}]"), &entry, reader) {
            loops.push(read);
            renders = renders | usage;
        }
    }

    let patterns = || pattern.iter().chain(loops.iter().map(|each| &each.pattern));
    let roles = matcher.blocks().any(|block| !block.roles.is_empty() || !block.cluster_roles.is_empty());
    let by_user =
        Usage { identity: matcher.blocks().any(|block| block.tests_user()), roles, ..Usage::default() };
    let momentary = matcher.kinds().any(|kind| !kind.subresource.is_empty() || kind.option_kind().is_some());
    let aims = std::iter::once(block).chain(entries).map(pattern::aim);
    policy::Rule {
        name: routed.name.clone(),
        synchronize: reader.flag(block, &at, "synchronize").unwrap_or(false),
        generate_existing: reader.flag(block, &at, "generateExisting").or(generate_existing).unwrap_or(false),
        orphan: reader.flag(block, &at, "orphanDownstreamOnPolicyDelete").unwrap_or(false),
        skips_own_writes: reader.flag(body, field, "skipBackgroundRequests").unwrap_or(true),
        fires_on_delete: routed
            .matches
            .blocks
            .iter()
            .any(|block| block.operations.contains(Operations::DELETE)),
        momentary,
        tests: by_user | preconditions.usage() | webhook_conditions.usage,
        renders,
        aim: digest(aims.collect::<Value>().to_string().as_bytes()),
        targets: patterns()
            .map(|pattern| pattern.kinds.clone())
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat()),
        sources: patterns().flat_map(|pattern| pattern.sources.clone()).collect(),
        fault: None,
        body: Body::Classic(Box::new(Rule {
            matcher,
            webhook_conditions,
            context,
            preconditions,
            pattern,
            loops,
        })),
    }
}

/// The trigger's Namespace, which is read only for a matcher that tests its labels.
pub fn namespace_for(
    matcher: &Matcher,
    trigger: &Trigger,
    session: &Session,
) -> Result<Option<Arc<Value>>, Failure> {
    if matcher.blocks().any(|block| block.namespace_selector.is_some()) {
        trigger.namespace(session)
    } else {
        Ok(None)
    }
}

/// Whether conditions hold with no context but the request.
pub fn holds_alone(conditions: &Conditions, evaluation: Evaluation) -> bool {
    conditions.holds(&Env::new(&Builtins::new(evaluation.trigger), evaluation.world)) == Ok(true)
}

impl Rule {
    /// A rule whose kinds cannot be read covers all, so that its fault is not passed over.
    pub fn covers_kind(&self, trigger: &Trigger, catalog: &Catalog) -> bool {
        self.matcher.covers_kind(&trigger.candidate(catalog, None)) || self.matcher.kinds().next().is_none()
    }

    pub fn selects(
        &self,
        trigger: &Trigger,
        session: &Session,
        operations: Operations,
        trust: Trust,
    ) -> Result<Verdict, Failure> {
        let namespace = namespace_for(&self.matcher, trigger, session)?;
        let mut candidate = trigger.candidate(session.catalog, namespace.as_deref());
        candidate.operations = operations;
        if trust == Trust::Everything {
            candidate.namespace_labels.get_or_insert(&Value::Null);
        } else {
            candidate.user = None;
        }
        Ok(self.matcher.verdict(&candidate))
    }

    pub fn conditions(&self, evaluation: Evaluation, trust: Trust) -> Result<Verdict, Failure> {
        // These choose among admissions, and have no say without one.
        let applies = evaluation.trigger.admitted || trust != Trust::Everything;
        let sent = if applies { self.webhook_conditions.verdict(evaluation, trust)? } else { Verdict::Yes };
        if sent == Verdict::No {
            return Ok(sent);
        }
        let verdict = self.in_context(evaluation, |scope, budget| {
            self.preconditions.verdict(&Env::sharing(budget, scope, evaluation.world), trust)
        });
        verdict
            .map(|verdict| verdict.min(sent))
            .map_err(|error| evaluation.access.explain(error).within("preconditions"))
    }

    pub fn render(&self, evaluation: Evaluation) -> Rendered {
        let mut rendered = Rendered::default();
        self.in_context(evaluation, |scope, budget| {
            let env = Env::sharing(budget, scope, evaluation.world);
            if let Some(Err(failure)) =
                self.pattern.as_ref().map(|own| own.render(&env, evaluation.access, &mut rendered))
            {
                rendered.failures.push(evaluation.access.explain(failure).within("generate"));
            }
            let mut elements = 0;
            for (index, each) in self.loops.iter().enumerate() {
                let run = Run { scope, budget, evaluation, index };
                if let Err(failure) = each.render(run, &mut elements, &mut rendered) {
                    rendered
                        .failures
                        .push(evaluation.access.explain(failure).within(format_args!("foreach[{index}]")));
                }
            }
        });
        rendered
    }

    fn in_context<T>(&self, evaluation: Evaluation, work: impl FnOnce(&dyn Scope, &Budget) -> T) -> T {
        let (budget, builtins) = (Budget::default(), Builtins::new(evaluation.trigger));
        work(&Context::new(&self.context, &builtins, &budget, evaluation).all(), &budget)
    }
}

/// What one `foreach` entry is rendered in.
#[derive(Clone, Copy)]
struct Run<'a> {
    scope: &'a dyn Scope,
    budget: &'a Budget,
    evaluation: Evaluation<'a>,
    index: usize,
}

impl Loop {
    fn read(
        body: &Value,
        field: &str,
        outer: &dyn Fn(&str) -> Option<Usage>,
        reader: &mut Reader,
    ) -> Option<(Self, Usage)> {
        reader.expect_keys(body, field, &[&LOOP_SETTINGS[..], &pattern::KEYS].concat());
        let list = reader.keep(format!("{field}.list"), Query::compile(&text(&body["list"])))?;
        let context = Entries::read(&body["context"], &format!("{field}.context"), outer, reader);
        let preconditions =
            reader.keep(format!("{field}.preconditions"), Conditions::compile(&body["preconditions"]))?;
        let pattern = Pattern::read(body, field, reader)?;
        let queries = pattern.queries().into_iter().chain(preconditions.queries());
        let usage = Usage::of_queries(queries, |name| context.usage(name).or_else(|| outer(name)))
            | Usage::of_queries([&list], outer);
        Some((Self { list, context, preconditions, pattern }, usage))
    }

    /// A failed element does not stop the others, unless it passed a limit.
    fn render(&self, run: Run, elements: &mut usize, rendered: &mut Rendered) -> Result<(), Failure> {
        let Run { scope, budget, evaluation, index: entry } = run;
        let list = match self.list.search(&Env::sharing(budget, scope, evaluation.world))? {
            Value::Array(items) => items,
            single => vec![single],
        };
        *elements += list.len();
        if *elements > MAX_OBJECTS {
            return Err(Failure::lasting(
                "limit-exceeded",
                format!("foreach passed the limit of {MAX_OBJECTS} elements"),
            ));
        }
        for (index, value) in list.into_iter().enumerate().filter(|(_, value)| !value.is_null()) {
            let element = variables::Element { value, index: index.into(), outer: scope };
            let context = Context::new(&self.context, &element, budget, evaluation);
            let scope = context.all();
            let env = Env::sharing(budget, &scope, evaluation.world);
            let outcome = match self.preconditions.holds(&env) {
                Ok(true) => self.pattern.render(&env, evaluation.access, rendered),
                Ok(false) => Ok(()),
                Err(error) => Err(error.within("preconditions").into()),
            };
            match outcome.map_err(|failure| evaluation.access.explain(failure)) {
                Ok(()) => {}
                Err(failure) if failure.code == "limit-exceeded" => return Err(failure),
                Err(failure) => {
                    rendered.failures.push(failure.within(format_args!("foreach[{entry}], element {index}")))
                }
            }
        }
        Ok(())
    }
}

impl Preconditions {
    fn read(value: &Value, entry: &dyn Fn(&str) -> Option<Usage>) -> Result<Self, crate::expr::Error> {
        // Compiled whole first, for its errors.
        Conditions::compile(value)?;
        let each = |list: &Value| {
            let alone = items(list).iter().map(|item| Conditions::compile(&Value::Array(vec![item.clone()])));
            let with_usage = |one: Conditions| {
                let usage = Usage::of_queries(one.queries(), entry);
                (one, usage)
            };
            alone.map(|one| one.map(with_usage)).collect::<Result<Vec<_>, _>>()
        };
        let any = value["any"].is_array().then(|| each(&value["any"])).transpose()?;
        Ok(Self { any, all: each(if value.is_array() { value } else { &value["all"] })? })
    }

    fn usage(&self) -> Usage {
        Usage::all(self.any.iter().flatten().chain(&self.all).map(|(_, usage)| *usage))
    }

    fn verdict(&self, env: &Env, trust: Trust) -> Result<Verdict, Failure> {
        // Evaluation stops at the first condition that gives `decisive`.
        let fold = |conditions: &[(Conditions, Usage)], decisive: Verdict| {
            let mut verdict = !decisive;
            for (condition, usage) in conditions {
                if !trust.covers(*usage) {
                    verdict = Verdict::Unknown;
                    continue;
                }
                match condition.holds(env) {
                    Ok(holds) if Verdict::from(holds) == decisive => return Ok(decisive),
                    Ok(_) => {}
                    // The condition that could not be judged may be what guards this one.
                    Err(_) if verdict == Verdict::Unknown => {}
                    Err(error) => return Err(Failure::from(error)),
                }
            }
            Ok(verdict)
        };
        match self.any.as_deref().map_or(Ok(Verdict::Yes), |any| fold(any, Verdict::Yes))? {
            Verdict::No => Ok(Verdict::No),
            any => Ok(any.min(fold(&self.all, Verdict::No)?)),
        }
    }
}
