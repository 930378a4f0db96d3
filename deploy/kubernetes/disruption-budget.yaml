apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kdelay
  labels:
    app.kubernetes.io/name: kdelay
spec:
  maxUnavailable: 1
  # No relay is ready while Kafka is down, and that should not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kdelay
