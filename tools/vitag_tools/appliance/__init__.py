"""An installed pole: its keys, its broker, who may use it, and whether it is well."""
