"""The `vitag` command and what only it needs: the simulator, training and evaluation."""
