# The least that the API server accepts of each resource. The test adds the type, name and namespace.
apiservices:
  metadata: {name: v1.apps}
  spec: {group: apps, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
certificatesigningrequests:
  spec: {signerName: example.com/probe, usages: [client auth]}
clusterrolebindings: &binding
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
controllerrevisions: {revision: 1, data: {}}
csinodes:
  spec: {drivers: []}
customresourcedefinitions:
  metadata: {name: probes.example.com}
  spec:
    group: example.com
    scope: Cluster
    names: {kind: Probe, plural: probes}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
daemonsets: &workload
  spec:
    selector: {matchLabels: {app: probe}}
    template:
      metadata: {labels: {app: probe}}
      spec: &pod {containers: [{name: probe, image: probe}]}
deployments: *workload
endpointslices: {addressType: IPv4}
flowschemas:
  spec: {priorityLevelConfiguration: {name: catch-all}}
ipaddresses:
  metadata: {name: 192.0.2.1}
  spec: {parentRef: {resource: probes, name: probe}}
pods: {spec: *pod}
pods/binding:
  target: {kind: Node, name: probe}
priorityclasses: {value: 1}
prioritylevelconfigurations:
  spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
replicasets: *workload
rolebindings: *binding
services:
  spec: {clusterIP: None}
statefulsets: *workload
subjectaccessreviews:
  metadata: {name: ""}
  spec: {user: probe, nonResourceAttributes: {path: /, verb: get}}
tokenreviews:
  spec: {token: probe}
