# Roles only: each grants nothing until it is bound. docs/deployment.md tells which to bind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - read.yaml
  - reconcile.yaml
  - generate.yaml
