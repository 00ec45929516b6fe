"""Readable references and adapters of libraries. They use only the plugin's public API."""
