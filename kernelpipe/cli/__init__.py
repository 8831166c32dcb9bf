"""The command line. It imports a command's machinery only once that command is chosen."""
