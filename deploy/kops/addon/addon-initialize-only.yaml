# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "b80d3af2d3674be551b739354d091217e58dd8c085ecbc6d8a42320ea74e12fb"
      selector:
        app.kubernetes.io/name: muster-operator
