"""Matches to alerts: rules, announcements, and the log that explains them."""
