# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "d35a2e8704c0a231f0febcee3f68e441a165227614d4989ab2dcd98d440e265d"
      selector:
        app.kubernetes.io/name: muster-operator
