"""Task files: what a kernel must compute, on which domain, and at which sizes it is timed."""
