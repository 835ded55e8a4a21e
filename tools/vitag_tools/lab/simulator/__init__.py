"""Labelled recordings of made-up places, for training, tests and the demo. `scenes.simulate` is the way in."""
