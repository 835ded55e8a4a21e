"""Readers of public data sets, each in its makers' own format. `docs/training.md` says where to get them."""
