"""config.yaml: its keys, how it is read, and which layer wins."""
