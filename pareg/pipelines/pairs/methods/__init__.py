"""One module for each `register --method`; each defines `Method`."""
