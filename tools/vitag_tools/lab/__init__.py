"""Off the pole: the simulator, training, evaluation, the benchmark and the demo."""
