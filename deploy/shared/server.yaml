apiVersion: apps/v1
kind: Deployment
metadata:
  name: policyc
  labels:
    app.kubernetes.io/name: policyc
    policyc-sidecar: "false"
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: policyc}
  template:
    metadata:
      labels: {app.kubernetes.io/name: policyc}
    spec:
      serviceAccountName: policyc
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: policyc}
      containers:
        - name: policyc
          image: policyc
          env:
            - {name: POLICYC_LISTEN, value: ":50051"}
            - {name: POLICYC_METRICS_LISTEN, value: ":9090"}
            - {name: POLICYC_TLS_CERT, value: /tls/tls.crt}
            - {name: POLICYC_TLS_KEY, value: /tls/tls.key}
            - {name: POLICYC_TLS_CLIENT_CA, value: /tls/ca.crt}
            - {name: POLICYC_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 2
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
          lifecycle:
            # Until the Service has stopped sending new connections here.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: tls
          secret: {secretName: policyc-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: policyc
spec:
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
  selector: {app.kubernetes.io/name: policyc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: policyc
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: policyc}
