"""Faster ways to compute on a CPU what the plain operations do. A reader can skip this package.

Each choice rests on shapes and on the processor and never on a timing, so that a run repeats bit for bit.
"""
