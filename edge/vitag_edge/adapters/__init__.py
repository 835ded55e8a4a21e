"""Everything that touches the world: MQTT, the camera, metrics, systemd and files."""
