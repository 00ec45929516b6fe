"""Readable references and adapters of real libraries. Of the plugin, they use only the public API."""
