"""What lets a notebook or a script give pet its own objects, and show the answer."""
