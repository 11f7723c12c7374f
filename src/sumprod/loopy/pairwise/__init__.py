"""The dual ascent on models whose factors are pairs, one variable at a time, with its states as the lanes."""
