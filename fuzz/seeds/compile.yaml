apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: a, annotations: {pod-policies.kyverno.io/autogen-controllers: "Deployment,CronJob"}}
spec:
  validationFailureAction: enforce
  webhookConfiguration: {failurePolicy: Ignore, timeoutSeconds: 5, matchConditions: [{name: c, expression: "has(object.spec.nodeName)"}]}
  rules:
  - name: r
    match: {any: [{resources: {kinds: [Pod], operations: [CREATE], namespaces: [a, "b*"]}}]}
    exclude: {all: [{resources: {namespaceSelector: {matchExpressions: [{key: k, operator: In, values: [v]}]}}}]}
    preconditions: {all: [{key: "{{ request.operation }}", operator: NotEquals, value: DELETE}]}
    validate: {message: "{{ request.object.spec.x }}", pattern: {spec: {containers: [{image: "$(./../name)"}]}}}
---
apiVersion: v1
kind: List
items:
- apiVersion: kyverno.io/v2beta1
  kind: Policy
  metadata: {name: b, namespace: shop}
  spec:
    admission: true
    rules:
    - name: m
      match: {resources: {kinds: [Pod/exec, "apps/*/*", Widget], selector: {matchLabels: {app: "w*"}}}}
      mutate: {foreach: [{list: request.object.spec.containers, patchStrategicMerge: {spec: {}}}]}
    - name: g
      match: {all: [{resources: {kinds: [Namespace], names: [x]}}, {subjects: [{kind: User, name: u}]}]}
      generate: {synchronize: true, apiVersion: v1, kind: Secret, name: s, clone: {namespace: shop, name: t}}
    - {name: i, match: {any: [{resources: {kinds: ["*"]}}]}, verifyImages: [{imageReferences: ["*"], mutateDigest: true}]}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {kind: Widget, plural: widgets}
    versions: [{name: v1, served: true, storage: true, subresources: {status: {}}}, {name: v2beta1, served: true}]
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: c}
spec:
  failurePolicy: Fail
  autogen: {podControllers: {controllers: [deployments, cronjobs]}}
  evaluation: {admission: {enabled: true}, mode: Kubernetes}
  matchConstraints:
    matchPolicy: Exact
    objectSelector: {matchExpressions: [{key: a, operator: DoesNotExist}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
  matchConditions: [{name: d, expression: "object.metadata.?labels.a.orValue('') != 'b'"}]
  validations: [{expression: "object.spec.containers.all(c, has(c.image))"}]
---
apiVersion: v1
kind: List
items:
- apiVersion: policies.kyverno.io/v1beta1
  kind: NamespacedMutatingPolicy
  metadata: {name: d, namespace: shop}
  spec:
    reinvocationPolicy: IfNeeded
    matchConstraints:
      resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced}]
      excludeResourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [DELETE], resources: [deployments/scale], resourceNames: [x]}]
    mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{a: 1}}"}}]
- apiVersion: policies.kyverno.io/v1alpha1
  kind: GeneratingPolicy
  metadata: {name: e}
  spec:
    evaluation: {synchronize: {enabled: true}}
    matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [namespaces, "pods/*"]}]}
    generate: [{expression: "generator.Apply('a', [])"}]
- {apiVersion: policies.kyverno.io/v1, kind: ImageValidatingPolicy, metadata: {name: f}, spec: {}}
