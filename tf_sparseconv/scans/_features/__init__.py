"""What a network is told of a scan, as TensorFlow ops. Saved models fix what each feature means."""
