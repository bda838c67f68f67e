# The one object of this example that exists on the hub and on the members alike.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
