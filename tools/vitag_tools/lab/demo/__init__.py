"""`vitag demo`: a simulated scene, run through the pole and drawn in the terminal."""
