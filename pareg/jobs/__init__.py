"""The verbs: read, estimate, judge, and write whole."""
