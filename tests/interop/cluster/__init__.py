"""Several nodes, joined by real NATS servers."""
