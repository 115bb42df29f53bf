"""pet's own recurrent encoder-decoder. This folder is its checkpoint, which has a config and no weights."""
