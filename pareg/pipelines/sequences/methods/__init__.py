"""One module for each `stabilize --method`; each defines `Method`."""
