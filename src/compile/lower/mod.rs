//! Lowers a policy to its demands. Nothing after this step knows the policy kinds.

mod as_kyverno;
mod cel;
mod classic;
mod conditions;
mod terms;

use std::sync::{Arc, LazyLock};

use super::context::Context;
use super::demand::{Claim, Demand, Lane, Lowered, Origin, Settings, Sharing, Stage};
use super::kinds::{Kinds, in_each_scope};
use super::labels::{Filter, Selector};
use super::options::Narrowing;
use super::target::{Place, Target};
use crate::admission::names::{self, NAMESPACE_NAME_LABEL};
use crate::caller;
use crate::diagnostic::Diagnostic;
use crate::policy::cel::Scope;
use crate::policy::{Body, FailurePolicy, Family, Operations, Policy};

/// A policy that asks for more is routed everything instead.
pub const MAX_DEMANDS: usize = 20_000;
/// The values that one policy's filters and exclusions may copy or compare. Past that they are passed
/// over, which only routes more.
const MAX_EFFORT: usize = 100_000;

pub static UNFILTERED: LazyLock<Arc<Filter>> = LazyLock::new(Arc::default);

/// Lowers policies for one context.
pub struct Lowerer<'a> {
    context: &'a Context,
    kinds: Kinds<'a>,
    /// Not [`UNFILTERED`] itself, whose count the cores would fight over.
    unfiltered: Arc<Filter>,
    /// Lent to each job, so that a policy's own lists are allocated once, at their final size.
    demands: [Vec<Demand>; 2],
}

/// One policy on its way down.
struct Job<'a, 'b> {
    context: &'a Context,
    kinds: &'b mut Kinds<'a>,
    policy: &'b Policy,
    /// What confines all of the policy: its own namespace.
    confinement: Arc<Filter>,
    /// By [`Stage`].
    demands: &'b mut [Vec<Demand>; 2],
    diagnostics: Vec<Diagnostic>,
    /// Whether a demand was dropped because all of it is exempt.
    met_exemption: bool,
    /// How many targets the policy has named so far.
    named: usize,
    effort: usize,
}

impl<'a> Lowerer<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            kinds: Kinds::new(&context.catalog),
            unfiltered: Arc::default(),
            demands: Default::default(),
        }
    }

    /// Equal for lowerers that give every policy the same demands.
    pub fn key(&self) -> u64 {
        self.context.lowering_key
    }

    pub fn lower(&mut self, policy: &Policy) -> Lowered {
        caller::stop_if_gone();
        let own_namespace = policy.namespace().and_then(|name| in_namespaces(&[name.to_owned()]));
        let job = Job {
            context: self.context,
            kinds: &mut self.kinds,
            policy,
            confinement: own_namespace
                .map_or_else(|| Arc::clone(&self.unfiltered), |it| Filter::on_namespace(it).into()),
            demands: &mut self.demands,
            diagnostics: policy.diagnostics.clone(),
            met_exemption: false,
            named: 0,
            effort: 0,
        };
        job.run()
    }
}

fn in_namespaces(names: &[String]) -> Option<Selector> {
    Selector::default().with(NAMESPACE_NAME_LABEL, "In", names)
}

impl Job<'_, '_> {
    fn run(mut self) -> Lowered {
        let name = &self.policy.reference.name;
        let path_name = if names::is_dns_subdomain(name) {
            name.clone()
        } else {
            format!("x-{}", names::short_digest(name))
        };
        let (claims, resolves) = if self.policy.webhook.enforced_natively {
            let message = "its status says that an admission policy of the API server enforces it, so it needs no webhook";
            self.report(Diagnostic::info("no-webhook-needed", message).at("status"));
            (Vec::new(), true)
        } else if !self.policy.webhook.admission {
            self.report(
                Diagnostic::info("no-webhook-needed", "it does not act on admission requests").at("spec"),
            );
            (Vec::new(), true)
        } else {
            let resolves = self.demand();
            (self.claims(&path_name), resolves)
        };
        let ready = resolves && !self.diagnostics.iter().any(Diagnostic::is_error);
        Lowered::new(claims, path_name, self.diagnostics, ready)
    }

