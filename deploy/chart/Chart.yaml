apiVersion: v2
name: despina
description: An inference server for Triton's model repositories and clients
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
