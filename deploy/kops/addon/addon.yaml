# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "a6b61c7b4ccefd71f71f7f499d69efd04e8ff824dbee3f89b8ee242a4a832efe"
      selector:
        app.kubernetes.io/name: muster-operator
