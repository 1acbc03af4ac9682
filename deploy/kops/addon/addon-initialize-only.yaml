# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "f50b6f152254c4b096f728ef954fec3d223c96fb950009dafa9480de94669d6b"
      selector:
        app.kubernetes.io/name: muster-operator