    /// Fills `demands`, and tells whether any of the policy's kinds resolves.
    fn demand(&mut self) -> bool {
        // The narrowest form also shows what the policy can act on, so it is worked out in any case.
        let resolves = match &self.policy.body {
            Body::Classic(classic) => classic::demand(self, classic),
            Body::Cel(cel) => cel::demand(self, cel),
        };
        self.report_reach(resolves);
        match self.context.options.narrowing {
            _ if self.is_full() => {}
            Narrowing::Full => {}
            Narrowing::Kyverno => {
                (*self.demands, self.named) = Default::default();
                as_kyverno::demand(self);
            }
            Narrowing::None => {
                for stage in Stage::BOTH {
                    if !std::mem::take(&mut self.demands[stage as usize]).is_empty() {
                        self.push(
                            stage,
                            &Target::everything(Scope::Any).into(),
                            Operations::ALL,
                            &UNFILTERED,
                            Origin::default(),
                        );
                    }
                }
            }
        }
        if self.is_full() {
            self.demand_everything();
        }
        resolves
    }

    fn affords(&mut self, effort: usize) -> bool {
        let is_affordable = effort <= MAX_EFFORT - self.effort;
        self.effort += if is_affordable { effort } else { 0 };
        is_affordable
    }

    /// Counts further targets, and tells whether the policy is still within the limit.
    fn may_name(&mut self, targets: usize) -> bool {
        self.named += targets;
        !self.is_full()
    }

    fn is_full(&self) -> bool {
        self.named > MAX_DEMANDS || self.demands[0].len() + self.demands[1].len() >= MAX_DEMANDS
    }

    fn demand_everything(&mut self) {
        let message =
            format!("it names more than {MAX_DEMANDS} resources and filters, so it is routed every kind");
        self.report(Diagnostic::warning("policy-too-large", message));
        let (mutates, validates) = match &self.policy.body {
            Body::Classic(classic) => (classic::mutates(classic), true),
            Body::Cel(cel) => (
                cel::stages(self.policy, cel).contains(&Stage::Mutating),
                self.policy.kind.family != Family::Mutating,
            ),
        };
        (*self.demands, self.named) = Default::default();
        let filter = Arc::clone(&self.confinement);
        for (stage, _) in
            [(Stage::Validating, validates), (Stage::Mutating, mutates)].into_iter().filter(|it| it.1)
        {
            for target in in_each_scope(&Target::everything(Scope::Any)) {
                self.ask(stage, &target.into(), Operations::ALL, &filter, Origin::default());
            }
        }
    }

    /// Adds a demand in its narrowest sound form.
    fn ask(
        &mut self,
        stage: Stage,
        target: &Arc<Target>,
        mut operations: Operations,
        filter: &Arc<Filter>,
        rule: Origin,
    ) {
        if !target.may_connect() {
            operations = operations - Operations::CONNECT;
        }
        if operations.is_empty() || (self.policy.kind.namespaced && target.scope != Scope::Namespaced) {
            return;
        }
        if filter.accepts_all() {
            return self.push(stage, target, operations, filter, rule);
        }
        let not_exempt = &self.context.not_exempt;
        if !filter.namespace.meets(&not_exempt.namespace) {
            self.met_exemption = true;
            return;
        }
        let shorter = filter.namespace.without_names_outside(&not_exempt.namespace);
        let filter = &shorter.map_or_else(
            || Arc::clone(filter),
            |namespace| Arc::new(Filter { namespace, object: filter.object.clone() }),
        );
        // The options of an exec fail every object selector, and a mutating webhook that is skipped
        // is not called when a later one adds the label.
        let unlabelled = if stage == Stage::Mutating { operations } else { operations & Operations::CONNECT };
        if filter.object.accepts_all() {
            return self.push(stage, target, operations, filter, rule);
        }
        if !unlabelled.is_empty() {
            self.push(
                stage,
                target,
                unlabelled,
                &Arc::new(Filter::on_namespace(filter.namespace.clone())),
                rule,
            );
        }
        if filter.object.meets(&not_exempt.object) {
            self.push(stage, target, operations - unlabelled, filter, rule);
        } else {
            self.met_exemption = true;
        }
    }

    fn push(
        &mut self,
        stage: Stage,
        target: &Arc<Target>,
        operations: Operations,
        filter: &Arc<Filter>,
        rule: Origin,
    ) {
        if !operations.is_empty() && !self.is_full() {
            let (target, filter) = (Arc::clone(target), Arc::clone(filter));
            self.demands[stage as usize].push(Demand {
                target,
                operations,
                any_operation: false,
                filter,
                rule,
            });
        }
    }

    fn report(&mut self, diagnostic: Diagnostic) {
        diagnostic.about(self.policy.reference.clone()).add_to(&mut self.diagnostics);
    }

