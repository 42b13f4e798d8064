//! A GeneratingPolicy or its namespaced form: constraints, conditions, and entries that run in order.

mod host;
mod sources;
mod template;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::admissionregistration::v1::MatchResources;
use serde::Deserialize;
use serde_json::{Value, json};

use self::host::Host;
use self::template::Template;
use super::output::Rendered;
use super::plan::{Failure, text};
use super::policy::{self, Body, Reader};
use super::session::Session;
use super::trigger::{Evaluation, Trigger, Trust};
use super::usage::Usage;
use crate::admission::rule::{self, Target};
use crate::admission::{Equivalent, GroupVersionResource, Operation, Request, names, selector};
use crate::catalog::{Catalog, Resource};
use crate::expr::cel::{self, Program, Scope};
use crate::policy::Operations;
use crate::policy::matching::Verdict;

const EVALUATION_KEYS: [&str; 5] = [
    "admission",
    "synchronize",
    "generateExisting",
    "orphanDownstreamOnPolicyDelete",
    "skipBackgroundRequests",
];

/// What only an admission knows.
const OF_THE_ADMISSION: [&str; 5] =
    ["oldObject", "request.userInfo", "request.operation", "request.options", "request.dryRun"];

pub struct Rule {
    constraints: MatchResources,
    conditions: MatchConditions,
    variables: Vec<(String, Arc<Program>)>,
    entries: Vec<Entry>,
    annotations: Vec<(String, Arc<Program>)>,
    reads_namespace: bool,
}

enum Entry {
    Expression(Arc<Program>),
    Template(Template),
}

pub struct MatchConditions {
    list: Vec<(Arc<Program>, Usage)>,
    pub usage: Usage,
}

/// Compiles a policy's expressions, and keeps their text for what can be learnt from it.
struct Compiler<'r> {
    reader: &'r mut Reader,
    texts: Vec<String>,
}

impl Compiler<'_> {
    fn compile(&mut self, expression: String, field: String) -> Option<Arc<Program>> {
        let program = self.reader.keep(field, cel::compile(&expression));
        self.texts.push(expression);
        program
    }

    /// A list of expressions, each under `keys[1]` and named by `keys[0]`.
    fn named(&mut self, spec: &Value, list: &str, keys: [&str; 2]) -> Vec<(String, Arc<Program>)> {
        let items = self.reader.list(&spec[list], &format!("spec.{list}")).iter().enumerate();
        let compiled = items.filter_map(|(index, item)| {
            let program = self.compile(text(&item[keys[1]]), format!("spec.{list}[{index}].{}", keys[1]))?;
            Some((text(&item[keys[0]]), program))
        });
        compiled.collect()
    }

    fn entry(&mut self, entry: &Value, field: &str) -> Option<Entry> {
        self.reader.expect_keys(entry, field, &["expression", "template"]);
        let (expression, template) = (text(&entry["expression"]), &entry["template"]);
        if expression.is_empty() == template.is_null() {
            self.reader.error(field, "expected either expression or template");
        }
        if template.is_null() {
            return self.compile(expression, format!("{field}.expression")).map(Entry::Expression);
        }
        let field = format!("{field}.template");
        self.reader.expect_keys(template, &field, &["value", "interpolate"]);
        let mode =
            self.reader.choice(&template["interpolate"], &format!("{field}.interpolate"), &["none", "cel"]);
        let template = Template::compile(&text(&template["value"]), mode == "cel", &mut self.texts);
        self.reader.keep(format!("{field}.value"), template).map(Entry::Template)
    }
}

