"""`python -m planish` is the `planish` command."""

from _planish_command import main

if __name__ == "__main__":
    main()
