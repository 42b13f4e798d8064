apiVersion: v1
kind: Namespace
metadata:
  name: policyc
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: policyc
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: policyc-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-read}
subjects:
  - {kind: ServiceAccount, name: policyc}
