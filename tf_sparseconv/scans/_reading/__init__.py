"""Reading a scan of any size into a scratch file, and going over it in tiles."""
