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
  # When one relay leaves, the others are not ready while they make new standbys,
  # though they deliver. AlwaysAllow would let a drain evict them all just then.
  # The price is that a drain waits while Kafka is down, as no relay may be ready.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels:
      app.kubernetes.io/name: kdelay
