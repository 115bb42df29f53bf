"""Using a finished run: predictions, evaluation and exports."""
