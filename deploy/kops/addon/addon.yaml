# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "de800f0abda1bf58ece2e9440a2e80b7b509a88f79ebf6d4a1e8a85293f2805d"
      selector:
        app.kubernetes.io/name: muster-operator
