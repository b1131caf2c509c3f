"""Renders a plan as Mermaid or SVG, for `perdure draw` and the web page."""
