"""The daemon: a core without I/O (`pipeline`), and the adapters that connect it to the world."""
