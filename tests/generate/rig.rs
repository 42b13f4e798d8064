//! A list of objects that plays the cluster: a change is stored, planned, and the plan is stored too.

use std::sync::Arc;

use policyc::admission::{Event, Operation, Request, User};
use policyc::catalog::Catalog;
use policyc::cluster::reads::SystemWorld;
use policyc::diagnostic::ObjectRef;
use policyc::generate::{
    Cause, Generated, Options, Outcome, Plan, Planner, Policy, Snapshot, UpdateRequest, Verb,
};
use serde_json::{Value, json};

pub fn yaml(text: &str) -> Value {
    policyc::manifest::value(text).unwrap()
}

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

/// A ClusterPolicy `p` with one rule `r` on Namespaces, which `rule` completes or overrides.
pub fn cluster_policy(rule: Value) -> Value {
    let mut whole = json!({"name": "r", "match": {"any": [{"resources": {"kinds": ["Namespace"]}}]}});
    json_patch::merge(&mut whole, &rule);
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [whole]}})
}

/// A GeneratingPolicy `p` on Namespaces, which `spec` completes or overrides.
pub fn generating_policy(expression: &str, spec: Value) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE", "UPDATE"]});
    let mut whole =
        json!({"matchConstraints": {"resourceRules": [rule]}, "generate": [{"expression": expression}]});
    json_patch::merge(&mut whole, &spec);
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "GeneratingPolicy", "metadata": {"name": "p"}, "spec": whole})
}

/// A block that generates the synchronized ConfigMap `out` in the triggering Namespace.
pub fn data_block(data: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "name": "out", "namespace": "{{request.object.metadata.name}}",
        "synchronize": true, "data": {"data": data},
    })
}

#[derive(Clone, Default)]
pub struct Rig {
    pub objects: Vec<Value>,
    pub options: Options,
    pub user: User,
    /// Each write takes one second and one resourceVersion.
    writes: i64,
}

