# Checks the model of coordinator.yaml every night. A job that fails with status 6 is an alarm.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: monitor
spec:
  schedule: "0 5 * * *"
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # The next night makes up for anything that this one misses.
      backoffLimit: 0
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
            - name: monitor
              image: collab-pac:0.5.0
              command: [collab-pac, monitor, /runs/first, --study, /study/study.toml]
              resources:
                requests: { cpu: 250m, memory: 256Mi }
                limits: { memory: 1Gi }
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
