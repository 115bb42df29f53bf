"""pet's version. A checkout's installed metadata keeps the version at which it was installed."""

__version__ = "0.2.0"
