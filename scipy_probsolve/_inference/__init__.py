"""From the evidence of a solve to beliefs, error sizes, bounds and eigenvalues."""
