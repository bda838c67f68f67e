apiVersion: v2
name: addon
description: An add-on in three namespaces, with hooks, for the tests of `fleetpost pack`
version: 1.0.0
