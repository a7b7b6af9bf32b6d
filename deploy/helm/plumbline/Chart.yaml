apiVersion: v2
name: plumbline
description: The Plumbline agent, which sets up and keeps each node's pod network
type: application
version: 0.1.0
appVersion: 0.1.0
