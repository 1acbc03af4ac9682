# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "e539b85f4afa37ea821c5df0577912c7c3dc5fe023af272aea902b2ab5940617"
      selector:
        app.kubernetes.io/name: muster-operator
