# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "2e1ba200b9d01a5399ca504fc101ca2daae4d97483c074c8679a3532a7737e79"
      selector:
        app.kubernetes.io/name: muster-operator
