"""Files and frames, as people save them, read into pandas."""
