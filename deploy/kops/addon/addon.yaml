# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "0ec9b26f8aa02a8eb0c2ec6e585eba65970c91120b78f578146e24faff0c7868"
      selector:
        app.kubernetes.io/name: muster-operator
