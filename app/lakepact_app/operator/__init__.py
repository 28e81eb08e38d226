"""The Kubernetes operator, which keeps a server in step with custom resources through the management API."""
