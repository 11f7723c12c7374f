"""Data frames and table files, to state codes or numbers and back."""
