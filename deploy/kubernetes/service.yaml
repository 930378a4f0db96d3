# Headless: each relay has a name of its own, as in kdelay-0.kdelay, and is
# scraped by itself. Records never pass through here.
apiVersion: v1
kind: Service
metadata:
  name: kdelay
  labels:
    app.kubernetes.io/name: kdelay
spec:
  clusterIP: None
  # A relay that is not ready is the one whose page and metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kdelay
  ports:
    - name: http
      port: 9470
      targetPort: http
