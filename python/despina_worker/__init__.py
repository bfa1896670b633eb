"""The process that runs one instance of a Python model. work_loop.py is the place to start reading."""
