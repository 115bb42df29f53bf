device: auto
strategy: fsdp
