"""The studies behind `vitag evaluate`. `docs/accuracy.md` defines their figures."""
