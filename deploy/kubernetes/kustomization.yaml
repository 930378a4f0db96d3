# kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml

# Build deploy/Dockerfile, push the image, and give its address here as newName.
images:
  - name: kdelay
    newTag: latest

# The ConfigMap's name follows its content, so a changed setting restarts the
# relays one by one.
configMapGenerator:
  - name: kdelay
    files:
      - kdelay.yaml
