# Sends policies to the controller's /default. This one never changes, so it is installed with the
# controller; policyc writes the others.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: policyc-policy-defaults
webhooks:
  - name: defaults.policyc.example
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: policyc, name: policyc-svc, path: /default}
    rules:
      - apiGroups: [kyverno.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [clusterpolicies, policies]
