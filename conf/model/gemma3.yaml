name: google/gemma-3-270m-it
