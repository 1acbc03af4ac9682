# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "95c919df31d1b6a1de15fa0e4b35fe0f825c6f337a98091fad46b8b842f81412"
      selector:
        app.kubernetes.io/name: muster-operator
