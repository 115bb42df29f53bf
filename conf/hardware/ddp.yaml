device: auto
strategy: ddp
