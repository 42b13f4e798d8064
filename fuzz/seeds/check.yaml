apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: a, labels: {remediation.webhook.shoot.gardener.cloud/exclude: "false"}}
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  failurePolicy: Fail
  matchPolicy: Exact
  clientConfig: {service: {namespace: hooks, name: a, path: /a}}
  rules: [{apiGroups: ["", apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, nodes/status], scope: "*"}]
  namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [hooks]}]}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: kube-system, labels: {checked: "yes"}}}
- {apiVersion: v1, kind: Service, metadata: {name: a, namespace: hooks}, spec: {selector: {app: a}}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: b}
  webhooks:
  - name: b.example.com
    failurePolicy: Ignore
    clientConfig: {url: "https://a.hooks.svc/b"}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced}]
    objectSelector: {matchLabels: {app: a}}
    matchConditions: [{name: c, expression: "!request.userInfo.username.startsWith('system:')"}]
