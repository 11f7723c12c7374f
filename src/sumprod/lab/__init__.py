"""The lab: a page on which to watch messages pass. `server` serves it, and `recording` writes it as one file."""
