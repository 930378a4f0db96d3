apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kdelay
  labels:
    app.kubernetes.io/name: kdelay
spec:
  serviceName: kdelay
  replicas: 2
  # Relays start in any order. Updates still go one at a time.
  podManagementPolicy: Parallel
  # The next relay stops only when the last is ready, which is when its standbys
  # have caught up. A relay with new settings gets ready too, though it delivers
  # nothing until they are the majority's, so a change of settings rolls through.
  updateStrategy:
    type: RollingUpdate
  # Lets the partitions move back to one relay before the next is stopped.
  minReadySeconds: 15
  selector:
    matchLabels:
      app.kubernetes.io/name: kdelay
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kdelay
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9470"
    spec:
      automountServiceAccountToken: false
      # The Service's name would give the pod a KDELAY_PORT, which reads as a setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kdelay
      containers:
        - name: kdelay
          image: kdelay
          args: [run]
          # Variables, so that `kubectl exec kdelay-0 -- kdelay status` has them too.
          env:
            - name: KDELAY_CONFIG
              value: /etc/kdelay/kdelay.yaml
            - name: KDELAY_DATA_DIR
              value: /var/lib/kdelay/data
            - name: KDELAY_HTTP
              value: ":9470"
            # Below the memory limit, so that Go collects before the kernel kills.
            - name: GOMEMLIMIT
              value: 768MiB
          ports:
            - name: http
              containerPort: 9470
          # A replay can take long, but /healthz answers throughout. It fails only
          # when a restart can help, and never for Kafka, which none would mend.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Paces updates and evictions. Never use /readyz for the probes above: a
          # relay that warms up its standbys would be killed for it.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # No CPU limit: throttling shows up as lateness.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/kdelay}
            - {name: config, mountPath: /etc/kdelay, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/kdelay, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: kdelay
        - name: secrets
          secret:
            secretName: kdelay
            optional: true
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            # A volume holds its relay's standbys too. With two relays each holds
            # all that is pending, so this is for about 10 GiB of records. With
            # more, see "Sizing" in docs/operations.md. Kubernetes refuses a change
            # here once the StatefulSet exists; grow the claims themselves.
            storage: 20Gi
