"""Detections to tracks on the ground: the camera model, the Kalman filter and the tracker."""
