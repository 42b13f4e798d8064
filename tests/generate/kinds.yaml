# Objects that the API server defaults, normalises or thins out, each with edits that must be undone.
- object:
    apiVersion: v1
    kind: Service
    spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}], publishNotReadyAddresses: false}
  edits:
    - spec: {externalIPs: [192.0.2.1]}
    - spec: {sessionAffinity: ClientIP}
- object:
    apiVersion: apps/v1
    kind: Deployment
    spec:
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          serviceAccountName: web
          hostNetwork: false
          automountServiceAccountToken: false
          nodeSelector: {}
          volumes: [{name: settings, configMap: {name: settings}}]
          containers:
            - name: web
              image: web
              args: []
              ports: [{containerPort: 80}]
              env: [{name: EMPTY, value: ""}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
              readinessProbe: {httpGet: {port: 80, path: /}}
              resources: {limits: {cpu: 0.5, memory: 1024Mi}}
  edits:
    - spec: {replicas: 5}
    - spec: {template: {spec: {automountServiceAccountToken: null}}}
    - spec: {template: {spec: {hostPID: true}}}
- object:
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}
  edits:
    - spec: {ingress: [{ports: [{port: 80}]}, {}]}
    - spec: {ingress: [{ports: [{port: 80, protocol: UDP}]}]}
    - spec: {ingress: [{ports: [{port: 80, endPort: 90}]}]}
    - spec: {podSelector: {matchLabels: {a: b}}}
- object:
    apiVersion: v1
    kind: ResourceQuota
    spec: {hard: {pods: 10, requests.cpu: 4000m}}
  edits:
    - spec: {hard: {pods: "11"}}
- object:
    apiVersion: v1
    kind: LimitRange
    spec: {limits: [{type: Container, max: {cpu: 2}}]}
  edits:
    - spec: {limits: []}
- object:
    apiVersion: v1
    kind: Secret
    stringData: {user: web, empty: ""}
  edits:
    - data: {empty: null}
    - data: {type: T3BhcXVl}
- object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    roleRef: {kind: ClusterRole, name: view}
    subjects: [{kind: Group, name: developers}]
  edits:
    - subjects: [{kind: Group, name: developers}, {kind: User, name: mallory}]
- object:
    apiVersion: v1
    kind: PersistentVolumeClaim
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
  edits: []
- object:
    apiVersion: batch/v1
    kind: Job
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: once, image: once}]}}}
  edits:
    - spec: {parallelism: 4}
