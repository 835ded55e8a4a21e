"""The commands that are run on a pole or at the centre."""
