"""Print the folder that holds the bundles."""

from pareg.bundles import ROOT

if __name__ == "__main__":
    print(ROOT)
