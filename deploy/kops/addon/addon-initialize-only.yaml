# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "5e0e3d4fe884367fa6f931428383c8d2f074d84c9dd9be86092d5f1e83ea0712"
      selector:
        app.kubernetes.io/name: muster-operator
