# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "99ef6ea5be82932ea51fa9ea1c9a1acd8ece407a3ffbfc9bea47739e9369f748"
      selector:
        app.kubernetes.io/name: muster-operator
