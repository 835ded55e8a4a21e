"""Recordings and their labels, and driving the core or a broker from them."""
