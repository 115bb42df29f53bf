device: auto
strategy: pipeline
