//! What the API server does to a built-in object that it stores. It is consulted only where
//! `managedFields` cannot say, and an omission costs a write that changes nothing.

use serde_json::Value;

use crate::expr::json;
use crate::expr::quantity::Quantity;

/// Fields whose default depends on others, or is allocated.
const COMPUTED: [&str; 20] = [
    "caBundle",
    "clusterIP",
    "clusterIPs",
    "healthCheckNodePort",
    "imagePullPolicy",
    "ipFamilies",
    "nodeName",
    "nodePort",
    "podReplacementPolicy",
    "policyTypes",
    "priority",
    "secrets",
    "serviceAccount",
    "storageClassName",
    "targetPort",
    "volumeName",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "controller-uid",
    "job-name",
];

/// A field's name with its defaults as text, over all built-in kinds.
const DEFAULTS: [(&str, &[&str]); 48] = [
    ("allocateLoadBalancerNodePorts", &["true"]),
    ("apiGroup", &["rbac.authorization.k8s.io"]),
    ("apiVersion", &["v1"]),
    ("backoffLimit", &["6"]),
    ("completionMode", &["NonIndexed"]),
    ("completions", &["1"]),
    ("concurrencyPolicy", &["Allow"]),
    ("defaultMode", &["420"]),
    ("dnsPolicy", &["ClusterFirst"]),
    ("enableServiceLinks", &["true"]),
    ("externalTrafficPolicy", &["Cluster"]),
    ("failedJobsHistoryLimit", &["1"]),
    ("failurePolicy", &["Fail"]),
    ("failureThreshold", &["3"]),
    ("finalizers", &[r#"["kubernetes"]"#]),
    ("internalTrafficPolicy", &["Cluster"]),
    ("ipFamilyPolicy", &["SingleStack"]),
    ("manualSelector", &["false"]),
    ("matchPolicy", &["Equivalent"]),
    ("maxSurge", &["25%", "0"]),
    ("maxUnavailable", &["25%", "1"]),
    ("minReplicas", &["1"]),
    ("parallelism", &["1"]),
    ("partition", &["0"]),
    ("periodSeconds", &["10"]),
    ("podManagementPolicy", &["OrderedReady"]),
    ("preemptionPolicy", &["PreemptLowerPriority"]),
    ("progressDeadlineSeconds", &["600"]),
    ("protocol", &["TCP"]),
    ("reclaimPolicy", &["Delete"]),
    ("replicas", &["1"]),
    ("restartPolicy", &["Always"]),
    ("revisionHistoryLimit", &["10"]),
    ("schedulerName", &["default-scheduler"]),
    ("scheme", &["HTTP"]),
    ("sessionAffinity", &["None"]),
    ("successThreshold", &["1"]),
    ("successfulJobsHistoryLimit", &["3"]),
    ("suspend", &["false"]),
    ("terminationGracePeriodSeconds", &["30"]),
    ("terminationMessagePath", &["/dev/termination-log"]),
    ("terminationMessagePolicy", &["File"]),
    ("timeoutSeconds", &["1", "10"]),
    ("type", &["Opaque", "ClusterIP", "RollingUpdate"]),
    ("volumeBindingMode", &["Immediate"]),
    ("volumeMode", &["Filesystem"]),
    ("whenDeleted", &["Retain"]),
    ("whenScaled", &["Retain"]),
];

/// Flags and counts that are not stored when they are false or 0. For the others, such as
/// `allowPrivilegeEscalation`, being absent means something else.
const DROPPED_WHEN_ZERO: [&str; 15] = [
    "globalDefault",
    "healthCheckNodePort",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "publishNotReadyAddresses",
    "readOnly",
    "stdin",
    "stdinOnce",
    "tty",
];

const MAPS_OF_QUANTITIES: [&str; 10] = [
    "capacity",
    "default",
    "defaultRequest",
    "hard",
    "limits",
    "max",
    "maxLimitRequestRatio",
    "min",
    "overhead",
    "requests",
];

/// Where a value stands in an object. The items of a list stand where the list does.
#[derive(Clone, Copy, Debug)]
pub struct Spot<'a> {
    /// A custom resource is stored as it is given.
    pub built_in: bool,
    pub parent: &'a str,
    pub name: &'a str,
}

impl<'a> Spot<'a> {
    pub fn root(group: &str) -> Self {
        Self { built_in: !group.contains('.') || group.ends_with(".k8s.io"), parent: "", name: "" }
    }

    pub fn field(self, name: &'a str) -> Self {
        Self { parent: self.name, name, ..self }
    }

    /// Whether the server has a say here, which it has not in a map of the user's own keys.
    fn is_typed(self) -> bool {
        self.built_in && !matches!(self.parent, "data" | "binaryData" | "annotations" | "parameters")
    }

    /// Whether an empty value here means something, as a selector that selects everything does.
    fn keeps_empty(self) -> bool {
        matches!(self.name, "namespaceSelector" | "emptyDir")
            || self.name == "podSelector" && self.parent != "spec"
    }

    /// Whether the server stores nothing when it is given `value` here.
    pub fn drops(self, value: &Value) -> bool {
        match value {
            Value::Null => true,
            _ if !self.is_typed() => false,
            Value::String(text) => text.is_empty() && !matches!(self.parent, "labels" | "matchLabels"),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => map.is_empty() && !self.keeps_empty(),
            Value::Bool(_) | Value::Number(_) => {
                (value == false || value == 0) && DROPPED_WHEN_ZERO.contains(&self.name)
            }
        }
    }

    /// Whether the server may have put `value` here when it was given nothing.
    pub fn may_fill(self, value: &Value) -> bool {
        let from_other_limits = self.parent == "limits" && matches!(self.name, "default" | "defaultRequest");
        self.fills_always(value)
            || self.is_typed() && (COMPUTED.contains(&self.name) || from_other_limits)
            || self.is_typed()
                && !self.keeps_empty()
                && value
                    .as_object()
                    .is_some_and(|map| map.iter().all(|(name, inner)| self.field(name).may_fill(inner)))
    }

    /// Whether `value` is just what the server puts here when it is given nothing.
    pub fn fills_always(self, value: &Value) -> bool {
        let listed =
            |(name, values): &(&str, &[&str])| *name == self.name && values.contains(&&*json::as_text(value));
        value.is_null()
            || self.is_typed() && (value == "" && self.drops(value) || DEFAULTS.iter().any(listed))
    }

    /// Whether two scalars are stored alike, as `0.5` and `500m` are.
    pub fn stores_alike(self, one: &Value, other: &Value) -> bool {
        let is_quantity =
            MAPS_OF_QUANTITIES.contains(&self.parent) || matches!(self.name, "sizeLimit" | "averageValue");
        let quantities = || Quantity::parse(&json::as_text(one)).zip(Quantity::parse(&json::as_text(other)));
        json::equal(one, other)
            || self.is_typed()
                && is_quantity
                && quantities().is_some_and(|(one, other)| one.sub(&other).sign() == 0)
            || self.is_typed() && one == "" && self.may_fill(other)
    }
}
