"""Makes a model: examples from the real core, then the X-Translator, then the evidence network."""
