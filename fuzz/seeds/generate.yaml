adopt: true
cause:
  operation: CREATE
  object: &account {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: a, uid: u1, annotations: {note: vault}}}
objects:
- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: key, labels: {copy: "yes"}}, data: {k: '["x", "y"]'}}
- apiVersion: kyverno.io/v1
  kind: Policy
  metadata: {name: p, namespace: shop}
  spec:
    rules:
    - name: data
      match: {any: [{resources: {kinds: [ServiceAccount]}}]}
      context:
      - {name: map, configMap: {name: key, namespace: shop}}
      - {name: it, apiCall: {urlPath: "/api/v1/namespaces/{{ request.namespace }}/configmaps/key", jmesPath: data, default: {}}}
      - {name: note, variable: {jmesPath: request.object.metadata.annotations.note}}
      preconditions: {all: [{key: "{{ note }}", operator: NotEquals, value: ""}]}
      generate: {synchronize: true, apiVersion: v1, kind: ConfigMap, name: out, namespace: shop, data: {data: {k: "{{ to_string(it) }}", l: "$(./../k)"}}}
    - name: each
      match: {any: [{resources: {kinds: [v1/ServiceAccount], operations: [CREATE]}}]}
      generate:
        foreach:
        - {list: "['key', 'b']", apiVersion: v1, kind: Secret, name: "s-{{ elementIndex }}", namespace: shop, clone: {namespace: vault, name: "{{ element }}"}}
---
cause:
  operation: UPDATE
  object: {apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: u2}}
  oldObject: {apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: u2, labels: {a: b}}}
objects:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: u2}}
- apiVersion: v1
  kind: Secret
  metadata:
    namespace: shop
    name: key
    labels:
      app.kubernetes.io/managed-by: kyverno
      generate.kyverno.io/policy-name: p
      generate.kyverno.io/policy-namespace: ""
      generate.kyverno.io/rule-name: list
      generate.kyverno.io/trigger-uid: u2
      generate.kyverno.io/trigger-kind: Namespace
      generate.kyverno.io/trigger-version: v1
      generate.kyverno.io/trigger-group: ""
      generate.kyverno.io/trigger-namespace: ""
    managedFields: [{manager: other, operation: Update, fieldsType: FieldsV1, fieldsV1: {"f:data": {"f:j": {}}}}]
  data: {j: YQ==}
- apiVersion: kyverno.io/v1
  kind: ClusterPolicy
  metadata: {name: p}
  spec:
    useServerSideApply: true
    rules:
    - name: list
      match: {any: [{resources: {kinds: [Namespace]}}]}
      exclude: {any: [{resources: {selector: {matchLabels: {skip: "*"}}}}]}
      generate: {synchronize: true, generateExisting: true, namespace: "{{ request.object.metadata.name }}", cloneList: {namespace: vault, kinds: [v1/Secret], selector: {}}}
---
cause:
  operation: CREATE
  object: {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: a, uid: u1, annotations: {note: vault}}}
objects:
- apiVersion: policies.kyverno.io/v1
  kind: NamespacedGeneratingPolicy
  metadata: {name: g, namespace: shop}
  spec:
    evaluation: {synchronize: {enabled: true}, generateExisting: {enabled: true}}
    matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts]}]}
    matchConditions: [{name: c, expression: "object.metadata.name != ''"}]
    variables: [{name: all, expression: "resource.List('v1', 'secrets', 'shop').items"}]
    auditAnnotations: [{key: k, valueExpression: "string(size(variables.all))"}]
    generate:
    - expression: "generator.Apply('shop', [{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': 's'}}])"
    - template: {interpolate: cel, value: "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: (( object.metadata.name ))}\ndata: {k: 'a (( 1 + 1 ))'}"}
    - expression: "generator.Apply('shop', [resource.Get('v1', 'secrets', object.metadata.annotations.note, 'key')])"
---
cause:
  apiVersion: kyverno.io/v2
  kind: UpdateRequest
  metadata: {name: ur, namespace: policyc}
  spec:
    requestType: generate
    policy: p
    ruleContext: [{rule: r, synchronize: true, deleteDownstream: false, trigger: {apiVersion: v1, kind: Namespace, name: shop, uid: u2}}]
objects:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: u2}}
- apiVersion: kyverno.io/v2
  kind: PolicyException
  metadata: {name: x, namespace: shop}
  spec: {exceptions: [{policyName: p, ruleNames: ["r*"]}], match: {any: [{resources: {kinds: [Namespace], names: [other]}}]}}
- apiVersion: kyverno.io/v1
  kind: ClusterPolicy
  metadata: {name: p}
  spec:
    rules:
    - name: r
      match: {resources: {kinds: [Namespace]}}
      generate: {apiVersion: v1, kind: ResourceQuota, name: q, namespace: shop, data: {spec: {hard: {cpu: 1000m, "+(pods)": 5}}}}
