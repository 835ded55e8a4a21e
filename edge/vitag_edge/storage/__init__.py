"""What a pole keeps on disk: recordings and learned calibration."""
