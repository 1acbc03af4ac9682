# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster-initialize-only.yaml
      manifestHash: "220d6949062d03c4ca4acef218f7b494c737337dac6b59978c0f46a930160b13"
      selector:
        app.kubernetes.io/name: muster-operator
