"""The connection to the broker, and the bounded queues on either side of it."""
