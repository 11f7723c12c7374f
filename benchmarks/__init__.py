"""Times sumprod beside its peers. Run `make bench`."""
