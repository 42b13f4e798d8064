apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: isolate-namespaces
spec:
  rules:
    - name: deny-ingress
      match:
        any:
          - resources:
              kinds: [Namespace]
      generate:
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        namespace: "{{ request.object.metadata.name }}"
        name: deny-ingress
        synchronize: true
        data:
          spec:
            podSelector: {}
            policyTypes: [Ingress]
