# Also applies to Deployments, Jobs and the other Pod controllers.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-owner-label
spec:
  rules:
    - name: owner
      match:
        any:
          - resources:
              kinds: [Pod]
              operations: [CREATE, UPDATE]
      exclude:
        any:
          - resources:
              namespaces: [sandbox]
      validate:
        failureAction: Enforce
        message: Every Pod needs an owner label.
        pattern:
          metadata:
            labels:
              owner: "?*"
