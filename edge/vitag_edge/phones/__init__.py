"""Each phone's messages: their formats, its clock and its IMU filter."""
