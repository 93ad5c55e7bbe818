"""All that the library knows of Keras beyond its public API."""
