"""Windows to matches: features, evidence, assignment, and what the pole learns from its matches."""
