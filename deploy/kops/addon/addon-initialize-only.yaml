# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "595612e4deadc39de252f51f49788a9816f46b6c7e4aaacd8360e965baf0ca1a"
      selector:
        app.kubernetes.io/name: muster-operator
