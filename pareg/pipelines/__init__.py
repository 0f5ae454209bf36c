"""The registration methods and their parts."""
