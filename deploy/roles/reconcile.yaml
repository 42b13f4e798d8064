# What Reconcile writes. Whoever may create a mutating webhook can change any object in the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policyc-reconcile
rules:
  # RBAC cannot limit this one by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  # With another CompileOptions.name, change these names to begin with it.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [policyc-resource-mutating-webhook-cfg, policyc-resource-validating-webhook-cfg]
    verbs: [update]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status]
    verbs: [patch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies/status
      - imagevalidatingpolicies/status
      - mutatingpolicies/status
      - namespacedgeneratingpolicies/status
      - namespacedimagevalidatingpolicies/status
      - namespacedmutatingpolicies/status
      - namespacedvalidatingpolicies/status
      - validatingpolicies/status
    verbs: [patch]
