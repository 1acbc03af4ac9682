# Generated from deploy/chart by deploy/kops/render. Do not edit.
kind: Addons
metadata:
  name: muster
spec:
  addons:
    - name: muster.dev
      manifest: muster.yaml
      manifestHash: "5dc26a971eea1e5c21fb15289390084bb87f38b0a9186eba8fa59eac1b3f4a87"
      selector:
        app.kubernetes.io/name: muster-operator
