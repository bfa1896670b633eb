"""What the tests and the benchmarks share: a server to start, models to serve and clients."""
