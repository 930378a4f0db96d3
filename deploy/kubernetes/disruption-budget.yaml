apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kdelay
  labels:
    app.kubernetes.io/name: kdelay
spec:
  # A relay counts as available once its standbys have caught up, so a drain waits
  # for that before it evicts the next. More than --standbys could evict all copies.
  maxUnavailable: 1
  # No relay is ready while Kafka is down, and that should not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kdelay
