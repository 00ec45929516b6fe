"""Readable references and adapters of real libraries. They use only the public API."""
