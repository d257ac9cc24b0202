"""Finding entity mentions in pages."""