pub fn read_rule(spec: &Value, reader: &mut Reader) -> policy::Rule {
    let evaluation = &spec["evaluation"];
    reader.expect_keys(evaluation, "spec.evaluation", &EVALUATION_KEYS);
    let [synchronize, generate_existing, orphan] = [1, 2, 3].map(|index| {
        let (setting, field) =
            (&evaluation[EVALUATION_KEYS[index]], format!("spec.evaluation.{}", EVALUATION_KEYS[index]));
        reader.expect_keys(setting, &field, &["enabled"]);
        reader.flag(setting, &field, "enabled").unwrap_or(false)
    });
    let skips_own_writes =
        reader.flag(evaluation, "spec.evaluation", "skipBackgroundRequests").unwrap_or(true);
    let constraints = Option::<MatchResources>::deserialize(&spec["matchConstraints"]);
    let constraints = reader.keep("spec.matchConstraints", constraints).flatten().unwrap_or_default();
    let conditions = MatchConditions::read(&spec["matchConditions"], "spec.matchConditions", reader);

    let mut compiler = Compiler { reader, texts: Vec::new() };
    let variables = compiler.named(spec, "variables", ["name", "expression"]);
    let mut usages = HashMap::new();
    for ((name, _), expression) in variables.iter().zip(&compiler.texts) {
        let usage = Usage::of_cel(expression, |earlier| usages.get(earlier).copied());
        usages.insert(name.as_str(), usage);
    }
    let first_entry = compiler.texts.len();
    let listed = compiler.reader.list(&spec["generate"], "spec.generate");
    if listed.is_empty() {
        compiler.reader.error("spec.generate", "the policy generates nothing");
    }
    let entries = listed.iter().enumerate();
    let entries = entries
        .filter_map(|(index, entry)| compiler.entry(entry, &format!("spec.generate[{index}]")))
        .collect();
    let rendering = compiler.texts[first_entry..].iter();
    let renders = Usage::all(rendering.map(|text| Usage::of_cel(text, |name| usages.get(name).copied())));
    let annotations = compiler.named(spec, "auditAnnotations", ["key", "valueExpression"]);

    let listed = || constraints.resource_rules.iter().flatten().map(rule::Rule::from);
    policy::Rule {
        name: String::new(),
        synchronize,
        generate_existing,
        orphan,
        skips_own_writes,
        // With `*` a deletion cleans up, as in Kyverno.
        fires_on_delete: listed().any(|rule| rule.operations.iter().any(|operation| operation == "DELETE")),
        momentary: listed().any(|rule| rule.resources.iter().any(|resource| resource.contains('/'))),
        tests: conditions.usage,
        renders,
        aim: String::new(),
        targets: None,
        sources: compiler.texts.iter().flat_map(|text| sources::read_by(text)).collect(),
        fault: None,
        body: Body::Generating(Box::new(Rule {
            reads_namespace: compiler.texts.iter().any(|text| text.contains(NAMESPACE_OBJECT)),
            constraints,
            conditions,
            variables,
            entries,
            annotations,
        })),
    }
}

