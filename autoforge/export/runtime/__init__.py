"""The code that is copied into an exported package. It never imports autoforge."""
