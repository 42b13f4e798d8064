# The requests that any cluster needs in order to start and to recover.
#
# A row's fields:
#   apiVersion, resources  What is written. A resource that the cluster does not serve is left out.
#   operations             CREATE and UPDATE unless stated. Those that a resource lacks are left out.
#   namespaces             Where; absent for cluster-scoped resources. $own is the namespace of the
#                          webhook's Service. For the resource `namespaces`, the Namespaces themselves.
#   names                  Only objects of these names; any name unless stated.
#   labels                 What an objectSelector sees: `system` (the default), `pod` or `none`.
#   by                     Who makes the request, from `users`; anyone unless stated.
#   severity               `error` if the cluster cannot start or recover without it, else `warning`.
#   patience               The seconds that it may wait for a webhook that fails open; 15 unless stated.
#   deadline               The seconds after which its sender gives up; 30 unless stated.
#   breaks                 The consequence, as the end of a sentence.

rows:
  # Pods

  - apiVersion: v1
    resources: [pods]
    operations: [CREATE]
    namespaces: [kube-system, $own]
    labels: pod
    by: [controller]
    severity: error
    breaks: lost Pods are not replaced

  - apiVersion: v1
    resources: [pods/binding]
    namespaces: [kube-system, $own]
    labels: none
    by: [scheduler]
    severity: error
    breaks: new Pods get no node

  - apiVersion: v1
    resources: [pods/status]
    namespaces: [kube-system, $own]
    labels: pod
    by: [kubelet]
    severity: error
    breaks: Pods never become ready

  - apiVersion: v1
    resources: [serviceaccounts/token]
    namespaces: [kube-system, $own]
    labels: none
    by: [kubelet, controller-manager]
    severity: error
    breaks: Pods get no token and cannot start

  - apiVersion: v1
    resources: [pods]
    operations: [UPDATE, DELETE]
    namespaces: [kube-system, $own]
    labels: pod
    severity: warning
    breaks: broken Pods cannot be removed, so rollouts and shutdowns hang

  - apiVersion: v1
    resources: [pods/eviction]
    namespaces: [kube-system, $own]
    labels: none
    severity: warning
    breaks: nodes cannot be drained

  # Workloads and what they mount

  - apiVersion: apps/v1
    resources: [deployments, replicasets, daemonsets, statefulsets, controllerrevisions]
    namespaces: [kube-system, $own]
    severity: error
    breaks: workloads there cannot be installed, repaired or rolled back

  - apiVersion: apps/v1
    resources: [deployments/scale, replicasets/scale, statefulsets/scale]
    namespaces: [kube-system, $own]
    labels: none
    severity: warning
    breaks: workloads there cannot be scaled back up

  - apiVersion: apps/v1
    resources: [deployments/status, replicasets/status, daemonsets/status, statefulsets/status]
    namespaces: [kube-system, $own]
    by: [controller]
    severity: warning
    breaks: rollouts there stall

  - apiVersion: v1
    resources: [configmaps, secrets, serviceaccounts]
    namespaces: [kube-system, $own]
    severity: error
    breaks: components there cannot store their certificates, credentials and settings

  # Nodes

  - apiVersion: v1
    resources: [nodes, nodes/status]
    by: [kubelet]
    severity: error
    breaks: nodes cannot join or become ready

  - apiVersion: v1
    resources: [nodes]
    operations: [DELETE]
    severity: warning
    breaks: lost nodes cannot be removed

  - apiVersion: storage.k8s.io/v1
    resources: [csinodes]
    by: [kubelet]
    severity: error
    breaks: a kubelet that starts never becomes ready

  - apiVersion: certificates.k8s.io/v1
    resources:
      [certificatesigningrequests, certificatesigningrequests/approval, certificatesigningrequests/status]
    severity: error
    breaks: kubelets get no certificate

  # Leases

  - apiVersion: coordination.k8s.io/v1
    resources: [leases]
    namespaces: [kube-system]
    labels: none
    by: [controller-manager, scheduler]
    severity: error
    patience: 3
    deadline: 5
    breaks: the controller manager and the scheduler lose their leader election and exit

  - apiVersion: coordination.k8s.io/v1
    resources: [leases]
    namespaces: [kube-node-lease]
    labels: none
    by: [kubelet]
    severity: error
    patience: 3
    deadline: 10
    breaks: nodes miss their heartbeats and count as lost

  - apiVersion: coordination.k8s.io/v1
    resources: [leases]
    namespaces: [$own]
    labels: none
    severity: warning
    breaks: the webhook's controller cannot elect a leader

  # Networking

  - apiVersion: discovery.k8s.io/v1
    resources: [endpointslices]
    namespaces: [kube-system, $own]
    by: [controller]
    severity: error
    breaks: Services there do not follow their Pods

  - apiVersion: v1
    resources: [endpoints]
    namespaces: [kube-system, $own]
    by: [controller]
    severity: error
    breaks: Services there do not follow their Pods

  - apiVersion: discovery.k8s.io/v1
    resources: [endpointslices]
    namespaces: [default]
    names: [kubernetes]
    by: [api-server]
    severity: error
    breaks: Pods lose the API server when its address changes

  - apiVersion: v1
    resources: [endpoints]
    namespaces: [default]
    names: [kubernetes]
    by: [api-server]
    severity: error
    breaks: Pods lose the API server when its address changes

  - apiVersion: v1
    resources: [services, services/status]
    namespaces: [kube-system, $own]
    severity: error
    breaks: Services there cannot be installed or repaired

  - apiVersion: v1
    resources: [services, services/status]
    namespaces: [default]
    names: [kubernetes]
    by: [api-server]
    severity: warning
    breaks: the API server cannot repair its own Service

  - apiVersion: networking.k8s.io/v1
    resources: [ipaddresses]
    operations: [CREATE]
    by: [api-server]
    severity: error
    breaks: no Service gets an address, and an API server that has to repair one does not start

  - apiVersion: networking.k8s.io/v1
    resources: [networkpolicies]
    namespaces: [kube-system, $own]
    severity: warning
    breaks: a policy that cuts Pods there off cannot be corrected

  - apiVersion: crd.projectcalico.org/v1
    resources: [ipamblocks, ipamhandles, blockaffinities]
    severity: error
    breaks: Calico gives new Pods no address

  - apiVersion: cilium.io/v2
    resources: [ciliumnodes, ciliumidentities]
    severity: error
    breaks: Cilium gives new Pods no network

  # Authentication and authorization

  - apiVersion: authentication.k8s.io/v1
    resources: [tokenreviews]
    labels: none
    by: [kubelet, controller-manager, controller]
    severity: error
    breaks: kubelets, controllers and aggregated APIs cannot verify a token

  - apiVersion: authorization.k8s.io/v1
    resources: [subjectaccessreviews]
    labels: none
    by: [kubelet, controller-manager, controller]
    severity: error
    breaks: kubelets and aggregated APIs refuse their callers

  - apiVersion: rbac.authorization.k8s.io/v1
    resources: [clusterroles, clusterrolebindings]
    by: [api-server]
    severity: error
    breaks: an API server that has to update its built-in roles does not start

  - apiVersion: rbac.authorization.k8s.io/v1
    resources: [roles, rolebindings]
    namespaces: [kube-system]
    by: [api-server]
    severity: error
    breaks: an API server that has to update its built-in roles does not start

  # The API server's own objects

  - apiVersion: apiregistration.k8s.io/v1
    resources: [apiservices, apiservices/status]
    by: [api-server]
    severity: error
    breaks: an API server that has to register an API never becomes healthy

  - apiVersion: apiextensions.k8s.io/v1
    resources: [customresourcedefinitions, customresourcedefinitions/status]
    severity: error
    breaks: network plugins that install their CRDs cannot start

  - apiVersion: scheduling.k8s.io/v1
    resources: [priorityclasses]
    names: [system-cluster-critical, system-node-critical]
    by: [api-server]
    severity: error
    breaks: an API server that has to restore its priority classes does not start

  - apiVersion: flowcontrol.apiserver.k8s.io/v1
    resources: [flowschemas, prioritylevelconfigurations]
    by: [api-server]
    severity: warning
    breaks: the API server cannot maintain its flow control

  - apiVersion: v1
    resources: [namespaces, namespaces/status]
    namespaces: [kube-system, kube-node-lease]
    severity: warning
    breaks: the system namespaces cannot be restored or relabelled

