"""`python -m sumprod` is the `sumprod` command."""

from sumprod.cli import main

if __name__ == "__main__":
    main()
