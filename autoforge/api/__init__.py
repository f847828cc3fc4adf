"""The functions behind the commands. `autoforge` exports them, and the command line only calls and prints."""
