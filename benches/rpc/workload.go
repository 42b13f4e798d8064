package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

type (
	object = map[string]any
	list   = []any
)

// stamp stands in every policy's name and match condition. Replacing it makes text that no cache has seen.
const stamp = "stamp0000000"

// A workload makes seeded input. Its policies have the proportions and sizes of Kyverno's policy library.
type workload struct {
	*rand.Rand
	stamps *int
}

func newWorkload(seed uint64) workload {
	return workload{rand.New(rand.NewPCG(seed, 0)), new(0)}
}

type kind struct{ name, group, resource string }

var (
	pod        = kind{"Pod", "", "pods"}
	otherKinds = []kind{
		{"Deployment", "apps", "deployments"},
		{"StatefulSet", "apps", "statefulsets"},
		{"Service", "", "services"},
		{"Secret", "", "secrets"},
		{"ConfigMap", "", "configmaps"},
		{"Namespace", "", "namespaces"},
		{"Node", "", "nodes"},
		{"ServiceAccount", "", "serviceaccounts"},
		{"PersistentVolumeClaim", "", "persistentvolumeclaims"},
		{"Ingress", "networking.k8s.io", "ingresses"},
		{"NetworkPolicy", "networking.k8s.io", "networkpolicies"},
		{"RoleBinding", "rbac.authorization.k8s.io", "rolebindings"},
		{"ClusterRole", "rbac.authorization.k8s.io", "clusterroles"},
		{"PodDisruptionBudget", "policy", "poddisruptionbudgets"},
	}
	words = strings.Fields("container image must not the cluster privileged label of namespace allowed this")
)

func pick[T any](w workload, choices ...T) T {
	return choices[w.IntN(len(choices))]
}

func many[T any](count int, one func(index int) T) []T {
	all := make([]T, count)
	for i := range all {
		all[i] = one(i)
	}
	return all
}

func convert[From, To any](all []From, one func(From) To) []To {
	return many(len(all), func(i int) To { return one(all[i]) })
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }
func asYAML(value any) string { return string(must(yaml.Marshal(value))) }

func decoded(text string) *unstructured.Unstructured {
	value := &unstructured.Unstructured{}
	check(value.UnmarshalJSON([]byte(text)))
	return value
}

func (w workload) newStamp() string {
	*w.stamps++
	return fmt.Sprintf("stamp%07d", *w.stamps)
}

// unseen is the same policies, as no server has seen them.
func (w workload) unseen(texts []string) []string {
	fresh := w.newStamp()
	return convert(texts, func(text string) string { return strings.ReplaceAll(text, stamp, fresh) })
}

func (w workload) chance(percent int) bool {
	return w.IntN(100) < percent
}

func (w workload) prose(count int) string {
	return strings.Join(many(count, func(int) string { return pick(w, words...) }), " ")
}

func (w workload) kind() kind {
	if w.chance(55) {
		return pod
	}
	return pick(w, otherKinds...)
}

func (w workload) expression() string {
	const form = "object.spec.?containers.orValue([]).all(c,\n  !has(c.securityContext) || c.securityContext.?%s.orValue('') != '%s')"
	return fmt.Sprintf(form, pick(w, "procMount", "runAsUser"), w.prose(3))
}

func matching(resources object) object {
	return object{"any": list{object{"resources": resources}}}
}

func (w workload) rule(index int) any {
	resources := object{"kinds": list{w.kind().name}}
	if w.chance(30) {
		resources["operations"] = list{"CREATE", "UPDATE"}
	}
	if w.chance(4) {
		resources["namespaces"] = list{fmt.Sprint("team-", w.IntN(20))}
	}
	if w.chance(4) {
		resources["selector"] = object{"matchLabels": object{"app": w.prose(1)}}
	}
	rule := object{"name": fmt.Sprint("rule-", index), "match": matching(resources)}
	if w.chance(4) {
		rule["exclude"] = matching(object{"namespaces": list{"sandbox"}})
	}
	if w.chance(20) {
		condition := object{"key": "{{ request.operation || 'BACKGROUND' }}", "operator": "NotEquals", "value": "DELETE"}
		rule["preconditions"] = object{"all": list{condition}}
	}
	containers := list{object{"(name)": "*", "=(securityContext)": object{w.prose(1): "false"}}}
	pattern := object{"spec": object{"containers": containers, "=(initContainers)": containers}}
	switch share := w.IntN(100); {
	case share < 18:
		rule["mutate"] = object{"patchStrategicMerge": pattern}
	case share < 45:
		rule["validate"] = object{"message": w.prose(14), "pattern": pattern}
	case share < 70:
		condition := object{"key": "{{ request.object.spec.containers[].image }}", "operator": "AnyIn", "value": list{w.prose(2)}}
		rule["validate"] = object{"message": w.prose(14), "deny": object{"conditions": object{"any": list{condition}}}}
	default:
		rule["validate"] = object{"cel": object{"expressions": list{object{"expression": w.expression(), "message": w.prose(14)}}}}
	}
	return rule
}

func admissionRule(k kind, operations ...any) object {
	return object{"apiGroups": list{k.group}, "apiVersions": list{"v1"}, "resources": list{k.resource}, "operations": operations}
}

func (w workload) celSpec() object {
	spec := object{
		"evaluation":        object{"background": object{"enabled": true}},
		"matchConstraints":  object{"resourceRules": list{admissionRule(w.kind(), "CREATE", "UPDATE")}},
		"validationActions": list{"Audit"},
		"variables":         list{object{"name": "v", "expression": w.expression()}},
		"validations":       list{object{"expression": w.expression(), "message": w.prose(14)}},
	}
	if w.chance(15) {
		expression := fmt.Sprintf("has(object.metadata.labels) && '%s-%d' in object.metadata.labels", stamp, w.IntN(100_000))
		spec["matchConditions"] = list{object{"name": "labelled", "expression": expression}}
	}
	return spec
}

