"""What is found in samples: beats, spindles and slow waves, artefacts and stages."""
