# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "b1dcddbca45c34e90bbb25c617f7b2c531b35457dcfb6487a3cd9fcbde066ff6"
      selector:
        app.kubernetes.io/name: muster-operator
