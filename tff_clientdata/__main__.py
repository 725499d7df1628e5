"""`python -m tff_clientdata`, the same as the `tff-clientdata` command."""

from tff_clientdata.cli import main

if __name__ == "__main__":
    main()
