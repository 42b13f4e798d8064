# What generating needs whatever the policies say. The kinds that they name need a role of your own:
# see examples/controller/deploy/generated-kinds.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policyc-generate
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, policyexceptions]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: [generatingpolicies, namespacedgeneratingpolicies, policyexceptions]
    verbs: [get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [globalcontextentries]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # For rules that match on a user's roles.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [reports.kyverno.io]
    resources: [clusterephemeralreports, ephemeralreports]
    verbs: [create, list]
---
# The queue. Bind it with a RoleBinding, in the server's namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policyc-generate-requests
rules:
  - apiGroups: [kyverno.io]
    resources: [updaterequests]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [updaterequests/status]
    verbs: [patch]
