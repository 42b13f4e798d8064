# The sidecar has the rights of the Pod's ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-election
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: controller-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leader-election}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: controller-policyc-generate-requests
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-generate-requests}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: controller-policyc-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-read}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: controller-policyc-reconcile
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-reconcile}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: controller-policyc-generate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-generate}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: controller-policyc-generated-kinds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policyc-generated-kinds}
subjects: [{kind: ServiceAccount, namespace: policyc, name: controller}]
