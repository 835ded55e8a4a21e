"""Calibrates a pole from one short walk with one phone."""
