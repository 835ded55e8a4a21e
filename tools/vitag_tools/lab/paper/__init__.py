"""The systems of the ViTag paper (Cao et al., IEEE SECON 2022), as published. Only `vitag evaluate` runs them."""
