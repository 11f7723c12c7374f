"""The formats of the UAI inference competitions, which know variables and states only by position."""
