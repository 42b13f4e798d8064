# Lets the sidecar write, for Reconcile and Generate. List it after ../sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: policyc-sidecar!=false}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            initContainers:
              - name: policyc
                env:
                  - {name: POLICYC_ALLOW_WRITES, value: "true"}
