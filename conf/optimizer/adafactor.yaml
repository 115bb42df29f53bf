name: adafactor  # Adafactor runs without relative steps, so that its updates have Adam's scale.
