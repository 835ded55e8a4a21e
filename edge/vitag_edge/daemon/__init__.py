"""The service around the core: its threads, systemd, metrics and logging."""