impl Rig {
    /// Stores the objects in order, with no plan.
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut rig = Self::default();
        objects.into_iter().for_each(|object| _ = rig.store(object));
        rig
    }

    /// By `Kind name` or `Kind namespace/name`.
    pub fn find(&self, name: &str) -> Option<&Value> {
        self.objects.iter().find(|object| ObjectRef::of(object).to_string() == name)
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> &Value {
        self.find(name).unwrap_or_else(|| panic!("there is no {name}"))
    }

    pub fn remove(&mut self, name: &str) -> Value {
        self.objects
            .extract_if(.., |object| ObjectRef::of(object).to_string() == name)
            .next()
            .unwrap_or_default()
    }

    pub fn store(&mut self, object: Value) -> Value {
        let mut object = policyc::generate::as_stored(&object).into_owned();
        self.writes += 1;
        if let Some(prefix) =
            object["metadata"]["generateName"].as_str().filter(|_| object["metadata"]["name"].is_null())
        {
            object["metadata"]["name"] = format!("{prefix}{}", self.writes).into();
        }
        let old = self.remove(&ObjectRef::of(&object).to_string());
        let now = jiff::Timestamp::from_second(1_800_000_000 + self.writes).unwrap();
        for (field, fresh) in
            [("uid", format!("uid-{}", self.writes)), ("creationTimestamp", now.to_string())]
        {
            object["metadata"][field] = old["metadata"].get(field).cloned().unwrap_or(fresh.into());
        }
        object["metadata"]["resourceVersion"] = self.writes.to_string().into();
        self.objects.push(object.clone());
        object
    }

    /// Changes an object while nobody is looking.
    pub fn patch(&mut self, name: &str, patch: Value) -> Value {
        let mut object = self.get(name).clone();
        json_patch::merge(&mut object, &patch);
        self.store(object)
    }

    pub fn create(&mut self, object: Value) -> Plan {
        let object = self.store(object);
        self.run(&self.event(Operation::Create, object, Value::Null))
    }

    pub fn update(&mut self, name: &str, patch: Value) -> Plan {
        let old = self.get(name).clone();
        let object = self.patch(name, patch);
        self.run(&self.event(Operation::Update, object, old))
    }

    pub fn replace(&mut self, object: Value) -> Plan {
        let old = self.get(&ObjectRef::of(&object).to_string()).clone();
        let object = self.store(object);
        self.run(&self.event(Operation::Update, object, old))
    }

    pub fn delete(&mut self, name: &str) -> Plan {
        let old = self.remove(name);
        self.run(&self.event(Operation::Delete, Value::Null, old))
    }

    pub fn process(&mut self, update_request: &Value) -> Plan {
        self.run(&Cause::UpdateRequest(UpdateRequest::read(update_request).unwrap().into()))
    }

    /// What a controller does when it starts: each policy, and then each object that has lost its own.
    pub fn repair(&mut self) -> Plan {
        let policies = self.snapshot().policies();
        let generated = self.objects.iter().filter_map(Generated::read);
        let strays =
            generated.filter(|one| policies.iter().all(|policy| policy.reference.name != one.owner.policy));
        let strays: Vec<_> = strays.map(|one| Cause::Generated(one.into())).collect();
        let causes = policies.iter().map(|policy| Cause::Policy { old: None, new: Some(Arc::clone(policy)) });
        Plan {
            steps: causes.chain(strays).flat_map(|cause| self.run(&cause).steps).collect(),
            ..Plan::default()
        }
    }

    pub fn request(&self, operation: Operation, object: Value, old_object: Value) -> Request {
        let event = Event { operation, object, old_object, user: self.user.clone(), ..Event::default() };
        Request::from_event(event, self.snapshot().catalog()).unwrap()
    }

    pub fn event(&self, operation: Operation, object: Value, old_object: Value) -> Cause {
        Cause::Admission(self.request(operation, object, old_object).into())
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.objects.clone(), Catalog::embedded()).unwrap()
    }

    pub fn planning<T>(&self, work: impl FnOnce(Planner) -> T) -> T {
        let snapshot = self.snapshot();
        let policies: Vec<Arc<Policy>> = snapshot.policies();
        work(Planner {
            policies: &policies,
            exceptions: &[],
            catalog: snapshot.catalog(),
            reads: &snapshot,
            world: &SystemWorld::default(),
            options: self.options.clone(),
        })
    }

    pub fn run(&mut self, cause: &Cause) -> Plan {
        let plan = self.planning(|planner| planner.plan(cause));
        for action in plan.actions() {
            let stored =
                self.find(&action.target.to_string()).map(|object| object["metadata"]["uid"].clone());
            assert_eq!(stored, action.live.as_ref().map(|live| json!(live.uid)), "{action:?}");
            match action.verb {
                Verb::Create | Verb::Update => _ = self.store(action.object.clone()),
                Verb::Delete => _ = self.remove(&action.target.to_string()),
                Verb::Keep => {}
            }
        }
        plan
    }
}

/// Each write as `verb namespace/name`, and each failure as `error code`, sorted and joined by commas.
pub fn effects(plan: &Plan) -> String {
    let writes = plan.actions().filter(|action| action.verb != Verb::Keep);
    let writes = writes.map(|action| {
        format!("{:?} {}/{}", action.verb, action.target.namespace, action.target.name).to_lowercase()
    });
    let failed = plan.steps.iter().filter(|step| step.result.outcome == Outcome::Error);
    let mut effects: Vec<_> =
        writes.chain(failed.map(|step| format!("error {}", step.result.code))).collect();
    effects.sort();
    effects.join(", ")
}

#[track_caller]
pub fn expect(plan: Plan, expected: &str) {
    let messages: Vec<_> = plan.steps.iter().map(|step| &step.result.message).collect();
    assert_eq!(effects(&plan), expected, "{messages:#?}");
}
