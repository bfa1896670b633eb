"""The process that runs one instance of a Python model. session.py is the place to start reading."""
