apiVersion: v2
name: spanlease
description: Replicas of the Spanlease broker, on a PostgreSQL that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
