apiVersion: v2
name: elenco
description: An Elenco app on an autoscaled Ray cluster, behind HTTP gateways
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
annotations:
  rayVersion: 2.61.0 # as in constraints.txt, which the image is built from
