"""Raw messages to windows: sender clocks, boxes to ground tracks, and phone streams aligned to frames."""
