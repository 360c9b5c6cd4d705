"""What is to be run: the config, the command line laid over it, and the runs that follow."""
