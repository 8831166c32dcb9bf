"""`python -m kernelpipe_flows` is the `kernelpipe` command."""

from kernelpipe_flows.console import main

if __name__ == "__main__":
    raise SystemExit(main())