# One user of each sort, as matchConditions see them.
users:
  api-server:
    username: system:apiserver
    groups: [system:masters, system:authenticated]
  controller:
    username: system:serviceaccount:kube-system:controller
    groups: [system:serviceaccounts, system:serviceaccounts:kube-system, system:authenticated]
  controller-manager:
    username: system:kube-controller-manager
    groups: [system:authenticated]
  kubelet:
    username: system:node:node
    groups: [system:nodes, system:authenticated]
  scheduler:
    username: system:kube-scheduler
    groups: [system:authenticated]

# The labels that critical objects may have, as globs for keys and values. An objectSelector that needs
# any other label is an opt-in, and spares them. The first key that fits counts.
labels:
  system:
    - keys: [app, name, component, tier, provider, app.kubernetes.io/*]
      values:
        [kube*, "*dns*", "*cni*", "*csi*", antrea*, apiserver, aws-node, calico*, canal, cilium*, cloud-*,
         control-plane, etcd, flannel, Helm, konnectivity*, metrics-server, node, weave-net]
    - keys: &reserved
        [k8s-app, kubernetes.io/*, "*.kubernetes.io/*", controller-revision-hash, pod-template-*]
      values: ["*"]
  pod:
    - keys: [app, name, component, tier, control-plane, app.kubernetes.io/*]
      values: ["*"]
    - keys: *reserved
      values: ["*"]

# Pods that nearly every kube-system has.
systemPods:
  - {k8s-app: kube-dns}
  - {k8s-app: kube-proxy}
