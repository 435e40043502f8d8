# One site's node. docs/deployment.md has the commands.
apiVersion: v1
kind: Service
metadata:
  name: north
spec:
  selector: { app.kubernetes.io/name: collab-node, app.kubernetes.io/instance: north }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: north
spec:
  serviceName: north
  replicas: 1 # a second would have its own ledger, and so double every cap and privacy budget
  selector:
    matchLabels: { app.kubernetes.io/name: collab-node, app.kubernetes.io/instance: north }
  template:
    metadata:
      labels: { app.kubernetes.io/name: collab-node, app.kubernetes.io/instance: north }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: node
          image: collab-pac:0.5.0
          command:
            - collab-node
            - serve
            - /tables/north.csv
            - --label=outcome
            - --share=summaries
            - --credentials=/keys
            # To mask with other sites, put peers.pem in the secret and add --peers=/keys/peers.pem.
            - --state=/state
            - --listen=0.0.0.0:50051
          ports:
            - { name: grpc, containerPort: 50051 }
          # The kubelet's gRPC probe cannot show a certificate. The port opens only once the table
          # and the ledger are ready.
          startupProbe: { tcpSocket: { port: grpc }, periodSeconds: 5, failureThreshold: 120 }
          readinessProbe: { tcpSocket: { port: grpc }, periodSeconds: 5 }
          livenessProbe: { tcpSocket: { port: grpc }, periodSeconds: 30 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tables, mountPath: /tables, readOnly: true }
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: state, mountPath: /state }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tables, persistentVolumeClaim: { claimName: north-tables, readOnly: true } }
        - { name: keys, secret: { secretName: north-keys, defaultMode: 0440 } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
