"""Mixed traffic, misbehaving clients and faults against a real server. `__main__` says how to run it."""
