# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "89702f86e99ab825d7e0d92218d8cec800df673b534223f31e9103e33ff2a827"
      selector:
        app.kubernetes.io/name: muster-operator
