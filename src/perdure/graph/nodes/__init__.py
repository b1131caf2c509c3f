"""One module per built-in node type. The registry imports every module of this package."""