impl Rule {
    fn resource_rules(&self) -> impl Iterator<Item = rule::Rule<'_>> {
        self.constraints.resource_rules.iter().flatten().map(rule::Rule::from)
    }

    /// A custom resource's versions are equivalent even if one is not served, and discovery does not list
    /// those. So whichever version the policy names may be one of them.
    fn takes_any_version(&self, group: &str) -> bool {
        static BUILT_IN: LazyLock<HashSet<String>> = LazyLock::new(|| {
            let catalog = Catalog::embedded();
            let groups = catalog.resources().iter().map(|resource| &resource.group);
            groups.filter(|group| !group.ends_with("kyverno.io")).cloned().collect()
        });
        // A custom group has a dot, so most triggers never get as far as the table.
        group.contains('.')
            && !BUILT_IN.contains(group)
            && self.constraints.match_policy.as_deref() != Some("Exact")
    }

    /// The request under each operation, with only what constraints look at.
    fn variants(&self, request: &Request, operations: Operations) -> impl Iterator<Item = Request> {
        let mut equivalents = request.equivalents.clone();
        if self.takes_any_version(&request.resource.group) {
            let MatchResources { resource_rules, exclude_resource_rules, .. } = &self.constraints;
            let rules = resource_rules.iter().chain(exclude_resource_rules).flatten();
            equivalents.extend(rules.flat_map(|rule| rule::Rule::from(rule).versions).map(|version| {
                Equivalent {
                    resource: GroupVersionResource { version: version.clone(), ..request.resource.clone() },
                    kind: request.kind.clone(),
                }
            }));
        }
        let metadata = &request.subject()["metadata"];
        let listed = Operation::ALL.into_iter().filter(move |operation| operations.has(operation.as_str()));
        listed.map(move |operation| Request {
            operation,
            resource: request.resource.clone(),
            subresource: request.subresource.clone(),
            equivalents: equivalents.clone(),
            name: request.name.clone(),
            namespace: request.namespace.clone(),
            object: json!({"metadata": {"name": metadata["name"], "labels": metadata["labels"]}}),
            ..Request::default()
        })
    }

    pub fn doubts_about_resources(&self, catalog: &Catalog) -> impl Iterator<Item = String> {
        self.constraints.resource_rules.iter().flatten().map(rule::Rule::from).flat_map(move |rule| {
            let group = rule.groups.iter().max_by_key(|group| group.contains('.')).map_or("", String::as_str);
            let resources = rule.resources.iter().filter_map(|entry| entry.split('/').next());
            resources.filter_map(move |resource| catalog.doubt_about_resource(group, resource))
        })
    }

    /// The resources that the constraints name.
    pub fn resources<'c>(&self, catalog: &'c Catalog) -> Vec<&'c Resource> {
        let named = |resource: &&Resource| {
            let any_version = self.takes_any_version(&resource.group);
            let Resource { group, version, resource, subresource, namespaced, .. } = resource;
            let (operation, namespaced) = (Operation::Create, *namespaced);
            let target = Target { operation, group, version, resource, subresource, namespaced, name: "" };
            self.resource_rules().any(|rule| {
                let versions = if any_version { std::slice::from_ref(version) } else { rule.versions };
                rule::Rule { names: &[], versions, ..rule }.covers(&target)
            })
        };
        catalog.resources().iter().filter(named).collect()
    }

    /// A policy whose resources cannot be read covers all, so that its fault is not passed over.
    pub fn covers_kind(&self, request: &Request) -> bool {
        let rules = self.constraints.resource_rules.as_deref().unwrap_or_default();
        let policy = self.constraints.match_policy.as_deref();
        rules.is_empty()
            || self
                .variants(request, Operations::ALL)
                .any(|seen| rule::covering(rules, policy, &seen).is_some())
    }

    /// Unlike the API server, this looks only at the object as it is now: one that matched before an
    /// update, and does not after it, has stopped matching.
    pub fn selects(
        &self,
        trigger: &Trigger,
        session: &Session,
        operations: Operations,
        trust: Trust,
    ) -> Result<Verdict, Failure> {
        let by_labels = self.constraints.namespace_selector.iter().any(|wanted| !selector::is_empty(wanted));
        let namespace = if by_labels { trigger.namespace(session)? } else { None };
        if by_labels && namespace.is_none() && trigger.request.is_namespaced() && trust != Trust::Everything {
            return Ok(Verdict::Unknown);
        }
        let labels = namespace.as_deref().map_or(&Value::Null, |namespace| &namespace["metadata"]["labels"]);
        // Without an admission the operation is CREATE.
        let operations = if operations.is_empty() { Operations::CREATE } else { operations };
        let mut seen = self.variants(&trigger.request, operations);
        Ok(seen.any(|request| rule::constraints_match(&self.constraints, &request, labels)).into())
    }

    pub fn conditions(&self, evaluation: Evaluation, trust: Trust) -> Result<Verdict, Failure> {
        self.conditions.verdict(evaluation, trust)
    }

    /// The entries share their variables, so one that fails leaves nothing to be trusted.
    pub fn render(&self, evaluation: Evaluation) -> Rendered {
        let host = Host::new(evaluation, true);
        let ran = in_scope(evaluation, &host, self.reads_namespace, &self.variables, |scope| {
            for (index, entry) in self.entries.iter().enumerate() {
                let ran = match entry {
                    Entry::Expression(program) => scope.run(program).map_err(Failure::from),
                    Entry::Template(template) => {
                        template.render(&scope).and_then(|objects| host.add("", objects))
                    }
                };
                ran.map_err(|failure| failure.within(format_args!("generate[{index}]")))?;
            }
            let annotations = self.annotations.iter().map(|(key, program)| {
                let value = scope.evaluate(program).map_err(Failure::from);
                Ok((
                    key.clone(),
                    text(&value.map_err(|failure| failure.within(format_args!("auditAnnotation {key}")))?),
                ))
            });
            annotations.filter(|entry| !matches!(entry, Ok((_, value)) if value.is_empty())).collect()
        });
        ran.map_or_else(Rendered::failed, |properties| Rendered { properties, ..host.finish() })
    }
}