func manifest(apiVersion, kind string, metadata, spec object) object {
	return object{"apiVersion": apiVersion, "kind": kind, "metadata": metadata, "spec": spec}
}

func (w workload) policy(index int) object {
	metadata := object{"name": fmt.Sprintf("%s-%d", stamp, index), "annotations": object{
		"policies.kyverno.io/title":       w.prose(4),
		"policies.kyverno.io/category":    w.prose(2),
		"policies.kyverno.io/severity":    "medium",
		"policies.kyverno.io/subject":     "Pod",
		"kyverno.io/kubernetes-version":   "1.30",
		"policies.kyverno.io/description": w.prose(65),
	}}
	// The first is the one that rows of one policy get, so its kind does not depend on the seed.
	if index > 0 && w.chance(27) {
		return manifest("policies.kyverno.io/v1", "ValidatingPolicy", metadata, w.celSpec())
	}
	rules := many(pick(w, 1, 1, 1, 2), w.rule)
	return manifest("kyverno.io/v1", "ClusterPolicy", metadata, object{"validationFailureAction": "Audit", "background": true, "rules": rules})
}

func (w workload) policies(count int, format func(any) string) []string {
	return many(scaled(count), func(i int) string { return format(w.policy(i)) })
}

// edited is a new version of one policy, about a kind that no generated policy names.
func (w workload) edited(kind string) *unstructured.Unstructured {
	validate := object{"message": w.newStamp(), "pattern": object{"metadata": object{"name": "?*"}}}
	rule := object{"name": "named", "match": matching(object{"kinds": list{kind}}), "validate": validate}
	metadata := object{"name": "edited", "annotations": object{"policies.kyverno.io/description": w.prose(150)}}
	return &unstructured.Unstructured{Object: manifest("kyverno.io/v1", "ClusterPolicy", metadata, object{"rules": list{rule}})}
}

// configuration has one webhook, as an operator's chart installs it. Half are about its own resources.
func (w workload) configuration(index int) object {
	rule := func(int) any {
		target := kind{group: fmt.Sprintf("group%d.example.com", index), resource: w.prose(1) + "s"}
		if index%2 == 0 {
			target = w.kind()
		}
		return admissionRule(target, "CREATE", "UPDATE")
	}
	webhook := object{
		"name":                    fmt.Sprintf("hook-%d.example.com", index),
		"clientConfig":            object{"service": object{"namespace": "hooks", "name": "hook", "path": "/validate"}},
		"sideEffects":             "None",
		"admissionReviewVersions": list{"v1"},
		"failurePolicy":           pick(w, "Fail", "Fail", "Ignore"),
		"timeoutSeconds":          pick(w, 5, 10, 10, 30),
		"rules":                   many(pick(w, 1, 1, 2), rule),
	}
	if w.chance(50) {
		exempt := object{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list{pick(w, "kube-system", "hooks")}}
		webhook["namespaceSelector"] = object{"matchExpressions": list{exempt}}
	}
	return object{
		"apiVersion": "admissionregistration.k8s.io/v1",
		"kind":       "ValidatingWebhookConfiguration",
		"metadata":   object{"name": fmt.Sprint("configuration-", index)},
		"webhooks":   list{webhook},
	}
}

// customKind is one of ten in its group, as providers of cloud resources have them.
func customKind(index int) kind {
	return kind{fmt.Sprint("Widget", index), fmt.Sprintf("group%d.example.com", index/10), fmt.Sprintf("widget%ds", index)}
}

func definition(index int) object {
	k := customKind(index)
	version := object{"name": "v1", "served": true, "storage": true, "schema": object{"openAPIV3Schema": object{"type": "object"}}}
	spec := object{"group": k.group, "scope": "Namespaced", "names": object{"kind": k.name, "plural": k.resource}, "versions": list{version}}
	return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", object{"name": k.resource + "." + k.group}, spec)
}

func samplePod() object {
	container := func(i int) any {
		return object{"name": fmt.Sprint("c", i), "image": fmt.Sprint("registry.example/app:", i)}
	}
	return manifest("v1", "Pod", object{"name": "web", "namespace": "team-1"}, object{"containers": many(3, container)})
}

func (w workload) tenant(index int) object {
	metadata := object{
		"name":   fmt.Sprint("tenant-", index),
		"uid":    fmt.Sprintf("00000000-0000-4000-8000-%012d", index),
		"labels": object{"team": w.prose(1) + "-team", "tier": "gold"},
	}
	return object{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
}

// settingsPolicy generates a ConfigMap for each tenant.
func settingsPolicy() object {
	const name = "{{request.object.metadata.name}}"
	condition := object{"key": "{{request.object.metadata.labels.tier}}", "operator": "AnyIn", "value": list{"gold", "iron"}}
	data := object{"team": "{{to_upper(request.object.metadata.labels.team)}}", "url": "https://" + name + ".example.com"}
	rule := object{
		"name":          "settings",
		"match":         matching(object{"kinds": list{"Namespace"}}),
		"exclude":       matching(object{"names": list{"kube-*"}}),
		"preconditions": object{"all": list{condition}},
		"generate": object{
			"apiVersion": "v1", "kind": "ConfigMap", "name": "settings", "namespace": name,
			"synchronize": true, "data": object{"data": data},
		},
	}
	return manifest("kyverno.io/v1", "ClusterPolicy", object{"name": "settings-" + stamp}, object{"rules": list{rule}})
}
