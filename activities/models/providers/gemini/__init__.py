"""The client of the Gemini API."""
