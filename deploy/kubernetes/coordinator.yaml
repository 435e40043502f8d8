# One run. A pod that is lost is replaced by one that resumes it. docs/deployment.md has the commands.
apiVersion: v1
kind: ConfigMap
metadata:
  name: study
data:
  study.toml: |
    format = 1
    epsilon = 0.15
    credentials = "/keys"
    timeout = 600

    [sites.north]
    address = "north:50051"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: study
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # Bad input and a finished run that is not certified: another try would change nothing.
      - action: FailJob
        onExitCodes: { operator: In, values: [2, 3] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: collab-pac:0.5.0
          command:
            - sh
            - -c
            - |
              if [ -e /runs/first/journal.jsonl ] || [ -e /runs/first/result.json ]; then
                exec collab-pac run --resume /runs/first
              fi
              exec collab-pac run --study /study/study.toml --out /runs/first
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: study, mountPath: /study, readOnly: true }
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: runs, mountPath: /runs }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: study, configMap: { name: study } }
        - { name: keys, secret: { secretName: hub-keys, defaultMode: 0440 } }
        - { name: runs, persistentVolumeClaim: { claimName: runs } }
        - { name: tmp, emptyDir: {} }
