"""Low-rank factorizations of the Gram matrix, and eigensolvers for its operator."""
