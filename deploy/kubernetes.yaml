# Two agents on one NFS export. See docs/containers.md, which also makes the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pathlock
data:
  config.yaml: |
    drainTimeout: 60s
    # The probes come from outside the pod, so loopback will not do.
    metrics: { host: 0.0.0.0, port: 9464 }
    rules:
      - name: ledger
        watch: /mnt/nas/inbox
        mergeInto: /mnt/nas/ledgers/all.log
        onSuccess: delete
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pathlock-nas
spec:
  capacity: { storage: 1Ti }
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ''
  mountOptions: [hard]
  nfs: { server: nas.example.com, path: /export/nas }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pathlock-nas
spec:
  volumeName: pathlock-nas
  accessModes: [ReadWriteMany]
  storageClassName: ''
  resources:
    requests: { storage: 1Ti }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pathlock
spec:
  replicas: 2
  selector:
    matchLabels: { app: pathlock }
  template:
    metadata:
      labels: { app: pathlock }
    spec:
      # Keep this above drainTimeout, so that the agent can put unfinished jobs back before it is killed.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # These have to be able to write on the export.
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: pathlock:0.3.0
          env:
            - name: PATHLOCK_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: pathlock-database, key: url }
          ports:
            - { name: metrics, containerPort: 9464 }
          # Liveness does not depend on the database, so that an outage there restarts no agent.
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/pathlock, readOnly: true }
            - { name: nas, mountPath: /mnt/nas }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: pathlock }
        - name: nas
          persistentVolumeClaim: { claimName: pathlock-nas }
        - name: tmp
          emptyDir: {}
