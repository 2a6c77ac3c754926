"""Finding the running service, or starting a private one."""
