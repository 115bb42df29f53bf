"""Pipeline parallelism: profiling a model's blocks, cutting them into stages, and running those."""
