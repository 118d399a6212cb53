"""`python -m alphabar` is the `alphabar` command."""

from alphabar._cli import main

if __name__ == "__main__":
    main()
