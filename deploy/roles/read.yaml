# Every call that writes nothing. The other roles add to this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policyc-read
rules:
  # To learn of new kinds at once. Without this, discovery is polled.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # For Check and Explain, and for Reconcile to compare with.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [get]
  # For Reconcile, which a replica that does not lead holds with WRITES_NONE.
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies]
    verbs: [list, watch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies
      - imagevalidatingpolicies
      - mutatingpolicies
      - namespacedgeneratingpolicies
      - namespacedimagevalidatingpolicies
      - namespacedmutatingpolicies
      - namespacedvalidatingpolicies
      - validatingpolicies
    verbs: [list, watch]