    /// Warns of a policy that gets no request, or a request for every kind.
    fn report_reach(&mut self, resolves: bool) {
        let demands = || self.demands.iter().flatten();
        let every_kind = demands().any(|it| {
            it.target.group == "*"
                && it.target.resource == "*"
                && matches!(it.target.subresource.as_str(), "" | "*")
        });
        let never_admitted =
            demands().find(|it| it.target.is_never_admitted()).map(|it| it.target.resource.clone());
        let gets_nothing = demands().all(|it| it.target.is_never_admitted());
        if every_kind {
            let message = "it routes every kind, so the webhook is called for nearly all that the cluster does; name the kinds";
            self.report(Diagnostic::warning("routes-every-kind", message).at("spec"));
        }
        let (code, message) = match never_admitted {
            Some(resource) => (
                if gets_nothing { "never-fires" } else { "never-admitted" },
                format!("the API server sends no request for {resource} to any webhook"),
            ),
            None if !gets_nothing || !resolves || self.diagnostics.iter().any(Diagnostic::is_error) => return,
            None if self.met_exemption => {
                ("never-fires", "all that it matches is exempt from the webhooks".to_owned())
            }
            None => {
                ("never-fires", "its own terms rule out every request for the kinds that it names".to_owned())
            }
        };
        self.report(Diagnostic::warning(code, message).at("spec"));
    }

    fn claims(&mut self, path_name: &str) -> Vec<Claim> {
        let (policy, options) = (self.policy, &self.context.options);
        let family = policy.kind.family;
        let (sharing, mut settings) = if options.narrowing == Narrowing::None {
            (Sharing::PLAIN, Settings::default())
        } else {
            let (is_own, settings) = self.settings();
            let reinvoked =
                family == Family::Mutating && matches!(&policy.body, Body::Cel(cel) if cel.reinvoked);
            let own = || Sharing::Own {
                namespace: policy.namespace().unwrap_or_default().to_owned(),
                name: path_name.to_owned(),
                reinvoked,
            };
            let selectors = settings.written_selectors.as_deref().map(names::short_digest);
            (if is_own { own() } else { Sharing::Shared { reinvoked, selectors } }, settings)
        };
        settings.timeout_seconds = policy.webhook.timeout_seconds.unwrap_or(options.timeout_seconds);
        let lane = |stage| Lane {
            stage,
            family,
            namespaced: policy.kind.namespaced && family != Family::Classic,
            failure_policy: if options.force_ignore {
                FailurePolicy::Ignore
            } else {
                policy.webhook.failure_policy
            },
            sharing: sharing.clone(),
        };
        let mut claims = Vec::with_capacity(self.demands.iter().filter(|it| !it.is_empty()).count());
        for (stage, asked) in
            Stage::BOTH.into_iter().zip(self.demands.iter_mut()).filter(|it| !it.1.is_empty())
        {
            let mut demands = Vec::with_capacity(asked.len());
            demands.append(asked);
            claims.push(Claim { lane: lane(stage), settings: settings.clone(), demands });
        }
        claims
    }

    /// Whether the policy needs a lane of its own, and what it asks of its lane.
    fn settings(&mut self) -> (bool, Settings) {
        let (has_conditions, conditions) = conditions::hand_over(self);
        let Body::Cel(cel) = &self.policy.body else {
            return (has_conditions, Settings { conditions, ..Settings::default() });
        };
        let copies_selectors = self.context.options.narrowing == Narrowing::Kyverno;
        let settings = Settings {
            exact: cel.exact,
            conditions,
            written_selectors: copies_selectors.then(|| as_kyverno::selectors(self.policy, cel)).flatten(),
            ..Settings::default()
        };
        (has_conditions || cel.exact || self.policy.webhook.timeout_seconds.is_some(), settings)
    }
}

/// The filter under which a synchronized rule must see its triggers change and go: a trigger stays
/// one when its namespace's labels change.
fn for_follow_up(filter: &Arc<Filter>, place: Place) -> Arc<Filter> {
    if place == Place::Cluster || filter.namespace.keys().all(|key| key == NAMESPACE_NAME_LABEL) {
        return Arc::clone(filter);
    }
    Arc::new(Filter { namespace: filter.namespace.name_only(), object: filter.object.clone() })
}

/// What a synchronized rule needs of its triggers, whatever operations it lists.
fn follow_up_operations() -> Operations {
    Operations::UPDATE | Operations::DELETE
}
