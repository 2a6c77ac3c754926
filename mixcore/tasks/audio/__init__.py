"""Classification of sounds, through their log-mel spectrograms."""
