"""From a command line to a typed, validated config. It imports no torch and names no method."""
