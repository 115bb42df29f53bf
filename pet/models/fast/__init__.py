"""Faster ways to compute on a CPU what the plain operations do. A reader can skip this package.

Each choice rests on shapes and on the processor, never on a timing, so a machine always gives the same numbers.
"""
