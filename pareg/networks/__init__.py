"""Networks: tensors in, displacements out. They need torch only."""