impl MatchConditions {
    pub fn read(list: &Value, field: &str, reader: &mut Reader) -> Self {
        let items = reader.list(list, field).iter().enumerate().filter_map(|(index, item)| {
            let expression = text(&item["expression"]);
            let program = reader.keep(format!("{field}[{index}].expression"), cel::compile(&expression))?;
            Some((program, Usage::of_cel(&expression, |_| None)))
        });
        let list: Vec<_> = items.collect();
        Self { usage: Usage::all(list.iter().map(|(_, usage)| *usage)), list }
    }

    pub fn verdict(&self, evaluation: Evaluation, trust: Trust) -> Result<Verdict, Failure> {
        if self.list.is_empty() {
            return Ok(Verdict::Yes);
        }
        // CEL itself works out what an unknown admission leaves undecided.
        let judged = self.list.iter().filter(|(_, usage)| trust != Trust::ObjectAlone || !usage.outside);
        let judged: Vec<&Program> = judged.map(|(program, _)| &**program).collect();
        let reads_namespace = judged.iter().any(|program| program.reads(NAMESPACE_OBJECT));
        let verdict = in_scope(evaluation, &Host::new(evaluation, false), reads_namespace, &[], |scope| {
            let unknown = OF_THE_ADMISSION.into_iter().filter(|_| trust != Trust::Everything);
            match unknown.fold(scope, Scope::with_unknown).all(judged.iter().copied()) {
                Ok(true) if judged.len() < self.list.len() => Ok(Verdict::Unknown),
                Ok(holds) => Ok(holds.into()),
                Err(error) if error.kind == cel::ErrorKind::Unknown && trust != Trust::Everything => {
                    Ok(Verdict::Unknown)
                }
                Err(error) => Err(error.into()),
            }
        });
        verdict.map_err(|failure| failure.within("matchConditions"))
    }
}

/// Whether a PolicyException's conditions hold. They read what a policy in its namespace may.
pub fn exception_applies(
    expressions: impl Iterator<Item = String>,
    evaluation: Evaluation,
) -> Result<bool, Failure> {
    let programs = expressions.map(|expression| cel::compile(&expression)).collect::<Result<Vec<_>, _>>()?;
    let reads_namespace = programs.iter().any(|program| program.reads(NAMESPACE_OBJECT));
    in_scope(evaluation, &Host::new(evaluation, false), reads_namespace, &[], |scope| {
        Ok(scope.all(programs.iter().map(|program| &**program))?)
    })
}

const NAMESPACE_OBJECT: &str = "namespaceObject";

fn in_scope<T>(
    evaluation: Evaluation,
    host: &Host,
    reads_namespace: bool,
    variables: &[(String, Arc<Program>)],
    work: impl FnOnce(Scope) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Evaluation { trigger, access, world, allowances } = evaluation;
    let request = &trigger.request;
    let stored = if reads_namespace { trigger.namespace(access.session)? } else { None };
    let namespace = match &stored {
        Some(stored) => Cow::Borrowed(&**stored),
        None if request.is_for_namespace() => Cow::Borrowed(trigger.object()),
        None if reads_namespace && request.is_namespaced() => Cow::Owned(json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": request.namespace, "labels": {names::NAMESPACE_NAME_LABEL: request.namespace}},
        })),
        None => Cow::Owned(Value::Null),
    };
    // Unlike the API server, Kyverno gives an absent object as an empty one.
    let empty = json!({});
    let [object, old_object] =
        [&request.object, &request.old_object].map(|it| if it.is_null() { &empty } else { it });
    let scope = Scope::new(world)
        .with("object", object)
        .with("oldObject", old_object)
        .with("request", trigger.cel_view.get_or_init(|| request_view(request)))
        .with(NAMESPACE_OBJECT, &namespace)
        .with("exceptions", allowances)
        .with_variables(variables)
        .with_host(host);
    work(scope).map_err(|failure| access.explain(failure))
}

fn request_view(request: &Request) -> Value {
    let mut view = request.attributes();
    view["uid"] = request.uid.as_str().into();
    view
}

impl From<cel::Error> for Failure {
    fn from(error: cel::Error) -> Self {
        let code = match error.kind {
            cel::ErrorKind::Invalid => "invalid-policy",
            cel::ErrorKind::Limit => "limit-exceeded",
            cel::ErrorKind::Failed | cel::ErrorKind::Unknown => "evaluation-failed",
        };
        Self::lasting(code, error.message)
    }
}
