# One entry for each pole. Prometheus notices an edit by itself.
- targets: ["127.0.0.1:9464"]
  labels: {instance: pole-1}
