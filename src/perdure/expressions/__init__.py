"""Jinja expressions and templates over JSON data. Workflow code must not evaluate them."""
