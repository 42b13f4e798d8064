# The kinds that the policies name, here those of ../policy.yaml. Whoever can write a policy can use
# these rights, so list no more than the policies need.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policyc-generated-kinds
rules:
  # Triggers need get and list; clone sources also watch.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  # Generated kinds.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete, get, list, patch, update, watch]
