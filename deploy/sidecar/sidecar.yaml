apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: policyc
          image: policyc
          # A native sidecar: it is serving before the controller starts, and stops after it.
          restartPolicy: Always
          env:
            - {name: POLICYC_LISTEN, value: "unix:/run/policyc/policyc.sock"}
            # The controller may run as any user. Only containers that mount the volume see the socket.
            - {name: POLICYC_SOCKET_MODE, value: "0666"}
            - {name: POLICYC_LOG_FORMAT, value: json}
          volumeMounts:
            - {name: policyc-socket, mountPath: /run/policyc}
          startupProbe:
            exec: {command: [/policyc, health]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec: {command: [/policyc, health]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [/policyc, health, --live]}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: policyc-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
