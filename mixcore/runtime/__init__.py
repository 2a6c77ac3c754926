"""What every process needs: settings, storage, logging and the machine's resources."""
