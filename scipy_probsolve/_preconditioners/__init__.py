"""The preconditioners that the package builds, and the choice among them."""
