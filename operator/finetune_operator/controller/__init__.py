"""Watches, the work queue, API calls and the HTTP server."""
