"""`python -m sffl_snn`, which is also how `torchrun` starts the commands."""

from sffl_snn.cli import main

if __name__ == "__main__":
    main()
