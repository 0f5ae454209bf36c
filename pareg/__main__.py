"""`python -m pareg`."""

from pareg.cli.main import run

if __name__ == "__main__":
    run()
