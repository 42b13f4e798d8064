# The requests that Gardener protects: CREATE and UPDATE of each resource in each API version.
# A selector is tried on the labels given here, and disregarded where none are given.

rows:
  - apiVersions: [v1]
    resources: [pods, pods/status]
    namespaceLabels: &kube-system
      kubernetes.io/metadata.name: kube-system
      gardener.cloud/purpose: kube-system
      shoot.gardener.cloud/no-cleanup: "true"
    objectLabels:
      origin: gardener
      shoot.gardener.cloud/no-cleanup: "true"

  - apiVersions: [v1]
    resources: [configmaps, secrets, serviceaccounts, endpoints, services, services/status]
    namespaceLabels: *kube-system

  - apiVersions: [v1]
    resources: [endpoints, services, services/status]
    namespaceLabels:
      kubernetes.io/metadata.name: default

  - apiVersions: [v1]
    resources: [namespaces, namespaces/status]
    clusterScoped: true
    namespaceLabels: *kube-system
    objectLabels: *kube-system

  - apiVersions: [v1]
    resources: [nodes, nodes/status]
    clusterScoped: true

  - apiVersions: [apps/v1, apps/v1beta1, apps/v1beta2, extensions/v1beta1]
    resources:
      [controllerrevisions, daemonsets, daemonsets/status, deployments, deployments/scale,
       replicasets, replicasets/status, replicasets/scale]
    namespaceLabels: *kube-system

  - apiVersions: [networking.k8s.io/v1, networking.k8s.io/v1beta1, extensions/v1beta1]
    resources: [networkpolicies]
    namespaceLabels: *kube-system

  - apiVersions: &coordination [coordination.k8s.io/v1, coordination.k8s.io/v1beta1]
    resources: [leases]

  - apiVersions: &rbac
      [rbac.authorization.k8s.io/v1, rbac.authorization.k8s.io/v1alpha1, rbac.authorization.k8s.io/v1beta1]
    resources: [roles, rolebindings]
    namespaceLabels: *kube-system

  - apiVersions: *rbac
    resources: [clusterroles, clusterrolebindings]
    clusterScoped: true

  - apiVersions: [apiextensions.k8s.io/v1, apiextensions.k8s.io/v1beta1]
    resources: [customresourcedefinitions, customresourcedefinitions/status]
    clusterScoped: true

  - apiVersions: [apiregistration.k8s.io/v1, apiregistration.k8s.io/v1beta1]
    resources: [apiservices, apiservices/status]
    clusterScoped: true

  - apiVersions: [certificates.k8s.io/v1]
    resources:
      [certificatesigningrequests, certificatesigningrequests/status, certificatesigningrequests/approval]
    clusterScoped: true

  # Gardener dropped v1alpha1 in v1.147.0; it stays here for older clusters.
  - apiVersions: [scheduling.k8s.io/v1, scheduling.k8s.io/v1beta1, scheduling.k8s.io/v1alpha1]
    resources: [priorityclasses]
    clusterScoped: true

# Leader election, which may not wait more than 3 seconds whatever the failure policy.
leases:
  - apiVersions: *coordination
    resources: [leases]
    namespaceLabels: *kube-system
    objectLabels: {}
