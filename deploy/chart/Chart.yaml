apiVersion: v2
name: muster
description: Initialises Kubernetes Nodes on EC2 without waiting for the cloud
type: application
version: 0.2.0
appVersion: 0.2.0
